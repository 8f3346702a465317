// The tests' engine, reached through a real sshd on loopback in the test's own network namespace.
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import fs from 'node:fs'
import path from 'node:path'
import { before, describe, test } from 'node:test'
import { client, midAttempt, needs, WAITS } from './support/engine.js'
import { hasNetwork, network, program } from './support/network.js'
import { config, hasDocker, project, scratch, until } from './support/project.js'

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
    const dir = scratch()
    const publicKey = (name) => fs.readFileSync(`${dir}/${name}.pub`, 'utf8')
    let net
    let lastPort = 2200

    before(async () => {
      net = await network()
      for (const name of ['host', 'user', 'stranger']) {
        execFileSync('ssh-keygen', ['-q', '-t', 'ed25519', '-N', '', '-f', `${dir}/${name}`])
      }
    })

    /** A server, and a user whose `ssh` has that key and knows that key for the host. */
    async function remote({ key = 'user', known = 'host', socket } = {}) {
      const [home, port] = [scratch(), ++lastPort]
      const write = (name, text) => fs.writeFileSync(path.join(home, name), text, { mode: 0o700 })
      const engine = socket ? `unix://${home}/none` : process.env.DOCKER_HOST
      write(
        'sshd_config',
        `ListenAddress 127.0.0.1:${port}
      HostKey ${dir}/host
      AuthorizedKeysFile ${dir}/user.pub
      PermitRootLogin yes
      StrictModes no
      PidFile none
      SetEnv HOME=${home} DOCKER_HOST=${engine} PATH=${path.dirname(program('docker'))}`,
      )
      const serve = 'mount -t tmpfs none /run && mkdir -m 755 /run/sshd && exec "$0" -De -f "$1"'
      const argv = ['sh', '-c', serve, program('sshd'), `${home}/sshd_config`]
      const sshd = await net.daemon(argv, /Server listening/)

      write('known_hosts', known ? `[127.0.0.1]:${port} ${publicKey(known)}` : '')
      write(
        'ssh_config',
        `IdentityFile ${dir}/${key}
      UserKnownHostsFile ${home}/known_hosts
      GlobalKnownHostsFile none`,
      )
      // ssh finds its settings by the account and not by HOME.
      write('ssh', `#!/bin/sh\nexec ${program('ssh')} -F ${home}/ssh_config "$@"\n`)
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
      const p = evals(WORKS, `docker({ install: ['echo ${path.basename(dir)} > /unique'] })`)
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
