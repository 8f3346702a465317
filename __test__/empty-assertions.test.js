// An assertion that checks nothing does not pass. It is the eval's error, unless an agent could cause it.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { assertPassed, evals } from './support/evals.js'
import { config, project } from './support/project.js'

const { passes, fails, gives } = evals({
  prelude: `import { plugin } from 'reeval'
const scripted = (...script) => ({ harness: fakeHarness({ script }) })
const slow = { harness: fakeHarness({ delayMs: 60_000 }) }
const broken = scripted([{ exec: 'true' }, { write: { a: '' } }, { error: 'It broke.' }])
const ignoring = defineEnvironment('ignoring', { files: { '.gitignore': 'node_modules/\\n.env\\n*.log\\n*.snap', 'a.snap': '' } })
const named = (name) => skill.inline({ name, description: 'A skill.', content: 'Do it.' })
const judged = { judge: { model: fakeJudge({ score: 0 }) } }`,
  files: {
    'kit/.claude-plugin/plugin.json': '{ "name": "kit" }',
    'kit/skills/knots/SKILL.md': '---\nname: knots\ndescription: Ties.\n---\n',
    'kit/.mcp.json': '{ "mcpServers": { "charts": { "command": "true" } } }',
  },
})

/** Each row is a message, then `[options,] body`. A body's source is its name. */
function table(outcome, rows) {
  for (const [message, ...parts] of rows) {
    gives(String(parts.at(-1)).replace(/\s+/g, ' '), parts, ({ error, ...attempt }) => {
      assert.match(error?.message ?? 'it passed', message)
      assert.equal(attempt.outcome, outcome)
      assert.match(error.frame, /^>.*expect|^> +\d+ \| +\./m)
    })
  }
}

// biome-ignore format: a table
table('eval_error', [
  [/given a promise\. Await it first/, async (c) => await expect(c.readFile('missing')).not.toBeNull()],
  [/given a promise/, (c) => expect.soft(c.exec('false')).to.be.ok],
  [/given a list of promises/, (c) => expect(['a'].map(c.readFile)).not.toContain(null)],
  [/argument of toBe is a promise/, (c) => expect('a').not.toBe(c.readFile('a'))],
  [/argument of toHaveFile is a promise/, (c) => expect(c).not.toHaveFile(c.readFile('a'))],
  [/function of toSatisfy gave a promise/, () => expect(1).toSatisfy(async () => false)],
  [/an async function/, () => expect(async () => {}).not.toThrow()],
  [/needs a promise/, () => expect(1).resolves.toBe(1)],

  [/\.stdout/, async (c) => expect(await c.exec('echo TODO')).not.toContain('TODO')],
  [/\.stdout/, (c) => expect(c.exec('echo TODO')).resolves.not.toContain('TODO')],
  [/\.stdout/, (c) => expect.poll(() => c.exec('echo a'), { timeout: '1m' }).not.toContain('a')],
  [/\.stdout/, async (c) => expect(await c.exec('echo a')).toEqual(expect.not.stringContaining('a'))],
  [/\.exitCode/, async (c) => expect(await c.exec('true')).not.toBe(0)],
  [/toSucceed/, async (c) => expect(await c.exec('false')).toBeTruthy()],
  [/toPass/, () => judged, async (c) => expect(await c.judge('Good?', { on: 'x' })).not.toBe('fail')],
  [/\.text/, async (c) => expect(await c.send('go')).not.toContain('Done')],
  [/\.patch/, async (c) => expect((await c.send('go')).diff).not.toContain('TODO')],
  [/toHaveChanged/, () => scripted([{ write: { a: '' } }]), async (c) => expect((await c.send('go')).diff.files).not.toContain('a')],
  [/toHaveRun/, async (c) => expect((await c.send('go')).transcript).not.toContain('rm')],

  [/Use toMatch/, () => expect('TODO').not.toContain(/TODO/)],
  [/Use toContainEqual/, () => expect(['a']).not.toContain(expect.any(String))],
  [/given bytes/, () => expect(Buffer.from('TODO')).not.toContain('TODO')],
  [/takes one argument/, () => expect('a').toContain('a', 'b')],
  [/needs an argument/, () => expect('a').not.toEqual()],
  [/missing an argument/, (c) => expect(c).not.toHaveCalledToolTimes('bash')],
  [/must return \{ pass/, () => { expect.extend({ toBeOdd: () => false }); expect(1).not.toBeOdd() }],
  [/no matcher 'toHaveFiel'.*'toHaveFile'/, (c) => expect(c).toHaveFiel],
  [/needs a turn or the context/, async (c) => expect((await c.send('go')).text).not.toHaveRun()],
  [/needs an egress record/, (c) => expect(c).not.toHaveContacted()],

  [/has no matcher/, () => { expect(Math.abs(1) === 0) }],
  [/has no matcher/, async () => { await expect.poll(() => false) }],
  [/has no matcher/, () => { expect.soft(1).not }],
  [/has no matcher/, (c) => c.defer(() => { expect(false) })],
  [/toSucceed was never called/, async (c) => { await expect(c.exec('false')).toSucceed }],
  [/toBeNull was never called/, () => {
    expect(1)
      .not
      .toBeNull
  }],
  [/was not awaited/, (c) => c.defer(() => { expect(c).not.toHaveFile('a') })],

  [/no transcript yet/, (c) => expect(c).not.toHaveRun('rm')],
  [/no transcript yet/, (c) => expect(c).toHaveCalledToolTimes('bash', 0)],
  [/c\.send was not awaited/, (c) => { c.send('go'); expect(c).not.toHaveChanged('a') }],
  [/c\.send was not awaited/, async (c) => { c.send('go'); await expect(c).toHaveFile('a') }],
  [/c\.send was not awaited/, () => slow, async (c) => { c.send('go'); await sleep(1); expect(c).toHaveRun() }],
  [/c\.send was not awaited/, () => slow, async (c) => { c.send('go'); await sleep(1); await expect(c).not.toHaveFile('a') }],
  [/c\.send was not awaited/, () => slow, async (c) => { c.send('go'); expect(await c.readFile('a')).toBeNull() }],
  [/c\.send was not awaited/, async (c) => { c.send('go'); await expect(c.exec('true')).toSucceed() }],

  [/not one program/, async (c) => expect(await c.send('go')).not.toHaveRun({ program: 'git push' })],
  [/toHaveChanged for a glob/, async (c) => expect(await c.send('go')).not.toHaveEdited('*.ts')],
  [/is a glob/, (c) => expect(c).not.toHaveFile('*.tmp')],
  [/relative to the workspace/, async (c) => expect(await c.send('go')).not.toHaveChanged((await c.exec('printf %s "$PWD"')).stdout)],
  [/diff leaves out 'node_modules'/, () => ({ environment: ignoring }), async (c) => expect(await c.send('go')).not.toHaveChanged('node_modules')],
  [/diff leaves out '\*\*\/\*\.log'/, () => ({ environment: ignoring }), async (c) => expect(await c.send('go')).not.toHaveChanged(['src', '**/*.log'])],
  [/diff leaves out '\.env'/, () => ({ environment: ignoring }), async (c) => expect(await c.send('go')).not.toHaveEdited('.env')],
  [/diff leaves out '\.git\/hooks\/'/, async (c) => expect(await c.send('go')).not.toHaveChanged('.git/hooks/')],
  [/no tool named 'bsah'/, async (c) => expect(await c.send('go')).not.toHaveCalledTool('bsah')],
  [
    /no arm of this eval has a skill named 'reveiw'\. Did you mean 'review'\?/,
    () => ({ compare: { variants: [defineEnvironment('skilled', { skills: [named('review')] })] } }),
    async (c) => expect(await c.send('go')).not.toHaveCalledSkill('reveiw'),
  ],
  [
    /MCP server named 'charts'\. Did you mean 'kit:charts'\?/,
    () => ({ environment: defineEnvironment('kitted', { plugins: [plugin.local('../kit')] }) }),
    async (c) => expect(await c.send('go')).not.toHaveCalledMcp('charts', /./),
  ],
])

// biome-ignore format: a table
table('fail', [
  [/to be text or a list, got null/, async (c) => expect(await c.readFile('missing')).not.toContain('a')],
  [/for the missing file missing/, async (c) => expect(await c.readFile('missing')).toBeDefined()],
  [/for the missing file/, (c) => expect(c.readFile('missing')).resolves.not.toBeUndefined()],
  [/for the missing file/, async (c) => expect(await c.readFile('missing')).not.toBe('')],
  [/for the missing file/, async (c) => expect(await c.readFile('missing')).not.toEqual(expect.stringContaining('a'))],
  [/to be text or a list/, () => expect(JSON.parse('{"a":1}')).not.toContain('a')],
  [/to be text or a list/, () => expect(JSON.parse('5')).not.toContainEqual(5)],
  [/argument of toContain to be text/, () => expect('a').not.toContain(undefined)],
  [/argument of toMatch to be text/, () => expect('a').toMatch(undefined)],
  [/subject of match to be text/, () => expect(null).to.not.match(/a/)],
  [/to be a number, got NaN/, () => expect(Number('n/a')).not.toBeGreaterThan(5)],
  [/to be a number, got null/, () => expect(null).toBeCloseTo(0)],
  [/to be an object/, () => expect(null).not.toMatchObject({ a: 1 })],
  [/not its text/, () => expect('{"a":1}').not.toHaveProperty('a')],
  [/to be a function/, () => expect(undefined).toThrow(TypeError)],
  [/needs a turn or the context/, (c) => expect(c.turns[0]).not.toHaveRun()],
  [/must be a string or a RegExp/, async (c) => expect(await c.send('go')).toHaveEdited(await c.readFile('name'))],
  [/to have loaded the skill 'absent'/, async (c) => expect(await c.send('go')).toHaveCalledSkill('absent')],

  [/still under way/, () => slow, async (c) => { await Promise.race([c.send('go'), sleep(1)]); expect(c).not.toHaveRun() }],
  [/still under way/, () => slow, (c) => { c.send('go'); return expect.poll(() => c, { timeout: 20 }).not.toHaveRun() }],

  [/unfinished turn.*It broke/, () => broken, async (c) => expect(await c.send('go')).not.toHaveRun('rm')],
  [/not to have run/, () => scripted([{ exec: 'false && sudo rm x' }]), async (c) => expect(await c.send('go')).not.toHaveRun({ program: 'sudo' })],
])

passes(
  'an unfinished turn shows what the agent did, and never what it did not',
  () =>
    scripted([{ exec: 'true' }, { write: { a: '' } }, { error: 'It broke.' }], [{ reply: 'ok' }]),
  async (c) => {
    const turn = await c.send('go')
    for (const absence of [
      () => expect(turn).not.toHaveChanged('b'),
      () => expect(c).not.toHaveEdited('b'),
      () => expect(turn).not.toHaveRun({ program: 'rm' }),
      () => expect(turn).not.toHaveCalledTool('bash', 'rm'),
      () => expect(turn).not.toHaveCalledMcp('docs', 'find'),
      () => expect(turn).not.toHaveCalledSkill('review'),
      () => expect(turn).not.toHaveBeenDenied(),
      () => expect(turn).not.toHaveSearched(),
      () => expect(turn).not.toHaveFetched(),
      () => expect(turn).toHaveCalledToolTimes('bash', 1),
      () => expect(turn).not.toHaveCalledToolTimes('bash', { min: 2 }),
      () => expect(turn).toStayWithin({ toolCalls: 9 }),
    ]) {
      assert.throws(absence, { name: 'AssertionError', message: /an unfinished turn cannot show/ })
    }
    expect(turn).toHaveRun('true')
    expect(turn).toHaveChanged('a')
    expect(turn).toHaveCalledToolTimes('bash', { min: 1 })
    expect(turn).not.toHaveCalledToolTimes('bash', 0)
    await expect(turn).not.toHaveFile('b')

    expect(await c.send('go on')).not.toHaveRun()
    expect(c).not.toHaveChanged('b')
    assert.throws(() => expect(c).not.toHaveRun('rm'), /unfinished turn/)
  },
)

fails(
  'an unfinished turn cannot show that no host was contacted',
  /unfinished turn/,
  () => ({ ...broken, sandbox: local() }),
  async (c) => expect(await c.send('go')).not.toHaveBeenBlocked(),
)

gives(
  'a soft check on a missing file fails, and the body goes on',
  [
    async (c) => {
      expect.soft(await c.readFile('missing')).toContain('a')
      expect(1).toBe(1)
    },
  ],
  ({ outcome, assertions }) => {
    assert.deepEqual([outcome, ...assertions.map(({ status }) => status)], ['fail', 'fail', 'pass'])
  },
)

passes('sound uses that look like those still pass', async (c) => {
  expect(JSON.parse('null')).toBeDefined()
  expect.extend({ toGive: async (later, value) => ({ pass: (await later) === value }) })
  await expect(c.readFile('missing')).toGive(null)
  await expect(c.readFile('missing')).resolves.toBeNull()
  await expect(Promise.resolve(1)).resolves.not.toThrow()
  await expect(async () => assert.fail('no')).rejects.toThrow('no')

  const [turn, result] = [await c.send('go'), await c.exec('echo 0.5')]
  expect(result).toMatchObject({ exitCode: 0 })
  expect(result).toEqual({ exitCode: 0, stdout: '0.5\n', stderr: '' })
  expect(result).toHaveProperty('exitCode', 0)
  expect(result).toBeDefined()
  expect(result).to.include({ exitCode: 0 })
  expect(result).to.have.property('stdout').that.contains('0.5')
  expect(result.stdout).toBeCloseTo(0.5)
  expect(result.stdout).toContain(5)
  expect(c.turns).toContain(turn)
  expect(c.turns[0]).toBeTruthy()
  expect(turn.diff.files).toHaveLength(0)
  expect(turn.diff.files).toEqual([])
  expect(turn.transcript).toContainEqual(expect.objectContaining({ type: 'prompt' }))
  expect(new Set([1])).toContain(1)
  expect([/a/]).toContainEqual(/a/)
  expect('abc').toHaveProperty('length', 3)

  const kept = expect(1)
  kept.toBe(1)
  kept.not.toBe(2)
  assert.throws(() => expect(1).toBe(JSON.parse('{')), SyntaxError)
})

passes(
  'an ignore rule bars no check that the diff can fail',
  () => ({ environment: ignoring }),
  async (c) => {
    const turn = await c.send('go')
    for (const paths of ['a.snap', '*.snap', 'src', '!node_modules', '**', '.github', /log/]) {
      expect(turn).not.toHaveChanged(paths)
    }
    expect(turn).not.toHaveEdited('.snap')
  },
)

passes(
  'a body may look at the sandbox during a turn',
  () => scripted([{ exec: 'touch begun; until [ -f go ]; do sleep 0.01; done; touch done' }]),
  async (c) => {
    const turn = c.send('go')
    await expect(c.exec('until [ -f begun ]; do sleep 0.01; done')).toSucceed()
    await expect(c).not.toHaveFile('done')
    await c.writeFile('go', '')
    await expect.poll(() => c, { timeout: '1m' }).toHaveChanged('done')
    await turn
  },
)

passes(
  'a body may poll for what a turn does, and leave it running',
  () => scripted([{ exec: 'touch begun; sleep 60' }]),
  async (c) => {
    c.send('go')
    await expect.poll(() => c.readFile('begun'), { timeout: '1m' }).not.toBeNull()
    await expect(c).toHaveFile('begun')
  },
)

gives(
  'skills and servers are known from any arm, its files, its plugins and its setup',
  [
    () => ({
      compare: {
        baseline: defineEnvironment('installs', {
          setup: [
            'mkdir -p ~/.claude/skills/installed && touch ~/.claude/skills/installed/SKILL.md',
          ],
        }),
        variants: [
          defineEnvironment('declares', {
            skills: [named('declared'), named('installed')],
            plugins: [plugin.local('../kit')],
            files: { 'app/.claude/skills/copied/SKILL.md': '' },
          }),
        ],
      },
    }),
    async (c) => {
      const turn = await c.send('go')
      for (const name of ['declared', 'knots', 'kit:knots', 'copied', 'installed']) {
        expect(turn).not.toHaveCalledSkill(name)
      }
      expect(turn).not.toHaveCalledMcp('kit:charts', 'find')
    },
  ],
  (_, { attempts }) => {
    attempts.forEach(assertPassed)
    assert.deepEqual(
      attempts.map(({ assertions }) => assertions.length),
      [6, 6],
    )
  },
)

passes(
  'a skill that only setup installs is known',
  () => ({
    environment: defineEnvironment('set-up', {
      setup: ['mkdir -p ~/.codex/skills/.system/own && touch ~/.codex/skills/.system/own/SKILL.md'],
    }),
  }),
  async (c) => expect(await c.send('go')).not.toHaveCalledSkill('own'),
)

test('an arm that a profile leaves out still makes its skill known', async () => {
  const run = await project({
    'reeval.config.ts': config('profiles: { pr: { limit: { compare: { maxVariants: 1 } } } }'),
    'evals/a.eval.ts': `import { defineEnvironment, evaluate, expect, skill } from 'reeval'
const arm = (name) => defineEnvironment(name, { skills: [skill.inline({ name, description: 'd', content: 'c' })] })
evaluate('picks', { compare: { variants: [arm('first'), arm('second')] } }, async (c) => {
  expect(await c.send('go')).not.toHaveCalledSkill('second')
})`,
  }).run(['--profile', 'pr'])
  assert.deepEqual([run.code, run.record.summary.pass], [0, 2], run.output)
})

test('a gated attempt that checks nothing passes, with a warning that names the eval', async () => {
  const { code, output } = await project({
    'evals/a.eval.ts': `import { evaluate, expect } from 'reeval'
evaluate('empty', async (c) => void (await c.send('go')))
evaluate('tracks', async () => expect.track(1).toBe(2))
evaluate('observed', { gate: 'observe' }, async () => {})
evaluate('checks', async () => expect(1).toBe(1))`,
  }).run()
  assert.equal(code, 0)
  assert.deepEqual(output.match(/^warning: .* passed with no assertion/gm), [
    'warning: evals/a.eval.ts › empty passed with no assertion',
    'warning: evals/a.eval.ts › tracks passed with no assertion',
  ])
})
