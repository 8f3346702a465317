// Keeps a test's network namespace alive, opens sockets in it, and is its name server.
import { execFileSync } from 'node:child_process'
import dgram from 'node:dgram'
import net from 'node:net'

const HEADER_BYTES = 12
const NO_SUCH_NAME = 0x8183

// On loopback, a prefix makes the whole range local: one "public" range and one private.
execFileSync('ip', ['-batch', '-'], {
  input: 'link set lo up\naddr add 192.0.2.1/24 dev lo\naddr add 10.9.9.1/24 dev lo\n',
})

process.on('disconnect', () => process.exit())
process.on('message', ({ id, address, port }) => {
  const server = net.createServer()
  server.on('error', (error) => process.send({ id, error: error.message }))
  server.listen(port, address, () => {
    process.send({ id }, server, () => server.close())
  })
})

const names = dgram.createSocket('udp4')
names.on('message', (query, client) => {
  const labels = []
  for (let at = HEADER_BYTES; query[at] > 0; at += query[at] + 1) {
    labels.push(query.toString('latin1', at + 1, at + 1 + query[at]))
  }
  process.send({ lookup: labels.join('.') })
  query.writeUInt16BE(NO_SUCH_NAME, 2)
  names.send(query, client.port, client.address)
})
names.bind(53, '127.0.0.1', () => process.send({ ready: true }))
