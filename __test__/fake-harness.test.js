import assert from 'node:assert/strict'
import { before, describe, test } from 'node:test'
import { agentProject, MCP_SERVER, transcript } from './support/agents.js'

const SOURCE = `
const equipped = defineEnvironment('equipped', {
  files: { 'kb.cjs': ${JSON.stringify(MCP_SERVER)}, 'old.txt': 'a\\nb\\n' },
  rules: 'Be brief.',
  skills: [skill.inline({ name: 'knots', description: 'Ties knots.', content: 'Loop.' })],
  mcp: { kb: mcp.stdio('node', ['kb.cjs'], { env: { ANSWER: 'north' } }) },
})
const fake = (name, options, more = {}, body = async (c) => { await c.send('Go.') }) =>
  evaluate(name, { harness: fakeHarness(options), ...more }, body)

fake('everything', {
  reasoning: 'Hmm.',
  servedModel: 'pretend-1',
  tools: [{ tool: 'lint', input: { fix: true }, output: 'no', ok: false }],
  files: { 'new.txt': '1\\n' },
  script: [[
    { reply: 'All done.' }, { status: 429 }, { exec: 'echo out; exit 3' }, { write: { 'old.txt': 'a\\nc\\n', '~/.rc': 'x' } },
    { mcp: 'kb/look-up' }, { search: 'knots' }, { fetch: 'https://a.test/' },
  ]],
}, { environment: equipped })
fake('turns', { text: 'Plain.', script: [[{ reply: 'First.' }], [{ exec: 'echo x >> count' }]] }, {}, async (c) => {
  const texts = [await c.send('1'), await c.send('2'), await c.send('3')].map((turn) => turn.text)
  expect(texts).toEqual(['First.', 'Plain.', 'Plain.'])
  await expect(c).toHaveFile('count', /^x\\nx\\n$/)
})
const skilled = { files: { 'a.txt': 'without' }, withSkill: { files: { 'b.txt': 'with' }, text: 'Skilled.' } }
fake('with a skill', { ...skilled, layout: 'claude-code' }, { environment: equipped }, async (c) => {
  const turn = await c.send('Go.')
  expect([turn.text, turn.diff.files.map((file) => file.path)]).toEqual(['Skilled.', ['b.txt']])
  await expect(c).toHaveFile('CLAUDE.md', 'Be brief.')
  await expect(c).toHaveFile('~/.claude/skills/knots/SKILL.md')
})
fake('without a skill', skilled)
fake('error', { files: { 'a.txt': 'a' }, script: [[{ error: 'Broke.' }, { exec: 'touch b' }]] })
fake('flake', { flakeRate: 1, files: { 'a.txt': 'a' } })
fake('failWith', { failWith: 'No licence.' })
fake('hangs once', { startHangs: 1, startTimeout: 20 })
fake('hangs always', { startHangs: true, startTimeout: 20 })
fake('slow', { delayMs: 600_000 }, { timeout: '1s' })
fake('stubborn', { delayMs: 1500, ignoreAbort: true }, { timeout: '1s' })
fake('no server', { script: [[{ mcp: 'kb/look-up' }]] })
fake('overloaded', { script: [Array(6).fill({ status: 529 })] })
fake('capped', {}, { maxTokens: 200 }, async (c) => { for (;;) await c.send('More.') })
fake('rejected', { id: 'rejected', script: [[{ status: 401 }, { exec: 'touch b' }]] })
`

describe('fakeHarness', () => {
  let p, run
  before(async () => {
    p = agentProject(SOURCE, "sandbox: fakeSandbox(), egress: 'proxy'")
    run = await p.run()
  })
  const changed = (name) => run.attempt(name).changedFiles.map((file) => file.path)
  const ending = (name) => `${run.attempt(name).outcome}: ${run.attempt(name).error?.message}`

  test('a turn reports its parts in order', () => {
    const brief = (it) =>
      [
        it.type,
        it.text,
        it.message,
        it.tool,
        it.output,
        it.path,
        it.kind,
        it.added,
        it.removed,
        it.query,
        it.url,
        it.ok,
        it.status,
      ]
        .filter((field) => field !== undefined)
        .join(' ')
    assert.deepEqual(transcript(p, run, 'everything').map(brief), [
      'prompt Go.',
      'text Working on: Go.',
      'text Loaded skills: knots; mcp: kb',
      'reasoning Hmm.',
      'tool lint no false',
      'retry the provider answered 429',
      'tool shell out\n false',
      'file-edit old.txt modify 1 1 true',
      'file-edit ~/.rc create 1 0 true',
      'tool mcp__kb__look-up north true',
      'web-search knots true',
      'web-fetch https://a.test/ true',
      'file-edit new.txt create 1 0 true',
      'text All done.',
      'turn-end completed',
    ])
    assert.equal(run.attempt('everything').turns[0].model, 'pretend-1')
  })

  test('each send takes the next list, and the last repeats', () => run.passed('turns'))

  test('withSkill stands in only when there is a skill, in the borrowed layout', () => {
    run.passed('with a skill')
    assert.deepEqual(changed('without a skill'), ['a.txt'])
  })

  test('an error or a flake writes nothing', () => {
    const { status, error } = run.attempt('error').turns[0]
    assert.deepEqual(
      [status, error, changed('error'), changed('flake')],
      ['error', 'Broke.', [], []],
    )
  })

  test('a start that hangs is tried once more', () => {
    run.passed('hangs once')
    assert.equal(run.attempt('hangs once').startRetries.length, 1)
    assert.match(
      ending('hangs always'),
      /^infra_error.*fake: session did not become ready within 20ms \(tried twice\)/,
    )
  })

  test('a timeout aborts a turn, unless it ignores that and ends in time', () => {
    const how = (name) => [run.attempt(name).error.kind, run.attempt(name).turns[0].status]
    assert.deepEqual(
      [how('slow'), how('stubborn')],
      [
        ['timeout', 'aborted'],
        ['timeout', 'completed'],
      ],
    )
  })

  test('failures that are not the agent’s are infra errors', () => {
    assert.match(ending('failWith'), /^infra_error.*No licence\./)
    assert.match(ending('no server'), /^infra_error.*needs a stdio server named "kb"/)
    assert.match(ending('overloaded'), /^infra_error.*6 model calls failed in a row/)
    assert.match(ending('rejected'), /^infra_error.*The API rejected/)
  })

  test('its turns count against token caps', () => {
    assert.match(ending('capped'), /^fail.*240 tokens, over maxTokens \(200\)/)
  })
})
