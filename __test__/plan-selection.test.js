// Which evals and cells run: discovery, modifiers, cases, filters and flags.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import path from 'node:path'
import { before, describe, test } from 'node:test'
import { assertHas, assertLine, evalsWith, planned, preamble, refused } from './support/plans.js'
import { config, project } from './support/project.js'

const TWO_FAKES = "harness: [fakeHarness({ id: 'a' }), fakeHarness({ id: 'b' })]"

test('include finds files from a config above the current folder', async () => {
  const app = project({
    'reeval.config.ts': config(
      "include: ['./qa/**/*.check.{ts,js}', '!**/draft/**', '!qa/wip', 'one.{,m}ts']",
    ),
    'qa/b.check.js': evalsWith({ b: '' }),
    'qa/deep/a.check.ts': evalsWith({ a: '' }),
    'one.ts': evalsWith({ one: '' }),
    'qa/draft/x.check.ts': 'throw 1',
    'qa/wip/x.check.ts': 'throw 1',
    'qa/node_modules/x.check.ts': 'throw 1',
    'qa/.history/x.check.ts': 'throw 1',
    'evals/x.eval.ts': 'throw 1',
  })
  const plan = await planned(app, [], { cwd: path.join(app.dir, 'qa/deep') })
  assert.deepEqual(
    plan.evals.map((entry) => entry.file),
    ['one.ts', 'qa/b.check.js', 'qa/deep/a.check.ts'],
  )
})

describe('declarations', () => {
  let plan
  before(async () => {
    const app = project({
      'evals/a.eval.ts': `${preamble}
        evaluate.skip('skipped', body)
        evaluate.todo('later')
        group.todo('later group')
        group.skip('off', () => group('deep', () => evaluate('in a skipped group', body)))
        evaluate.each([{ n: 1 }, { n: 2 }])('each $n', body)
        evaluate.each(['x', 'y'], { pool: false })('apart %s', body)
        evaluate('keys', { cases: ['text', 7, { id: 'by id', name: 'no' }, { name: 'by name' }] }, body)
        evaluate('own key', { cases: [{ n: 1 }], caseKey: (item) => 'n' + item.n }, body)
        evaluate('paired', {
          ${TWO_FAKES},
          environments: [env('js', { traits: { lang: ['js', 'ts'] } }), env('bare', {})],
          cases: ['ts', 'go'],
          where: (pair) => pair.harness.id === 'a' && pair.environment.traits.lang?.includes(pair.case),
        }, body)`,
      'evals/b.eval.ts': `${preamble}
        evaluate('beside only', body)
        evaluate.only('only', body)
        group.only('chosen', () => evaluate('in only', body))`,
    })
    plan = await planned(app)
  })

  test('skip and todo leave an entry with no cells', () => {
    for (const name of ['skipped', 'in a skipped group']) {
      assertHas(plan.evaluation(name), { cells: [], todo: false, notes: ['skipped: .skip'] })
    }
    for (const name of ['later', 'later group']) {
      assertHas(plan.evaluation(name), { cells: [], todo: true, skipped: 'todo' })
    }
  })

  test('only narrows its own file and no other', () => {
    const runs = (name) => plan.evaluation(name).cells.length > 0
    assert.deepEqual(['beside only', 'only', 'in only', 'each 1'].map(runs), [
      false,
      true,
      true,
      true,
    ])
  })

  test('each pools its cases unless told not to', () => {
    assert.deepEqual(plan.evaluation('each 2').family, {
      id: 'evals/a.eval.ts › each $n',
      name: 'each $n',
      case: 1,
      cases: 2,
    })
    assert.equal(plan.evaluation('apart x').family, null)
  })

  test('a case is keyed by its value, its id, its name or caseKey', () => {
    const names = ['keys [text]', 'keys [7]', 'keys [by id]', 'keys [by name]', 'own key [n1]']
    assert.deepEqual(
      names.map((name) => plan.evaluation(name).case),
      [0, 1, 2, 3, 0],
    )
    assertHas(plan.evaluation('keys [7]').family, { name: 'keys', cases: 4 })
  })

  test('where pairs cases with cells', () => {
    assert.deepEqual(plan.keys('paired [ts]'), ['a/js/fake'])
    assert.equal(plan.evaluation('paired [go]').skipped, '`where` left no cell')
  })
})

describe('filters', { concurrency: 2 }, () => {
  const app = project({
    'reeval.config.ts': config(`${TWO_FAKES}, profiles: { quick: { tags: ['!slow'] } }`),
    'evals/cart.eval.ts': evalsWith({
      'adds Item': "tags: ['ui', 'slow']",
      pays: "tags: ['ui'], environments: [env('eu', { traits: { zone: 'eu' } }), env('us', {})]",
    }),
    'evals/stock.eval.ts': evalsWith({ 'counts Item': '' }),
    'evals/unloadable.eval.ts': 'throw new Error("only loaded when it is chosen")',
  })
  const both = ['cart', './evals/stock.eval.ts']
  const rows = [
    ['paths are alternatives', both, ['adds Item', 'pays', 'counts Item']],
    ['a path and a name must both hold', ['cart', 'Item'], ['adds Item']],
    ['names are alternatives', [...both, 'pays', 'counts'], ['pays', 'counts Item']],
    ['tags must all hold', [...both, '--tag', 'ui', '--tag', '!slow'], ['pays']],
    ["a profile's tags are added", [...both, '--profile', 'quick', '--tag', 'ui'], ['pays']],
  ]
  for (const [title, args, names] of rows) {
    test(title, async () => assert.deepEqual((await planned(app, args)).names, names))
  }

  test('a cell key and a trait pick cells', async () => {
    const plan = await planned(app, ['cart', 'b/', '--trait', 'zone=eu'])
    assert.deepEqual([plan.names, plan.keys('pays')], [['pays'], ['b/eu/fake']])
  })

  test('a part that matches nothing is refused', async () => {
    const output = await refused(app, ['--dry-run', 'cart', 'pays', 'item'])
    assertLine(output, 'reeval: no eval matched "item"', 'letter case')
  })

  test('an unknown tag gets the nearest', async () => {
    const output = await refused(app, ['--dry-run', 'cart', '--tag', 'slwo'])
    assertLine(output, 'reeval: no eval matched tag slwo. Did you mean "slow"?')
  })
})

test('a question takes what it lacks from the compare, the eval and the config', async () => {
  const app = project({
    'reeval.config.ts': config(`${TWO_FAKES}, analysis: { model: 'openai/analyst' }`),
    'evals/a.eval.ts': evalsWith(
      {
        named: "compare: { variants: [x], questions: ['Tidier?'] }",
        asked: `question: { model: 'google/asker', state: { output: true } },
          compare: { variants: [x], across: 'environment', questions: [
            'Shared?', { question: 'Own?', model: 'openai/own', across: 'harness', state: { diff: false }, artifacts: ['home'] },
          ] },
          questions: [{ question: 'Flat?', transcript: 'tools', choices: ['yes', 'no'] }]`,
      },
      "const x = env('x', {})",
    ),
  })
  const plan = await planned(app)
  const [fromConfig] = plan.evaluation('named').questions
  assertHas(fromConfig, { model: 'openai/analyst', across: ['environment', 'harness'] })
  assertHas(fromConfig.state, { task: true, diff: true, output: false, turns: 'all' })
  const [shared, own, flat] = plan.evaluation('asked').questions
  assertHas(shared, { model: 'google/asker', across: ['environment'] })
  assertHas(own, { model: 'openai/own', across: ['harness'], artifacts: ['home'] })
  assertHas(own.state, { task: true, output: true, diff: false })
  assertHas(flat, { across: [], choices: ['yes', 'no'] })
  assertHas(flat.state, { task: false, output: false, diff: false, transcript: 'tools' })
  assert.deepEqual(plan.hints, ['`analysis` answers questions only: no insights are written'])
})

test('--profile, --runs and --concurrency reach the plan', async () => {
  const app = project({
    'reeval.config.ts': config('profiles: { quick: {} }'),
    'evals/a.eval.ts': evalsWith({ a: '' }),
  })
  const plan = await planned(app, ['--profile', 'quick', '--runs', '2', '--concurrency', '7'])
  assert.deepEqual([plan.profile.name, plan.cell('a').runs, plan.concurrency], ['quick', 2, 7])
})

test("--force runs a plan that is over its budget, and 'observe' lets no minLift fail it", async () => {
  const app = project({
    'reeval.config.ts': config("budget: { attempts: 1 }, gate: 'observe'"),
    'evals/a.eval.ts': evalsWith({ a: "compare: { variants: [env('x', {})], minLift: 0.5 }" }),
  })
  const { code, record } = await app.run(['--force'])
  assert.deepEqual([code, record.summary.pass], [0, 2])
})

test('a broken link to an eval and a folder that cannot be read are refused', async () => {
  const app = project({ 'evals/a.eval.ts': evalsWith({ a: '' }) })
  fs.symlinkSync('gone', path.join(app.dir, 'evals/b.eval.ts'))
  fs.mkdirSync(path.join(app.dir, 'evals/locked'), { mode: 0 })
  // Root reads any folder, unless it gives that up.
  const asUser = ['setpriv', '--bounding-set=-dac_override,-dac_read_search']
  const output = await refused(app, ['--dry-run'], { prefix: process.getuid() === 0 ? asUser : [] })
  fs.chmodSync(path.join(app.dir, 'evals/locked'), 0o755)
  assertLine(output, "reeval: evals/b.eval.ts: can't read what this link leads to")
  assertLine(output, "reeval: evals/locked: can't read it (permission denied)")
})
