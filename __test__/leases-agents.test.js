// Real agents on a machine that has no model key, through a team server that has.
import assert from 'node:assert/strict'
import { spawnSync } from 'node:child_process'
import fs from 'node:fs'
import path from 'node:path'
import { test } from 'node:test'
import { agentNetwork, agentProject, provider } from './support/agents.js'
import { cursorHosts } from './support/cursor.js'
import { needsNetwork } from './support/network.js'
import { baseEnv, scratch } from './support/project.js'
import { teamServer } from './support/team.js'

const KEY = 'c4nary7Pw8Kd2Xq6Lm9Tz3Vb7Hn'

// Passes connections on to the server, and prints what passes both ways.
const WIRETAP = `
const net = require('node:net')
net.createServer((runner) => {
  const server = net.connect(Number(process.argv[1]), '127.0.0.1')
  for (const socket of [runner, server]) socket.on('error', () => {})
  runner.pipe(server).pipe(runner)
  for (const socket of [runner, server]) socket.on('data', (bytes) => process.stdout.write(bytes))
}).listen(4000, '127.0.0.1', () => console.log('ready'))`

/** The files under `folders`, changed since `marker` was, that hold any of `texts`. */
function search(folders, marker, texts) {
  const grep = ['grep', '-lsaF', ...texts.flatMap((text) => ['-e', text])]
  const args = [...folders, '-type', 'f', '-newer', marker, '-exec', ...grep, '{}', '+']
  return spawnSync('find', args, { encoding: 'utf8' }).stdout.split('\n').filter(Boolean)
}

/** The arguments and variables of a process, and of all that it started. */
function launchOf(pid) {
  const read = (file) => spawnSync('sh', ['-c', `cat /proc/${pid}/${file}`]).stdout.toString()
  const children = read('task/*/children').split(' ').filter(Boolean)
  return [read('cmdline'), read('environ'), ...children.map(launchOf)].join('\n')
}

test(
  'Claude Code runs on a lease, and the runner keeps neither key nor lease',
  needsNetwork,
  async () => {
    const net = await agentNetwork()
    const server = await teamServer(net.options())
    await server.credential('ANTHROPIC_API_KEY', KEY)
    let overheard = ''
    const wiretap = await net.daemon(
      [process.execPath, '-e', WIRETAP, String(server.port)],
      /ready/,
    )
    wiretap.stdout.on('data', (bytes) => (overheard += bytes))
    const tokens = () => [...new Set(overheard.match(/(?<=reeval_lease_)\w{40}/g))]

    const p = agentProject(
      `evaluate('writes', async (c) => {
      await c.send('Write it.')
      await expect(c).toHaveFile('answer.txt', 'forty-two')
    })`,
      "harness: claudeCode({ model: 'claude-sonnet-5' }), inheritEnv: 'all'",
    )
    const [HOME, TMPDIR, marker] = [scratch(), scratch(), path.join(scratch(), 'marker')]
    const REEVAL_CACHE_DIR = baseEnv.REEVAL_CACHE_DIR ?? path.join(HOME, 'cache')
    const disk = [p.dir, HOME, TMPDIR, REEVAL_CACHE_DIR]
    fs.writeFileSync(marker, '')
    let midway
    const calls = await provider(net, 'api.anthropic.com', ({ text }) => {
      if (!text.includes('tool_result')) {
        const command = 'env | tee seen.txt; printf forty-two > answer.txt'
        return { call: { name: 'Bash', input: { command } } }
      }
      midway = {
        secrets: search(disk, marker, [KEY, ...tokens()]),
        placeholders: search([TMPDIR], marker, ['aisdkhc_']),
        launch: launchOf(running.child.pid),
        told: text,
      }
      return { say: 'Written.' }
    })

    const apiKey = await server.key('ana')
    const env = {
      ...server.env(apiKey),
      ...{ REEVAL_URL: 'http://127.0.0.1:4000', HOME, TMPDIR, REEVAL_CACHE_DIR },
      ...{ REEVAL_DEBUG: '1', REEVAL_RAW_TRANSCRIPT: '1' },
    }
    const running = p.start(['run', '--local', '-vv'], net.options({ env }))
    const { code, output } = await running.done

    assert.equal(code, 0, output)
    assert.match(output, /claude-code leases the team's ANTHROPIC_API_KEY from http:\/\/127/)
    assert.deepEqual([...new Set(calls.map(({ headers }) => headers['x-api-key']))], [KEY])
    assert.ok(
      !JSON.stringify(calls).includes(apiKey) && !JSON.stringify(calls).includes(tokens()[0]),
    )
    const [attempt] = (await p.record()).evals[0].attempts
    assert.deepEqual(
      [attempt.usage.output, attempt.servedModels],
      [5 * calls.length, ['served-model']],
    )

    const secrets = [KEY, ...tokens()]
    assert.equal(secrets.length, 2)
    assert.ok(!overheard.includes(KEY), 'the key never left the server')
    assert.deepEqual([midway.secrets, search(disk, marker, secrets)], [[], []])
    for (const secret of secrets) {
      for (const text of [output, midway.launch, midway.told]) assert.ok(!text.includes(secret))
    }

    // Each search finds what is there to be found.
    assert.ok(midway.placeholders.some((file) => file.endsWith('/seen.txt')))
    assert.ok(midway.launch.includes(apiKey) && midway.launch.includes('API_KEY=aisdkhc_'))
    const planted = secrets.map((secret, index) => {
      const file = path.join(p.dir, `.reeval/planted-${index}`)
      fs.writeFileSync(file, `\0${secret}`)
      return file
    })
    assert.deepEqual(search([p.dir], marker, secrets).sort(), planted)
  },
)

test(
  'other agents lease theirs, directly, by a router or by a trade for tokens',
  needsNetwork,
  async () => {
    const net = await agentNetwork()
    const server = await teamServer(net.options())
    for (const name of ['OPENAI', 'OPENROUTER', 'CURSOR']) {
      await server.credential(`${name}_API_KEY`, `${KEY}-${name}`)
    }
    const openai = await provider(net, 'api.openai.com')
    const openrouter = await provider(net, 'openrouter.ai')
    const { accessToken, backend, catalogue } = await cursorHosts(net)
    const p = agentProject(
      `evaluate('sends', async (c) => { expect((await c.send('Hello.')).text).toMatch(/Noted|Hi there/) })`,
      `gateway: [direct(), openrouter()], harness: [
      codex({ model: 'gpt-5.5' }),
      opencode({ model: 'anthropic/claude-sonnet-5' }),
      cursor({ model: 'composer-2.5' }),
    ]`,
    )
    const run = await p.run(['--local'], net.options({ env: server.env(await server.key()) }))

    assert.equal(run.code, 0, run.output)
    const sent = (calls) => [...new Set(calls.map(({ headers }) => headers.authorization))]
    const sentTo = (end) => sent(backend.requests.filter(({ url }) => url.endsWith(end)))
    assert.deepEqual(sent(openai), [`Bearer ${KEY}-OPENAI`])
    assert.deepEqual(sent(openrouter), [`Bearer ${KEY}-OPENROUTER`])
    assert.deepEqual(sent(catalogue.requests), [`Bearer ${KEY}-CURSOR`])
    assert.deepEqual(sentTo('/exchange_user_api_key'), [`Bearer ${KEY}-CURSOR`])
    assert.deepEqual(sentTo('/RunSSE'), [`Bearer ${accessToken}`])
    assert.doesNotMatch(p.written() + run.output, /c4nary|signature-5e1b|refresh-8c2a/)
    const log = JSON.parse((await server.command(['leases', '--json'])).stdout)
    assert.deepEqual(log.map((it) => `${it.event} ${it.harness} ${it.credential}`).sort(), [
      'leased codex OPENAI_API_KEY',
      'leased cursor CURSOR_API_KEY',
      'leased opencode OPENROUTER_API_KEY',
    ])
  },
)
