// A sandbox that is broken or hostile ends its own attempt, and the others go on.
import assert from 'node:assert/strict'
import { before, describe, test } from 'node:test'
import { config, needsDocker, project } from './support/project.js'

// Adds an interface, up and joined to nothing, inside the container's own network namespace.
const ADD_INTERFACE = `
import socket, struct
field = lambda kind, data: struct.pack('HH', 4 + len(data), kind) + data
link = struct.pack('BBHiII', 0, 0, 0, 0, 1, 1) + field(3, b'way0\\0\\0\\0\\0') + field(18, field(1, b'veth\\0\\0\\0\\0'))
kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)
kernel.send(struct.pack('IHHII', 16 + len(link), 16, 0x605, 1, 0) + link)
assert kernel.recv(4096)[16:20] == bytes(4)`

/** A sandbox that runs `script` in place of its guest, which it finds at /real. */
function replacingGuest(script) {
  const encoded = btoa(`#!/bin/sh\n${script}\n`)
  const replace = `mv /reeval/guest /real; echo ${encoded} | base64 -d > /reeval/guest; chmod +x /reeval/guest`
  return `docker({ install: [${JSON.stringify(replace)}] })`
}

const sandboxes = {
  garbage: replacingGuest('head -c 1 > /dev/null; exec cat /dev/urandom'),
  'garbage later': replacingGuest(
    'exec 3>&1; (until [ -e /reeval/workspace/now ]; do sleep 0.05; done; yes >&3) & exec /real',
  ),
  'a way out': replacingGuest(`python3 - <<'END' || exit\n${ADD_INTERFACE}\nEND\nexec /real`),
  sound: 'docker()',
}

describe('in Docker', needsDocker, () => {
  let run
  before(async () => {
    const evals = Object.entries(sandboxes).map(
      ([name, sandbox], n) => `evaluate('${name}', {
        environment: defineEnvironment('e${n}', { egress: 'deny-all', sandbox: ${sandbox} }),
      }, (c) => c.exec('touch now; sleep ${name === 'sound' ? 1 : 600}'))`,
    )
    run = await project({
      'reeval.config.ts': config('retries: 0, concurrency: 4'),
      'evals/faults.eval.ts': `import { defineEnvironment, evaluate } from 'reeval'
        import { docker } from 'reeval/sandbox'
        ${evals.join('\n')}`,
    }).run()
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
