// The local sandbox on the user's own machine: what it reaches, what it hides and what it leaves.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import fs from 'node:fs'
import net from 'node:net'
import path from 'node:path'
import { after, before, describe, test } from 'node:test'
import { DEFAULT_EGRESS_ALLOW } from '../dist/index.js'
import { agentNetwork, agentProject, needsAgents } from './support/agents.js'
import { needsNetwork, network } from './support/network.js'
import { config, project, scratch, until } from './support/project.js'

// An ordinary user, with no capability, who can still read this checkout.
const NOT_ROOT = ['unshare', '--user', '--map-user=1000', '--map-group=1000']
// The limit belongs to the new user namespace, so the rest of the machine keeps its own.
const NO_NAMESPACES = [
  ...['unshare', '--user', '--map-root-user', 'sh', '-c'],
  'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"',
  'sh',
]
const IMPORTS = `import assert from 'node:assert/strict'
import { defineEnvironment, evaluate } from 'reeval'
import { claudeCode } from 'reeval/harness'
`

/** Answers any request on a Unix socket. */
async function socketServer(file) {
  fs.mkdirSync(path.dirname(file), { recursive: true })
  const server = net.createServer((socket) => socket.resume().end('HTTP/1.0 200 OK\r\n\r\nsocket'))
  await once(server.listen(file).unref(), 'listening')
  return file
}

/** The pids of every process on this machine that has `marker` in its command line. */
const processesWith = (marker) =>
  fs.readdirSync('/proc').filter((pid) => {
    try {
      return /^\d/.test(pid) && fs.readFileSync(`/proc/${pid}/cmdline`, 'utf8').includes(marker)
    } catch {
      return false
    }
  })

describe('a user who is not root, with no Docker', needsNetwork, () => {
  let host, run, service, other
  const seen = {}
  before(async () => {
    host = await network()
    await host.registry(DEFAULT_EGRESS_ALLOW[0])
    const at = (port) => ({ plain: [port], secure: [] })
    service = await host.http('localhost', (_, response) => response.end('service'), at(3000))
    other = await host.http('localhost', (_, response) => response.end('other'), at(3001))
    const [runtime, elsewhere, results, cache] = [scratch(), scratch(), scratch(), scratch()]
    const sockets = {
      runtime: await socketServer(path.join(runtime, 'bus')),
      engine: await socketServer(path.join(elsewhere, 'engine.sock')),
    }
    const stray = path.join(elsewhere, 'stray.sock')
    const listen = `require('http').createServer((_, r) => r.end('socket'))
      .listen(process.argv[1], () => console.log('up'))`
    const daemon = await host.daemon([process.execPath, '-e', listen, stray], /up/)
    // As a version manager does, a folder of programs is linked from the runtime folder.
    fs.writeFileSync(path.join(elsewhere, 'tool'), '#!/bin/sh\nprintf tool', { mode: 0o755 })
    fs.symlinkSync(elsewhere, path.join(runtime, 'bin'))
    fs.mkdirSync(path.join(runtime, 'tmp'))

    const made = project({ '.env.local': 'API_URL=http://localhost:3000\nTOKEN=hunter2-hunter2\n' })
    const get = (target) => `curl -sS --max-time 20 ${target}`
    const overSocket = (file) => get(`--unix-socket ${file} http://localhost/`)
    const probes = {
      user: 'id -u',
      agent: 'cat from-agent',
      check: get('"$API_URL/check"'),
      otherPort: get('http://localhost:3001/'),
      runtimeSocket: overSocket(sockets.runtime),
      engineSocket: overSocket(sockets.engine),
      straySocket: overSocket(stray),
      envFile: `cat ${made.dir}/.env.local`,
      besideAgent: `cd ${cache}/agents/* && { touch planted 2>&1 | grep -o Read-only; }`,
      runner: "pgrep -fc 'dist/bi[n].js'",
      tool: 'tool',
      folders: 'echo "$HOME" "$PWD" "$TMPDIR"',
    }
    made.write({
      'reeval.config.ts': config(`harness: claudeCode({ model: 'claude-sonnet-5', script: [[
        { exec: ${JSON.stringify(`${get('"$API_URL/agent"')} > from-agent`)} }, { reply: 'Done.' }]] })`),
      'evals/service.eval.ts': `${IMPORTS}import fs from 'node:fs'
        for (const egress of ['proxy', 'deny-all']) {
          evaluate(egress, { environment: defineEnvironment(egress, { egress }) }, async (c) => {
            assert.equal((await c.send('Call the service.')).status, 'completed')
            const seen = {}
            for (const [name, line] of Object.entries(${JSON.stringify(probes)})) {
              const { stdout, exitCode } = await c.exec(line)
              seen[name] = stdout.trim() || exitCode
            }
            fs.writeFileSync(${JSON.stringify(results)} + '/' + egress, JSON.stringify(seen))
          })
        }`,
    })
    const env = {
      DOCKER_HOST: `unix://${sockets.engine}`,
      XDG_RUNTIME_DIR: runtime,
      HOME: scratch(),
      REEVAL_CACHE_DIR: cache,
      TMPDIR: path.join(runtime, 'tmp'),
      PATH: `${process.env.PATH}:${runtime}/bin`,
    }
    run = await made.run(['--local'], host.options({ env, prefix: NOT_ROOT }))
    daemon.kill()
    for (const egress of ['proxy', 'deny-all']) {
      run.passed(egress)
      seen[egress] = JSON.parse(fs.readFileSync(path.join(results, egress), 'utf8'))
    }
  })
  after(() => host.close())

  const CANNOT_CONNECT = 7

  for (const egress of ['proxy', 'deny-all']) {
    test(`'${egress}': Claude Code and the checks reach the service in .env.local`, () => {
      const { user, agent, check } = seen[egress]
      assert.deepEqual([user, agent, check], ['1000', 'service', 'service'])
    })

    test(`'${egress}': the runtime folder, the engine, .env and the runner are hidden`, () => {
      const { runtimeSocket, engineSocket, envFile, runner } = seen[egress]
      assert.deepEqual([runtimeSocket, engineSocket], [CANNOT_CONNECT, CANNOT_CONNECT])
      assert.deepEqual([envFile, runner], [1, '0'])
    })

    test(`'${egress}': the user's programs run, and the agent's own cannot be changed`, () => {
      assert.deepEqual([seen[egress].tool, seen[egress].besideAgent], ['tool', 'Read-only'])
    })
  }

  test("another port or socket is reached under 'proxy', and not under 'deny-all'", () => {
    const reached = ({ otherPort, straySocket }) => [otherPort, straySocket]
    assert.deepEqual(reached(seen.proxy), ['other', 'socket'])
    assert.deepEqual(reached(seen['deny-all']), [CANNOT_CONNECT, CANNOT_CONNECT])
    assert.deepEqual([service.requests.length, other.requests.length], [4, 1])
  })

  test("the record is partial under 'proxy', and names the service under 'deny-all'", () => {
    assert.equal(run.attempt('proxy').egress.partial, true)
    const { contacted, partial } = run.attempt('deny-all').egress
    assert.ok(!partial && contacted.some(({ host, port }) => host === 'localhost' && port === 3000))
  })

  test('each attempt has folders of its own, which are gone afterwards', () => {
    const folders = Object.values(seen).flatMap((attempt) => attempt.folders.split(' '))
    assert.equal(new Set(folders).size, 6)
    assert.deepEqual(
      folders.filter((folder) => fs.existsSync(path.dirname(folder))),
      [],
    )
  })
})

test("Codex's own sandbox works inside it", needsAgents, async (t) => {
  const host = await agentNetwork()
  t.after(() => host.close())
  const run = await agentProject(`
    for (const [sandbox, files] of [['workspace-write', 'made\\n'], ['read-only', '']]) {
      const harness = codex({ model: 'gpt-5.5', script: [[{ exec: 'touch made; echo ran-$?' }]] })
      evaluate(sandbox, { harness, permissions: { codex: { sandbox } } }, async (c) => {
        expect(JSON.stringify((await c.send('Go.')).transcript)).toContain(files ? 'ran-0' : 'ran-1')
        expect((await c.exec('ls')).stdout).toBe(files)
      })
    }`).run(['--local'], host.options())
  for (const sandbox of ['workspace-write', 'read-only']) run.passed(sandbox)
})

describe('where namespaces cannot be had', needsNetwork, () => {
  const evalUnder = (egress) =>
    project({
      'evals/a.eval.ts': `${IMPORTS}
        evaluate('a', { environment: defineEnvironment('e', { egress: '${egress}' }) }, async (c) => {
          assert.equal((await c.exec('curl -sS https://a.test/')).stdout, 'a.test')
        })`,
    })

  test("'proxy' evals still run, through the gateway, and the record says that nothing was hidden", async (t) => {
    const host = await network()
    t.after(() => host.close())
    await host.http('a.test')
    const run = await evalUnder('proxy').run(['--local'], host.options({ prefix: NO_NAMESPACES }))
    run.passed('a')
    assert.equal(run.attempt('a').egress.contacted[0].host, 'a.test')
    assert.match(run.record.plan.sandboxWarnings[0].message, /no namespaces.*nothing is hidden/)
  })

  test('a restricted policy is refused with the cause', async () => {
    const args = ['run', '--local', '--dry-run']
    const { code, output } = await evalUnder('deny-all').reeval(args, { prefix: NO_NAMESPACES })
    assert.equal(code, 2, output)
    assert.match(output, /does not let reeval create a user namespace/)
  })
})

describe('a runner that is killed leaves no process and no folder', needsNetwork, () => {
  const setups = {
    'local()': ['local()', NOT_ROOT],
    'local() without namespaces': ['local()', NO_NAMESPACES],
    'fakeSandbox()': ['fakeSandbox()', NOT_ROOT],
  }
  for (const [index, [name, [sandbox, prefix]]] of Object.entries(setups).entries()) {
    test(name, async () => {
      const [temporary, marker] = [scratch(), `600.${process.pid}${index}`]
      const line = `mkdir -p locked/in; chmod 0 locked; (setsid sleep $M &); exec sleep $M`
      const { child, done } = project({
        'reeval.config.ts': config(`sandbox: ${sandbox}`),
        'evals/a.eval.ts': `${IMPORTS}
          evaluate('a', (c) => c.exec('${line}', { env: { M: '${marker}' } }))`,
      }).start(['run'], { prefix, env: { TMPDIR: temporary } })
      const sandboxes = () =>
        fs.readdirSync(temporary).filter((file) => /^reeval-\w{12}$/.test(file))
      await until(() => processesWith(marker).length === 2, 'both commands to start')
      assert.equal(sandboxes().length, 1)
      child.kill('SIGKILL')
      await done
      await until(() => processesWith(marker).length + sandboxes().length === 0, 'the clean-up')
    })
  }
})
