// A sandbox that is broken or hostile ends its own attempt, and the others go on.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import http from 'node:http'
import net from 'node:net'
import path from 'node:path'
import { pipeline } from 'node:stream'
import { buffer } from 'node:stream/consumers'
import { before, describe, test } from 'node:test'
import { config, needsDocker, project, scratch } from './support/project.js'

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

/** Stands before the real engine, and changes the entrypoint of containers that ask for a fault. */
async function faultyEngine() {
  const url = new URL(process.env.DOCKER_HOST)
  const engine = url.protocol === 'unix:' ? [url.pathname] : [Number(url.port), url.hostname]
  const createConnection = () => net.connect(...engine).unref()
  const server = http.createServer(async (request, response) => {
    let body = await buffer(request)
    if (request.url.includes('/containers/create')) {
      const container = JSON.parse(body)
      const script = Object.values(faults)[container.HostConfig.PidsLimit - FIRST_LIMIT]
      if (script) container.Entrypoint = ['sh', '-c', script, ADD_INTERFACE]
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
    }).run([], { env: { DOCKER_HOST: await faultyEngine() } })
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
