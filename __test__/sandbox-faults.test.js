// A sandbox that is broken or hostile ends its own attempt, and the others go on.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import fs from 'node:fs'
import http from 'node:http'
import net from 'node:net'
import path from 'node:path'
import { pipeline } from 'node:stream'
import { buffer } from 'node:stream/consumers'
import { after, before, describe, test } from 'node:test'
import { needs } from './support/engine.js'
import { config, hasDocker, needsDocker, project, scratch, until } from './support/project.js'

const isLocal = process.platform === 'linux' && process.env.DOCKER_HOST?.startsWith('unix:')
const needsLocalEngine = needs([], hasDocker && isLocal, 'a Docker engine on this machine')

// Adds an interface, up and joined to nothing, inside the container's own network namespace.
const ADD_INTERFACE = `
import socket, struct
field = lambda kind, data: struct.pack('HH', 4 + len(data), kind) + data
link = struct.pack('BBHiII', 0, 0, 0, 0, 1, 1) + field(3, b'way0\\0\\0\\0\\0') + field(18, field(1, b'veth\\0\\0\\0\\0'))
kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)
kernel.send(struct.pack('IHHII', 16 + len(link), 16, 0x605, 1, 0) + link)
assert kernel.recv(4096)[16:20] == bytes(4)`

// What a container runs in place of its guest.
const faults = {
  garbage: 'head -c 1 > /dev/null; yes garbage',
  'garbage later': `(until [ -e /reeval/workspace/now ]; do sleep 0.05; done; yes garbage) &
    exec /reeval/guest`,
  'a way out': `python3 -c "$0" && exec /reeval/guest`,
}
// A container asks for a fault by its limit on processes.
const FIRST_LIMIT = 500

/** Changes the entrypoint of a container that asks for a fault, and keeps it to its stdio. */
function addFault(container) {
  const script = Object.values(faults)[container.HostConfig.PidsLimit - FIRST_LIMIT]
  if (!script) return
  container.Entrypoint = ['sh', '-c', script, ADD_INTERFACE]
  container.HostConfig.Mounts = []
}

/** Stands before the real engine, and lets `change` alter each container that is created. */
async function faultyEngine(change) {
  const url = new URL(process.env.DOCKER_HOST)
  const engine = url.protocol === 'unix:' ? [url.pathname] : [Number(url.port), url.hostname]
  const createConnection = () => net.connect(...engine).unref()
  const server = http.createServer(async (request, response) => {
    let body = await buffer(request)
    if (request.url.includes('/containers/create')) {
      const container = JSON.parse(body)
      await change(container)
      body = Buffer.from(JSON.stringify(container))
    }
    const headers = { 'content-type': request.headers['content-type'] ?? 'text/plain' }
    const options = { createConnection, method: request.method, path: request.url, headers }
    const onward = http.request(options, (answer) => {
      pipeline(answer, response.writeHead(answer.statusCode, answer.headers), () => {})
    })
    onward.on('error', () => response.destroy()).end(body)
  })
  server.on('upgrade', ({ method, url, headers }, socket) => {
    const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`)
    const onward = createConnection()
    onward.write(`${method} ${url} HTTP/1.1\r\n${lines.join('')}\r\n`)
    pipeline(socket, onward, socket, () => {})
  })
  const file = path.join(scratch(), 'engine.sock')
  await once(server.listen(file).unref(), 'listening')
  return `unix://${file}`
}

describe('in Docker', needsDocker, () => {
  let run
  before(async () => {
    const faulty = Object.keys(faults).map(
      (name, n) => `evaluate('${name}', { sandbox: docker({ pids: ${FIRST_LIMIT + n} }) },
        (c) => c.exec('touch now; sleep 60'))`,
    )
    run = await project({
      'reeval.config.ts': config(
        "sandbox: docker(), egress: 'deny-all', retries: 0, concurrency: 4",
      ),
      'evals/faults.eval.ts': `import { evaluate } from 'reeval'
        import { docker } from 'reeval/sandbox'
        evaluate('sound', (c) => c.exec('sleep 1'))
        ${faulty.join('\n')}`,
    }).run([], { env: { DOCKER_HOST: await faultyEngine(addFault) } })
  })

  function assertInfraError(name, message) {
    const { outcome, error } = run.attempt(name)
    assert.equal(outcome, 'infra_error')
    assert.match(error.message, message)
  }

  test('a guest that sends garbage, at once or mid-attempt, ends only its own attempt', () => {
    assertInfraError('garbage', /its guest broke the protocol/)
    assertInfraError('garbage later', /its guest broke the protocol/)
    run.passed('sound')
  })

  test('a sandbox with a way out past the gateway runs nothing', () => {
    assertInfraError('a way out', /a way out past the gateway, by the network interface way0/)
  })
})

describe("a container's socket", needsLocalEngine, () => {
  const MOVES = `import { randomBytes } from 'node:crypto'
    import fs from 'node:fs'
    import { evaluate, expect } from 'reeval'
    evaluate('moves', { runs: 2 }, async (c) => {
      const text = randomBytes(3 << 20).toString('base64')
      await c.writeFile('a', text)
      expect((await c.exec('cat a')).stdout === text).toBe(true)
      expect((await c.exec('curl -sw %{http_code} -o /dev/null a.test')).stdout).toBe('403')
      const dial = await c.exec('curl --noproxy "*" --unix-socket /reeval/socket a.test')
      expect(dial.exitCode, 'the socket takes no connection').toBe(7)
      const connected = await c.exec('grep -q /reeval- /proc/net/unix')
      fs.appendFileSync('streams', connected.exitCode === 0 ? 'socket ' : 'stdio ')
    })`
  const moving = () =>
    project({
      'reeval.config.ts': config(
        "sandbox: docker({ root: true }), egress: 'deny-all', retries: 0, concurrency: 1",
      ),
      'evals/a.eval.ts': MOVES,
    })
  const sockets = (dir) =>
    fs.readdirSync(dir, { withFileTypes: true }).filter((entry) => entry.isSocket())

  /** Runs two attempts, each with its mount passed through `change`. */
  async function streams(change) {
    const [p, TMPDIR, offered] = [moving(), scratch(), []]
    const DOCKER_HOST = await faultyEngine(({ HostConfig }) => {
      if (!HostConfig.Mounts) return
      offered.push(HostConfig.Mounts[0].Source)
      HostConfig.Mounts = change(HostConfig.Mounts[0])
    })
    const { code, output } = await p.reeval(['run'], { env: { DOCKER_HOST, TMPDIR } })
    assert.equal(code, 0, output)
    assert.deepEqual(sockets(TMPDIR), [])
    return [fs.readFileSync(path.join(p.dir, 'streams'), 'utf8').trim(), new Set(offered).size]
  }

  test('is its own, carries its stream, and is closed before even a root agent runs', async () => {
    assert.deepEqual(await streams((mount) => [mount]), ['socket socket', 2])
  })

  test('gives way to stdio when the engine cannot mount it', async () => {
    const missing = (mount) => [{ ...mount, Source: `${mount.Source}-elsewhere` }]
    assert.deepEqual(await streams(missing), ['stdio stdio', 1])
  })

  test('gives way to stdio when the guest cannot reach it', async () => {
    assert.deepEqual(await streams(() => []), ['stdio stdio', 1])
  })

  test('that a run left by dying in mid-start is removed by the next run', async () => {
    const TMPDIR = scratch()
    const hangs = ({ HostConfig }) => HostConfig.Mounts && new Promise(() => {})
    const held = moving().start(['run'], {
      env: { DOCKER_HOST: await faultyEngine(hangs), TMPDIR },
    })
    after(() => held.child.kill('SIGKILL'))
    await until(() => sockets(TMPDIR).length === 1, 'the socket')
    const next = project({
      'reeval.config.ts': config('sandbox: docker()'),
      'evals/a.eval.ts': "import { evaluate } from 'reeval'\nevaluate('next', () => {})",
    })
    await next.run([], { env: { TMPDIR } })
    assert.equal(sockets(TMPDIR).length, 1, "a live run's socket stays")
    held.child.kill('SIGKILL')
    await held.done
    await next.run([], { env: { TMPDIR } })
    assert.deepEqual(sockets(TMPDIR), [])
  })
})
