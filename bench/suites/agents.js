// From `c.send` to each real agent's first model request, in Docker, with no real model.
import fs from 'node:fs'
import path from 'node:path'
import { cursorHosts } from '../../__test__/support/cursor.js'
import { network } from '../../__test__/support/network.js'
import { DEFAULT_EGRESS_ALLOW } from '../../dist/index.js'
import { project } from '../project.js'

const AGENTS = {
  'Claude Code': "claudeCode({ model: 'claude-sonnet-5', script })",
  Codex: "codex({ model: 'gpt-5.6-luna', script })",
  OpenCode: "opencode({ model: 'anthropic/claude-sonnet-5', script })",
  pi: "pi({ model: 'gemini-3.8-flash', script })",
  'Grok Build': "grokBuild({ model: 'grok-4.6', script })",
  'Gemini CLI': `acp({
    id: 'gemini',
    model: 'gemini-3.8-flash',
    install: '@google/gemini-cli@0.72.0',
    command: 'gemini --acp --skip-trust --model {model}',
    key: { env: 'GEMINI_API_KEY', hosts: ['generativelanguage.googleapis.com'] },
    script,
  })`,
  Cursor: "cursor({ model: 'composer-2.5' })",
}

const source = (harness) => `import { writeFileSync } from 'node:fs'
import { evaluate, expect } from 'reeval'
import { acp, claudeCode, codex, cursor, fakeHarness, grokBuild, opencode, pi } from 'reeval/harness'
const script = [[{ reply: 'Hello.' }]]
const harness = ${harness}
evaluate('starts', { harness, egress: 'deny-all', env: { GEMINI_CLI_NO_RELAUNCH: 'true' } }, async (c) => {
  const waits = []
  for (const prompt of ['Hello.', 'Again.']) {
    const sent = Date.now()
    expect((await c.send(prompt)).status).toBe('completed')
    const ended = Date.now()
    const calls = await c.requests(/\\/(messages|responses|RunSSE)\\b|:streamGenerateContent/)
    const times = harness.kind === 'fake' ? [ended] : calls.map(({ at }) => Date.parse(at))
    waits.push(Math.min(...times.filter((time) => time >= sent)) - sent)
  }
  writeFileSync('waits.json', JSON.stringify(waits))
})`

export async function* rows({ quick }) {
  const net = await network()
  await net.registry(DEFAULT_EGRESS_ALLOW[0])
  await cursorHosts(net)
  const options = net.options({
    env: { CURSOR_API_KEY: 'not-a-real-key', HTTPS_PROXY: '', https_proxy: '' },
  })
  // The fake agent starts no program, so its whole turn is reeval's share of the others' waits.
  const all = [
    ['reeval alone', 'fakeHarness()'],
    ...Object.entries(AGENTS).slice(0, quick ? 1 : undefined),
  ]
  const [first, second, builds] = [{}, {}, []]
  for (const [name, harness] of all) {
    const { dir, reeval } = project({ 'evals/starts.eval.ts': source(harness) })
    const later = []
    builds.push(() => reeval(['image', 'build'], options))
    first[name] = async () => {
      await reeval(['run'], options)
      const waits = JSON.parse(fs.readFileSync(path.join(dir, 'waits.json'), 'utf8'))
      later.push(waits[1])
      return waits[0]
    }
    second[name] = () => later.shift()
  }
  const row = (turn, contenders, warmUp) => ({
    name: `From c.send to the model's first request, ${turn} turn`,
    unit: 'ms',
    rounds: 3,
    warmUp,
    contenders,
  })
  try {
    yield row('first', first, async () => {
      for (const build of builds) await build()
    })
    yield row('second', second, false)
  } finally {
    net.close()
  }
}
