// The record on disk: what it holds, what survives a kill, and what is copied and kept.
import assert from 'node:assert/strict'
import { execFileSync, spawnSync } from 'node:child_process'
import { createHash } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import { before, describe, test } from 'node:test'
import { checkout, config, project, until } from './support/project.js'

const IMPORTS = `import { evaluate, expect } from 'reeval'
`
const EVALS = `${IMPORTS}
for (const [name, code] of [['passes', 0], ['fails', 1]]) {
  evaluate(name, async (c) => {
    await c.send('Go.')
    await expect(c.exec('echo out; exit ' + code)).toSucceed()
  })
}`

const sha256 = (data) => createHash('sha256').update(data).digest('hex')
const names = (dir) => (fs.existsSync(dir) ? fs.readdirSync(dir).sort() : [])
const withConfig = (options) =>
  project({ 'reeval.config.ts': config(options), 'evals/a.eval.ts': EVALS })

describe('a run in a git repository', () => {
  const p = withConfig(`harness: fakeHarness({ files: { 'big.txt': 'x\\n'.repeat(99_000) } })`)
  const git = (...args) =>
    execFileSync('git', args, { cwd: p.dir, stdio: 'pipe' }).toString().trim()
  let record
  let dir
  before(async () => {
    p.write({ '.gitignore': 'node_modules\n', 'package-lock.json': '{}', 'notes.txt': 'old\n' })
    git('init', '--initial-branch=trunk')
    git('config', 'user.name', 'Test User')
    git('config', 'user.email', 'test@localhost')
    git('remote', 'add', 'origin', 'https://me:hunter2@git.test/app.git')
    git('add', '.')
    git('commit', '--message', 'Start')
    p.write({ 'notes.txt': 'new\n' })
    record = (await p.run()).record
    dir = path.join(p.dir, '.reeval/runs', record.runId)
  })

  test('names its commit, author and inputs', () => {
    const sha = git('rev-parse', 'HEAD')
    assert.match(record.runId, new RegExp(`^\\d{8}T\\d{6}Z_${sha.slice(0, 7)}_test-user_\\w{4}$`))
    const { kind, schemaVersion, status, local } = record
    assert.deepEqual([kind, schemaVersion, status, local], ['reeval-run', 1, 'complete', false])
    const { branch, dirty, remote, worktreePatch } = record.git
    assert.deepEqual([branch, dirty, remote], ['trunk', true, 'https://git.test/app.git'])
    assert.match(fs.readFileSync(path.join(dir, worktreePatch.path), 'utf8'), /^\+new$/m)
    assert.deepEqual(record.dependencies.lockfiles, [
      { path: 'package-lock.json', sha256: sha256('{}') },
    ])
    assert.deepEqual(record.evals[0].sources, [{ path: 'evals/a.eval.ts', sha256: sha256(EVALS) }])
    assert.equal(git('status', '--short'), 'M notes.txt')
  })

  test("keeps each attempt's files under its slugs, with their hashes", () => {
    const [attempt] = record.evals[1].attempts
    assert.equal(attempt.key, 'evals/a.eval.ts › fails # fake/-/fake#1')
    const folder = `evals-a-eval-ts-fails-${sha256('evals/a.eval.ts › fails').slice(0, 6)}/fake-fake-${sha256('fake/-/fake').slice(0, 6)}/1`
    const { transcript, diff } = attempt.files
    const files = { 'transcript.jsonl': transcript, 'diff.patch': diff }
    for (const [name, file] of Object.entries({
      ...files,
      'checks/1.log': attempt.checks[0].log,
    })) {
      const content = fs.readFileSync(path.join(dir, folder, name))
      const expected = { path: `${folder}/${name}`, sha256: sha256(content), bytes: content.length }
      assert.deepEqual(file, expected)
    }
    assert.ok(diff.bytes > 3 * 99_000 && attempt.files.shownDiff.bytes < 128 * 1024)
    assert.deepEqual(names(path.join(p.dir, '.reeval/staging')), [])
    assert.ok(!fs.existsSync(path.join(p.dir, '.reeval/current')))
  })

  test('is found by its commit, its id or its file, past files that are no record', async () => {
    const runs = path.dirname(dir)
    const text = fs.readFileSync(`${dir}.json`, 'utf8')
    fs.writeFileSync(path.join(runs, '9-cut.json'), text.slice(0, 900))
    fs.writeFileSync(path.join(runs, '9-foreign.json'), '[1]')
    const references = ['latest', record.git.sha, record.runId.slice(0, 12), `${dir}.json`]
    const shown = await Promise.all(references.map((run) => p.reeval(['show', run, '--json'])))
    for (const { stdout } of shown) assert.equal(stdout, text)
    assert.deepEqual(shown[0].stderr.trim().split('\n').sort(), [
      'warning: skipped .reeval/runs/9-cut.json: it is cut short',
      'warning: skipped .reeval/runs/9-foreign.json: it is not a reeval record',
    ])
  })

  test('drops a patch that holds a secret, and changes a fingerprint only with its inputs', async () => {
    const token = 'canary-0a1b2c3d4e5f6a7b'
    p.write({ 'notes.txt': token })
    const same = (await p.run([], { env: { APP_TOKEN: token } })).record
    assert.equal(same.git.worktreePatch, null)
    assert.match(same.git.worktreePatchNote, /secret/)
    assert.ok(!p.written().includes(token))
    p.write({ 'evals/a.eval.ts': `${EVALS}\n// Changed.` })
    const changed = (await p.run()).record
    assert.equal(same.evals[0].fingerprint, record.evals[0].fingerprint)
    assert.notEqual(changed.evals[0].fingerprint, record.evals[0].fingerprint)
  })
})

test('a killed run reads as interrupted, with the attempts that it finished', async () => {
  const p = project({
    'evals/a.eval.ts': `${IMPORTS}
evaluate('counts', { runs: 6 }, async (c) => {
  await c.send('Go.')
  if (c.attempt.n > 3) await c.exec('sleep 600')
})`,
  })
  const { child, seen, done } = p.start(['run', '--concurrency', '1'])
  await until(() => seen.stdout.includes('[counts#3 fake] pass'), 'three attempts')
  const id = fs.readFileSync(path.join(p.dir, '.reeval/current'), 'utf8')
  const [latest, running] = await Promise.all([p.reeval(['show']), p.reeval(['show', id])])
  child.kill('SIGKILL')
  await done
  assert.match(latest.stderr, /there is no finished run/)
  assert.match(running.stderr, /is still running/)

  const { status, summary } = await p.record()
  assert.deepEqual([status, summary.pass, summary.skipped], ['interrupted', 3, 3])
  assert.match((await p.reeval(['show'])).stdout, /interrupted after 3 of 6 attempts\n1 cancelled/)
  assert.match((await p.reeval(['show', id, '#2'])).stdout, /│ Working on: Go\./)
})

test('two runs at once each get a whole record', async () => {
  const p = project({
    'evals/a.eval.ts': `${IMPORTS}import fs from 'node:fs'
evaluate('meets the other', async (c) => {
  await c.send(process.env.SIDE)
  fs.writeFileSync(process.env.SIDE, '')
  while (!['left', 'right'].every(fs.existsSync)) await new Promise((done) => setTimeout(done, 20))
})`,
  })
  const sides = ['left', 'right']
  const runs = await Promise.all(
    sides.map((SIDE) => p.reeval(['run', '--json'], { env: { SIDE } })),
  )
  for (const [index, { stdout }] of runs.entries()) {
    const shown = await p.reeval(['show', JSON.parse(stdout).runId, 'meets'])
    assert.match(shown.stdout, new RegExp(`^pass [\\s\\S]*Working on: ${sides[index]}`))
  }
})

const inOwnMounts = ['unshare', '--map-root-user', '--mount', 'sh', '-c']
const canMount = spawnSync(inOwnMounts[0], [...inOwnMounts.slice(1), 'true']).status === 0

test('a full disk is a clear error, and loses no earlier result', {
  skip: !canMount && 'needs mount namespaces',
}, async () => {
  const p = project({
    'evals/a.eval.ts': `${IMPORTS}import fs from 'node:fs'
evaluate('fills', { runs: 4 }, async (c) => {
  await c.send('Go.')
  if (process.env.FILL && c.attempt.n === 3) {
    expect(() => fs.writeFileSync('.reeval/filler', Buffer.alloc(2 << 20))).toThrow('ENOSPC')
  }
})`,
  })
  const script = `mkdir .reeval && mount -t tmpfs -o size=1m none .reeval && "$@" run &&
      { FILL=1 "$@" run --concurrency 1; echo $? > code; } &&
      "$@" show --json > full.json && "$@" show latest~1 --json > earlier.json`
  const { stderr } = await p.reeval([], { prefix: [...inOwnMounts, script, 'sh'] })
  const [code, full, earlier] = ['code', 'full.json', 'earlier.json'].map((name) =>
    JSON.parse(fs.readFileSync(path.join(p.dir, name), 'utf8')),
  )
  assert.equal(code, 3)
  assert.match(stderr, /reeval: can't save the run: .*No space left on device.*--resume/)
  assert.deepEqual([earlier.status, earlier.summary.pass], ['complete', 4])
  assert.equal(full.status, 'interrupted')
  assert.deepEqual(
    full.evals[0].attempts.slice(0, 2).map(({ outcome }) => outcome),
    ['pass', 'pass'],
  )
})

test('a local run is marked so', async () => {
  const p = withConfig('')
  assert.equal((await p.run(['--local', 'passes'])).record.local, true)
  assert.match((await p.reeval(['show'])).stdout, /^status +complete · local$/m)
})

test('the estimate is the median of the eval, else of its harness', async () => {
  const sleeper = (name, ms) =>
    `evaluate('${name}', () => new Promise((done) => setTimeout(done, ${ms})))\n`
  const p = project({ 'evals/a.eval.ts': IMPORTS + sleeper('slow', 300) + sleeper('quick', 1) })
  const { evaluation, record } = await p.run(['--runs', '3'])
  assert.equal(record.plan.estimateMs, 6000)
  p.write({ 'evals/b.eval.ts': IMPORTS + sleeper('new', 1) })
  const estimate = async (name) =>
    JSON.parse((await p.reeval(['run', '--dry-run', '--json', name])).stdout).estimateMs
  const times = (...evals) =>
    evals
      .flatMap((name) => evaluation(name).attempts.map((a) => a.durationMs))
      .sort((a, b) => a - b)
  const all = times('slow', 'quick')
  assert.equal(await estimate('slow'), times('slow')[1])
  assert.equal(await estimate('new'), Math.floor((all[2] + all[3]) / 2))
})

describe('the history', { concurrency: 2 }, () => {
  const copies = async (options, args, env) => {
    const p = withConfig(options)
    await p.reeval(['run', 'passes', ...args], { env })
    return names(path.join(p.dir, 'evals/.history')).length > 0
  }

  test('gets a run in CI by default, and as `record` or --record says', async () => {
    assert.equal(await copies('', []), false)
    assert.equal(await copies('', [], { CI: 'true' }), true)
    assert.equal(await copies(`record: 'manual'`, [], { CI: 'true' }), false)
    assert.equal(await copies(`record: 'manual'`, ['--record']), true)
  })

  for (const [artifacts, kept] of [
    ['all', [true, true]],
    ['failures', [false, true]],
    ['none', [false, false]],
  ]) {
    test(`keeps the files of ${artifacts}, and opens without .reeval`, async () => {
      const p = withConfig(`record: 'always', history: { dir: 'kept', artifacts: '${artifacts}' }`)
      await p.reeval(['run'])
      fs.rmSync(path.join(p.dir, '.reeval'), { recursive: true })
      const record = await p.record()
      const dir = path.join(p.dir, 'kept', record.runId)
      assert.equal(record.artifacts, artifacts)
      assert.deepEqual(
        record.evals.map(({ slug }) => fs.existsSync(path.join(dir, slug))),
        kept,
      )
      assert.deepEqual(
        record.evals.map(({ attempts }) => 'transcript' in attempts[0].files),
        kept,
      )
    })
  }
})

test('debug files stay for the newest runs, with a trace for a failure', async () => {
  const p = withConfig('debug: { keep: 1 }')
  await p.reeval(['run', 'passes'])
  const { record } = await p.run()
  const debug = path.join(p.dir, '.reeval/debug')
  assert.deepEqual(names(debug), [record.runId])
  const files = ({ attempts }) =>
    names(path.join(debug, record.runId, path.dirname(attempts[0].files.transcript.path)))
  assert.deepEqual(record.evals.map(files), [['debug.log'], ['debug.log', 'trace.ndjson']])
  assert.equal(names(path.join(p.dir, '.reeval/runs')).length, 4)
})

test('a trace keeps the last debug.traceBufferMb of payloads', async () => {
  const p = project({
    'reeval.config.ts': config('debug: { traceBufferMb: 1 }'),
    'evals/a.eval.ts': `import { evaluate } from 'reeval'
evaluate('a', async (c) => {
  for (let n = 0; n < 600; n++) await c.send('step-' + n + ' '.repeat(2000))
  throw new Error('no')
})`,
  })
  const { record, attempt } = await p.run()
  const folder = path.dirname(attempt('a').files.transcript.path)
  const trace = fs.readFileSync(
    path.join(p.dir, '.reeval/debug', record.runId, folder, 'trace.ndjson'),
  )
  assert.ok(trace.length > 1_000_000 && trace.length <= 1 << 20, String(trace.length))
  assert.deepEqual([trace.includes('step-0 '), trace.includes('step-599 ')], [false, true])
})

test('a secret in what an eval declares stays out of the record', async () => {
  const p = project({
    'evals/a.eval.ts': `import { defineEnvironment, evaluate } from 'reeval'
const token = process.env.MY_TOKEN
const environment = defineEnvironment('e', { files: { [token]: token }, setup: ['echo ' + token] })
evaluate(token, { environment, tags: [token] }, async (c) => { await c.send(token) })`,
  })
  const MY_TOKEN = 'zq81hfk2j39dk20dmv73'
  assert.equal((await p.reeval(['run'], { env: { MY_TOKEN } })).code, 0)
  assert.ok(!p.written().includes(MY_TOKEN))
})

test('runs stored in format 1 open', async () => {
  const p = project({})
  fs.cpSync(path.join(checkout, '__test__/fixtures/record-1'), path.join(p.dir, '.reeval'), {
    recursive: true,
  })
  const commands = [['show'], ['show', 'latest~1'], ['show', 'latest~1', 'adds zod']]
  const [killed, whole, attempt, egress] = await Promise.all(
    [...commands, ['egress', 'latest~1']].map((args) => p.reeval(args)),
  )
  assert.match(killed.stdout, /interrupted after 1 of 2 attempts/)
  assert.match(whole.stdout, /with-skill +4 of 4 .*\+100 points \(31…100\) +helped/)
  assert.match(attempt.stdout, /Transcript[\s\S]*│ Install zod\.[\s\S]*Diff[\s\S]*│ \+one/)
  assert.match(egress.stdout, /blocked +packages\.test:443 +checks/)
  for (const { stderr } of [killed, whole, attempt, egress]) assert.equal(stderr, '')
})
