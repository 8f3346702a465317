// The tests' engine, reached through a real sshd on loopback in the test's own network namespace.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import path from 'node:path'
import { before, describe, test } from 'node:test'
import { client, midAttempt, needs, WAITS } from './support/engine.js'
import { hasNetwork, network, program } from './support/network.js'
import { config, hasDocker, project, scratch, until } from './support/project.js'
import { sshServer } from './support/ssh.js'

const canServe = hasDocker && hasNetwork && process.getuid() === 0
const WORKS = `evaluate('works', { egress: 'deny-all' }, async (c) => {
  expect((await c.exec('head -c 3000000 /dev/zero | tr "\\\\0" x')).stdout.length).toBe(3000000)
})`

const evals = (source, sandbox = 'docker()') =>
  project({
    'reeval.config.ts': config(`sandbox: ${sandbox}`),
    'evals/a.eval.ts': `import fs from 'node:fs'\nimport { evaluate, expect } from 'reeval'\n${source}`,
  })

function processesNaming(text) {
  const names = (pid) => {
    try {
      return fs.readFileSync(`/proc/${pid}/cmdline`, 'utf8').includes(text)
    } catch {
      return false
    }
  }
  return fs.readdirSync('/proc').filter((pid) => /^\d+$/.test(pid) && names(pid))
}

describe(
  'an engine over ssh://',
  needs(['ssh', 'sshd', 'docker'], canServe, 'an engine and root'),
  () => {
    let net

    before(async () => {
      net = await network()
    })

    async function remote({ socket, ...keys } = {}) {
      const engine = socket ? `unix://${scratch()}/none` : process.env.DOCKER_HOST
      const env = `DOCKER_HOST=${engine} PATH=${path.dirname(program('docker'))}`
      const { home, port, sshd, write } = await sshServer(net, { env, ...keys })
      write('ask', `#!/bin/sh\ntouch ${home}/asked\necho yes\n`)
      const options = net.options({
        env: {
          DOCKER_HOST: `ssh://root@127.0.0.1:${port}${socket ?? ''}`,
          PATH: `${home}:${process.env.PATH}`,
          SSH_ASKPASS: `${home}/ask`,
          SSH_ASKPASS_REQUIRE: 'force',
        },
      })
      const clients = () => processesNaming(`${home}/ssh_config`)

      return {
        options,
        clients,
        sshd,
        home,
        leavesNoSsh: () => until(() => clients().length === 0, 'every ssh to end', 30_000),
        dropConnections() {
          const sessions = fs.readFileSync(`/proc/${sshd.pid}/task/${sshd.pid}/children`, 'utf8')
          for (const pid of sessions.match(/\d+/g)) process.kill(Number(pid), 'SIGKILL')
        },
      }
    }

    test('builds an image and runs more attempts at once than sshd lets log in', async () => {
      const { options, leavesNoSsh } = await remote()
      const p = evals(WORKS, `docker({ install: ['echo ${path.basename(scratch())} > /unique'] })`)
      const { evaluation, record } = await p.run(['--runs=12', '--concurrency=12'], options)
      await client().docker(['rmi', record.stack.images[0].ref])
      assert.deepEqual(
        evaluation('works').attempts.map(({ outcome }) => outcome),
        Array(12).fill('pass'),
      )
      await leavesNoSsh()
    })

    test('takes the socket from the address, and leaves nothing after SIGKILL', async () => {
      const socket = new URL(process.env.DOCKER_HOST).pathname
      const { options, clients, leavesNoSsh } = await remote({ socket })
      const { child } = await midAttempt(evals(WAITS), options)
      assert.notDeepEqual(clients(), [])
      child.kill('SIGKILL')
      await leavesNoSsh()
      await until(async () => (await client().containersOf(child.pid)).length === 0, 'its removal')
    })

    for (const [what, user, message] of [
      ['a changed host key', { known: 'stranger' }, /Host key for .* has changed.*known_hosts/],
      ['an unknown host', { known: null }, /Host key verification failed.*known_hosts/],
      ['a refused login', { key: 'stranger' }, /Permission denied \(publickey.*ssh-agent/],
      [
        'a host with no engine',
        { socket: '/none.sock' },
        /ssh failed: .*none\.sock.*`docker version`/,
      ],
    ]) {
      test(`names ${what}, and asks nothing`, async () => {
        const { options, home, leavesNoSsh } = await remote(user)
        const known = fs.readFileSync(`${home}/known_hosts`, 'utf8')
        const { code, stderr } = await evals(WORKS).reeval(['run'], options)
        assert.equal(code, 2, stderr)
        assert.match(stderr, message)
        assert.ok(!fs.existsSync(`${home}/asked`))
        assert.equal(fs.readFileSync(`${home}/known_hosts`, 'utf8'), known)
        await leavesNoSsh()
      })
    }

    const WAITS_ONCE = `evaluate('waits', { egress: 'deny-all' }, async (c) => {
    await c.exec('true')
    if (fs.existsSync('waiting')) return
    fs.writeFileSync('waiting', '')
    await c.exec('sleep 600')
  })`

    test('retries an attempt whose connection is dropped', async () => {
      const [{ options, dropConnections, leavesNoSsh }, p] = [await remote(), evals(WAITS_ONCE)]
      const { done, child } = await midAttempt(p, options)
      dropConnections()
      const { code, output } = await done
      assert.equal(code, 0, output)
      assert.deepEqual(
        (await p.record()).evals[0].attempts.map(({ outcome }) => outcome),
        ['pass'],
      )
      assert.deepEqual(await client().containersOf(child.pid), [])
      await leavesNoSsh()
    })

    test("ends with ssh's words when the host does not come back", async () => {
      const [{ options, sshd, dropConnections, leavesNoSsh }, p] = [
        await remote(),
        evals(WAITS_ONCE),
      ]
      const { done } = await midAttempt(p, options)
      sshd.kill('SIGSTOP')
      dropConnections()
      sshd.kill('SIGKILL')
      const { code, output } = await done
      assert.equal(code, 3, output)
      assert.match(output, /ssh failed: .*Connection refused/)
      await leavesNoSsh()
    })
  },
)
