// Runs over time: `record`, `history`, `compare`, `clean` and baselines.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import path from 'node:path'
import { before, describe, test } from 'node:test'
import { gitIn, steered } from './support/results.js'

const json = async (p, args) => JSON.parse((await p.reeval([...args, '--json'])).stdout)
const statuses = ({ rows }) => rows.map((row) => `${row.eval.split(' › ')[1]} ${row.status}`)

describe('a project with a recorded run, and a changed skill', () => {
  const skill = (text) => ({ 'skills/tidy/SKILL.md': `---\ndescription: Tidies.\n---\n${text}` })
  const other = (text) => ({
    'evals/b.eval.ts': `import { evaluate } from 'reeval'\nevaluate('edited', () => {${text}})`,
  })
  const environment = `defineEnvironment('e', ({ skill }) => ({ skills: [skill.local('skills')] }))`
  const p = steered(['falls', 'rises', 'holds', 'breaks'], `environment: ${environment}`, {
    ...skill('One.'),
    ...other(''),
  })
  let base
  let head
  before(async () => {
    const git = gitIn(p.dir)
    base = (await p.run(['--record'], { env: { rises: 'f' } })).record
    // Newer, but on a branch that HEAD does not hold.
    git('switch', '--create', 'side')
    git('commit', '--allow-empty', '--message', 'Aside')
    await p.reeval(['run', '--record', 'falls'], { env: { falls: 'f' } })
    git('switch', 'main')
    p.write({ ...skill('Two.'), ...other(' ') })
    git('commit', '--all', '--message', 'Change the skill')
    head = await p.run(['--fail-on', 'regressed'], { env: { falls: 'f', breaks: 'i' } })
  })

  test('--fail-on regressed compares with the ancestor, and says what changed', () => {
    assert.equal(head.code, 1)
    assert.equal(head.record.baseline.base, base.runId)
    assert.deepEqual(head.record.baseline.changes, ['skills/tidy', 'eval source'])
    assert.match(
      head.stdout,
      /^same +evals\/b.eval.ts › edited\n.* · edited · changed: eval source/m,
    )
    assert.match(
      head.stdout,
      /^regressed +evals\/a.eval.ts › falls\n +1 of 1 → 0 of 1 · −100 points \(−100…12\) · p = 1.000 · 5 runs a side would make it sure · changed: skills\/tidy$/m,
    )
    assert.match(head.stdout, /^1 regression · 1 fail · /m)
  })

  test('compare says the same, and exits 1 only if asked', async () => {
    const [compared, gated, markdown] = await Promise.all([
      json(p, ['compare']),
      p.reeval(['compare', '--fail-on-regression']),
      p.reeval(['compare', base.runId, 'latest', '--md', '-v']),
    ])
    assert.deepEqual(compared, head.record.baseline)
    assert.deepEqual(statuses(compared), [
      'falls regressed',
      'rises fixed',
      'holds same',
      'breaks infra error',
      'edited same',
    ])
    assert.deepEqual([gated.code, markdown.code], [1, 0])
    assert.doesNotMatch(gated.stdout, /holds/)
    assert.match(markdown.stdout, /^\| same \| evals\/a.eval.ts › holds \| 1 of 1 → 1 of 1 /m)
  })

  test('history has a strip for each eval, over recorded runs unless --all', async () => {
    const [all, recorded, last] = await Promise.all([
      p.reeval(['history', '--all']),
      json(p, ['history', 'rises']),
      p.reeval(['history', '--all', '--limit', '1', 'falls']),
    ])
    assert.match(all.stdout, /^ ✓ ✗¦✗ {2}evals\/a.eval.ts › falls$/m)
    assert.match(all.stdout, /^ ✓ · ! {2}evals\/a.eval.ts › breaks$/m)
    assert.deepEqual(
      recorded.evals.map(({ results }) => results.map((result) => result?.outcome)),
      [['fail', undefined]],
    )
    assert.match(last.stdout, /^ ✗ {2}evals/m)
  })

  test('a failure that the baseline had too is no regression, and an outage could hide one', async () => {
    const run = (...args) => p.reeval(['run', ...args], { env: { rises: 'f', breaks: 'i' } })
    const file = `evals/.history/${base.runId}.json`
    const runs = await Promise.all([
      p.reeval(['run', '--fail-on', 'regressed', '--baseline', file], { env: { rises: 'f' } }),
      run('--fail-on', 'regressed'),
      run('--fail-on', 'unscored'),
      run('--fail-on', 'never'),
    ])
    assert.deepEqual(
      runs.map(({ code }) => code),
      [0, 3, 1, 0],
    )
    assert.match(runs[1].stdout, /^undecided +unscored attempts leave it open/m)
  })

  test('a local run neither gets a baseline nor becomes one', async () => {
    const env = { rises: 'f' }
    const local = await p.run(['rises', '--local', '--record', '--fail-on', 'regressed'], { env })
    assert.equal(local.code, 1)
    assert.match(
      local.stdout,
      /nothing to compare: a local run has no baseline, so it fails on fail/,
    )
    const [chosen, compared, next] = await Promise.all([
      p.reeval(['run', '--baseline', local.record.runId]),
      p.reeval(['compare', base.runId, local.record.runId]),
      json(p, ['run', 'rises', '--fail-on', 'regressed']),
    ])
    assert.deepEqual([chosen.code, compared.code], [2, 2])
    assert.match(chosen.stderr, /--baseline: \S+ is a local run/)
    assert.equal(next.baseline.base, base.runId)
  })
})

test('with no recorded run, compare takes the run before', async () => {
  const p = steered(['old', 'kept'])
  await p.reeval(['run'])
  assert.match((await p.reeval(['compare'])).stderr, /there is nothing to compare/)
  p.write({
    'evals/b.eval.ts': `import { evaluate, expect } from 'reeval'
evaluate('added', () => { expect(1).toBe(2) })`,
  })
  await p.reeval(['run', 'kept', 'added'])
  assert.deepEqual(statuses(await json(p, ['compare'])), ['kept same', 'added new', 'old removed'])
  assert.equal((await p.reeval(['compare', '--fail-on-regression'])).code, 1)
})

test('neither an edit, a second try nor a new eval gets a failure past --fail-on regressed', async () => {
  const p = steered(['one'])
  const git = gitIn(p.dir)
  const commit = () => {
    git('add', 'evals')
    git('commit', '--allow-empty', '--message', 'Next')
  }
  const job = (env, ...args) => p.reeval(['run', ...args], { env: { CI: '1', ...env } })
  const gated = async (env) => (await job(env, '--fail-on', 'regressed')).code
  await job({})

  commit()
  await job({ one: 'f' })
  p.write({ 'report.xml': '' })
  assert.equal(await gated({ one: 'f' }), 1, 'against a plain run of the same commit')
  await job({})

  fs.appendFileSync(path.join(p.dir, 'evals/a.eval.ts'), '\n// A comment.')
  commit()
  assert.equal(await gated({ one: 'f' }), 1, 'with the eval edited')
  const target = { GITHUB_ACTIONS: 'true', GITHUB_REF: 'refs/heads/main', GITHUB_BASE_REF: 'main' }
  await job({ one: 'f', ...target })
  commit()
  assert.equal(await gated({ one: 'f' }), 1, "after a regression and a pull request's run")

  p.write({
    'evals/b.eval.ts': `import { evaluate, expect } from 'reeval'
evaluate('added', () => { expect(1).toBe(2) })`,
  })
  commit()
  assert.equal(await gated({}), 1, 'with a new eval that fails')
  commit()
  assert.equal(await gated({}), 0, 'once that failure is known')
})

test('a fall under the default gate is no baseline, unless it is made with --record', async () => {
  const p = steered(['one'])
  const git = gitIn(p.dir)
  async function job(one, ...args) {
    git('commit', '--allow-empty', '--message', 'Next')
    return (await p.reeval(['run', ...args], { env: { CI: '1', one } })).code
  }
  const gated = () => job('f', '--fail-on', 'regressed')
  assert.deepEqual([await job('p'), await job('f'), await gated()], [0, 1, 1])
  assert.deepEqual([await job('f', '--fail-on', 'never'), await gated()], [0, 1])
  assert.deepEqual([await job('f', '--record'), await gated()], [1, 0])
})

test('with no git, a CI job that is tried again does not pass against its own failure', async () => {
  const p = steered(['one'])
  const job = async (one, ...args) =>
    (await p.reeval(['run', ...args], { env: { CI: '1', one } })).code
  const gated = (one) => job(one, '--fail-on', 'regressed')
  // First with no baseline, then with one that passed.
  assert.deepEqual([await gated('f'), await gated('f'), await gated('p')], [1, 1, 0])
  assert.deepEqual([await gated('f'), await gated('f')], [1, 1])
  await job('f', '--record')
  assert.equal(await gated('f'), 0)
})

test('a run that is taken up again keeps its --baseline, --record and --no-insights', async () => {
  const p = steered(['one', 'two'])
  const base = (await p.run([], { env: { one: 'f' } })).record.runId
  for (const baseline of ['latest', `.reeval/runs/${base}.json`]) {
    const env = { one: 'f', two: 'i' }
    const flags = ['--fail-on', 'regressed', '--baseline', baseline, '--record', '--no-insights']
    await p.reeval(['run', ...flags], { env })
    const { code, record } = await p.run(['--retry-errors'], { cwd: path.join(p.dir, 'evals') })
    assert.deepEqual([code, record.baseline.base, record.request.noInsights], [0, base, true])
    assert.deepEqual(await p.record(`evals/.history/${record.runId}.json`), record)
  }
})

test('part of a run cannot pass a comparison', async () => {
  const p = steered(['one', 'two'])
  const { record } = await p.run()
  p.write({ 'cut.json': JSON.stringify({ ...record, status: 'interrupted', evals: [] }) })
  await p.reeval(['run', '--shard', '1/2'])
  for (const [args, message] of [
    [['compare', record.runId, 'cut.json', '--fail-on-regression'], /part of a run.*--resume/],
    [['compare', '--fail-on-regression'], /part of a run.*reeval merge/],
    [['run', '--shard', '1/2', '--fail-on', 'regressed'], /a shard is not compared/],
    [['run', '--shard', '1/2', '--baseline', record.runId], /a shard is not compared/],
  ]) {
    const { code, stderr } = await p.reeval(args)
    assert.equal(code, 2)
    assert.match(stderr, message)
  }
})

test('every report says so when only --fail-on fails the run', async () => {
  const p = steered(['one'], 'runs: 3, gate: { passRate: 0.5 }')
  for (const [failOn, one, why] of [
    ['strict', 'ppf', '--fail-on strict: 1 attempt did not pass'],
    ['unscored', 'iii', '--fail-on unscored: 1 cell had no scored attempt'],
  ]) {
    const env = { one, GITHUB_ACTIONS: 'true', NO_COLOR: '1' }
    const { code, stdout } = await p.reeval(['run', '--fail-on', failOn, '--junit', 'j.xml'], {
      env,
    })
    assert.equal(code, 1)
    assert.match(stdout, new RegExp(`^::error title=failed gate::${why}$`, 'm'))
    assert.match(stdout, new RegExp(`^fail +${why}$[^]*^1 failed gate · `, 'm'))
    assert.match(
      fs.readFileSync(path.join(p.dir, 'j.xml'), 'utf8'),
      new RegExp(`<failure message="${why}"`),
    )
  }
})

describe('record and clean', () => {
  const p = steered(['one'])
  const history = path.join(p.dir, 'evals/.history')
  const copies = () => (fs.existsSync(history) ? fs.readdirSync(history, { recursive: true }) : [])
  let record
  before(async () => {
    record = (await p.run()).record
  })

  test('a run that holds a secret is not copied', async () => {
    const token = 'canary-0a1b2c3d4e5f6a7b'
    const transcript = record.evals[0].attempts[0].files.transcript.path
    fs.appendFileSync(path.join(p.dir, '.reeval/runs', record.runId, transcript), token)
    const refused = await p.reeval(['record'], { env: { LATE_TOKEN: token } })
    assert.equal(refused.code, 2)
    assert.match(refused.stderr, /transcript\.jsonl holds what looks like a secret/)
    assert.deepEqual(copies(), [])
    const forced = await p.reeval(['record', '--skip-secret-scan'], { env: { LATE_TOKEN: token } })
    assert.equal(forced.code, 0)
  })

  test('copying again changes nothing, but for the files that are asked for', async () => {
    const before = copies()
    await p.reeval(['record', record.runId])
    await p.reeval(['record', `evals/.history/${record.runId}.json`])
    assert.deepEqual(copies(), before)
    // Handed over without its folder, it must not cost the copy its files.
    p.write({ 'alone.json': JSON.stringify(record) })
    await p.reeval(['record', 'alone.json', '--skip-secret-scan'])
    assert.deepEqual(copies(), before)
    await p.reeval(['record', `evals/.history/${record.runId}.json`, '--artifacts', 'none'])
    assert.ok(!copies().some((file) => file.endsWith('transcript.jsonl')))
  })

  test('an incomplete run needs a flag, and a record cannot reach outside its folder', async () => {
    const escaping = { ...record, runId: '../escaped' }
    p.write({
      'cut.json': JSON.stringify({ ...record, runId: 'cut', status: 'interrupted' }),
      'escaping.json': JSON.stringify(escaping),
    })
    assert.match((await p.reeval(['record', 'cut.json'])).stderr, /run cut is not complete/)
    assert.equal((await p.reeval(['record', 'cut.json', '--allow-incomplete'])).code, 0)
    assert.match((await p.reeval(['record', 'escaping.json'])).stderr, /which is not its own/)
    assert.ok(!fs.existsSync(path.join(p.dir, 'evals/escaped.json')))
  })

  test('clean deletes debug files and no record', async () => {
    const debug = () => fs.readdirSync(path.join(p.dir, '.reeval/debug'))
    await p.reeval(['clean', '--keep', '1'])
    assert.deepEqual(debug(), [record.runId])
    assert.equal((await p.reeval(['clean'])).stdout, 'deleted the debug files of 1 run\n')
    assert.deepEqual(debug(), [])
    assert.equal((await p.record(record.runId)).status, 'complete')
  })
})
