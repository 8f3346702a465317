// What a team server has on its disk, against what a runner has.
import assert from 'node:assert/strict'
import { createHash } from 'node:crypto'
import { once } from 'node:events'
import fs from 'node:fs'
import net from 'node:net'
import path from 'node:path'

/** The digest of each file under `dir`, by its path. */
export function digests(dir) {
  const names = fs.existsSync(dir) ? fs.readdirSync(dir, { recursive: true }) : []
  const files = names.sort().filter((name) => fs.statSync(path.join(dir, name)).isFile())
  const digest = (name) => createHash('sha256').update(fs.readFileSync(path.join(dir, name)))
  return Object.fromEntries(files.map((name) => [name, digest(name).digest('hex')]))
}

/** The server has the runs of these projects, byte for byte, and nothing else. */
export function assertMirrors(server, name, ...projects) {
  const own = projects.flatMap(({ dir }) => Object.entries(digests(path.join(dir, '.reeval'))))
  const runs = own.filter(([file]) => /^(runs|staging)\//.test(file) && !file.endsWith('.lock'))
  assert.notEqual(runs.length, 0)
  const theirs = digests(path.join(server.data, 'projects', name, '.reeval'))
  assert.deepEqual(theirs, Object.fromEntries(runs))
}

/** A listener on loopback for the test `t`. `count()` is how many connections it has had. */
export async function listener(t, onConnection = () => {}) {
  const sockets = []
  const server = net.createServer((socket) => {
    sockets.push(socket.on('error', () => {}))
    onConnection(socket)
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  t.after(() => {
    server.close()
    for (const socket of sockets) socket.destroy()
  })
  return { url: `http://127.0.0.1:${server.address().port}`, count: () => sockets.length }
}

/** Passes connections on to `port`. `watch(bytes sent so far, socket)` sees each chunk. */
export function relay(t, port, watch) {
  let sent = 0
  return listener(t, (socket) => {
    const onward = net.connect(port, '127.0.0.1').on('error', () => {})
    socket.on('data', (chunk) => {
      sent += chunk.length
      watch(sent, socket)
      if (!socket.destroyed) onward.write(chunk)
    })
    socket.on('close', () => onward.destroy())
    onward.on('close', () => socket.destroy()).pipe(socket)
  })
}
