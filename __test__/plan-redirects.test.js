// Variables that would send a model's calls, or an agent's settings, somewhere else.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { bareConfig, planned, preamble, refused } from './support/plans.js'
import { project } from './support/project.js'

const CLAUDE = "harness: claudeCode({ model: 'm' })"
const JUDGE = "harness: fakeHarness(), judge: { model: 'anthropic/m' }"
const PROXY = 'https://proxy.test'
const KEY = 'ANTHROPIC_API_KEY=not-a-real-key'

const using = (options, files = {}) =>
  project({
    'reeval.config.ts': bareConfig(options),
    'evals/a.eval.ts': `${preamble}evaluate('a', async (c) => { await c.judge('Good?') })`,
    ...files,
  })

test('an address that reeval cannot follow is refused by name', async () => {
  const cases = [
    [CLAUDE, { ANTHROPIC_BASE_URL: PROXY }],
    [CLAUDE, { CLAUDE_CODE_USE_BEDROCK: '1' }],
    ["harness: codex({ model: 'm' })", { OPENAI_BASE_URL: PROXY }],
    ["harness: pi({ model: 'groq/m' })", { GROQ_BASE_URL: PROXY }],
    [JUDGE, { CLAUDE_CODE_USE_VERTEX: 'true', ANTHROPIC_API_KEY: 'not-a-real-key' }],
  ]
  for (const [options, env] of cases) {
    const said = await refused(using(options), ['--dry-run'], { env })
    assert.match(said, new RegExp(`${Object.keys(env)[0]} is set in the shell`))
  }
  const beside = using(CLAUDE, { '.env.local': `${KEY}\nANTHROPIC_BASE_URL=${PROXY}` })
  assert.match(await refused(beside), /ANTHROPIC_BASE_URL is set in \.env\.local/)
  const inEnv = await refused(using(`${CLAUDE}, env: { CLAUDE_CODE_USE_BEDROCK: '1' }`))
  assert.match(inEnv, /env sets CLAUDE_CODE_USE_BEDROCK/)
})

test('an address that is for something else refuses nothing', async () => {
  const env = {
    ANTHROPIC_BASE_URL: 'https://api.anthropic.com',
    CLAUDE_CODE_USE_BEDROCK: '0',
    OPENAI_BASE_URL: PROXY,
  }
  const scripted = "codex({ model: 'm', script: [[]] })"
  await planned(using(`harness: [claudeCode({ model: 'm' }), ${scripted}]`), [], { env })
})

test('an address in another file than the key is refused, until the shell empties it', async () => {
  const files = { '.env.local': KEY, '.env': `ANTHROPIC_BASE_URL=${PROXY}` }
  for (const p of [using(CLAUDE, files), using(JUDGE, files)]) {
    assert.match(
      await refused(p),
      /is set in \.env,.* set ANTHROPIC_BASE_URL to nothing in the shell/,
    )
    await planned(p, [], { env: { ANTHROPIC_BASE_URL: '' } })
  }
})

test('a variable that would move an agent’s settings is refused', async () => {
  const said = await refused(using("harness: codex({ model: 'm' }), env: { CODEX_HOME: '/tmp' }"))
  assert.match(said, /env\.CODEX_HOME: reeval decides where codex:m finds its settings/)
})
