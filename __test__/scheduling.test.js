import assert from 'node:assert/strict'
import { test } from 'node:test'
import { config, project } from './support/project.js'

const IMPORTS = `import { evaluate, expect, group, InfraError } from 'reeval'
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms))
`

function span(attempt) {
  const start = Date.parse(attempt.startedAt)
  return { start, end: start + attempt.durationMs }
}

function assertSerial(attempts) {
  const spans = attempts.map(span).sort((a, b) => a.start - b.start)
  for (let i = 1; i < spans.length; i++) assert.ok(spans[i - 1].end <= spans[i].start)
}

test('a group capped at 1 runs alone, leaves its workers to others, and is always freed', async () => {
  const p = project({
    'reeval.config.ts': config('concurrencyGroups: { billing: 1 }, concurrency: 4, retries: 0'),
    'evals/a.eval.ts': `${IMPORTS}
let arrived = 0
async function meet() {
  arrived++
  while (arrived < 4) await sleep(5)
  await sleep(50)
}
group('billing', { concurrencyGroup: 'billing' }, () => {
  evaluate('first', meet)
  evaluate('times out', { timeout: 300 }, () => new Promise(() => {}))
  evaluate('throws', async () => { throw new Error('no') })
  evaluate('breaks', async () => { throw new InfraError('down') })
  evaluate('waits longer than its timeout', { timeout: 250 }, async () => {})
})
for (const n of [1, 2, 3]) evaluate('other ' + n, { timeout: '20s' }, meet)
`,
  })
  const { record, attempt } = await p.run()
  const members = record.evals
    .filter((entry) => entry.group.length)
    .map((entry) => entry.attempts[0])
  assert.deepEqual(
    members.map(({ outcome, error }) => [outcome, error?.kind]),
    [
      ['pass', undefined],
      ['fail', 'timeout'],
      ['fail', 'assertion'],
      ['infra_error', 'infra'],
      ['pass', undefined],
    ],
  )
  assertSerial(members)
  const together = ['first', 'other 1', 'other 2', 'other 3'].map(attempt).map(span)
  assert.ok(Math.max(...together.map((s) => s.start)) < Math.min(...together.map((s) => s.end)))
})

for (const [what, options] of [
  ['harness', 'harness: fakeHarness({ maxConcurrent: 1 })'],
  ['sandbox', 'sandbox: fakeSandbox({ maxConcurrent: 1 })'],
]) {
  test(`a ${what}'s maxConcurrent holds across evals and runs`, async () => {
    const p = project({
      'reeval.config.ts': config(`${options}, concurrency: 4, runs: 2`),
      'evals/a.eval.ts': `${IMPORTS}
evaluate('a', () => sleep(30))
evaluate('b', () => sleep(30))`,
    })
    const attempts = (await p.run()).record.evals.flatMap((entry) => entry.attempts)
    assertSerial(attempts)
    // Every eval has its first run before any has its second.
    assert.deepEqual(
      attempts.map((attempt) => attempt.seq),
      [1, 3, 2, 4],
    )
  })
}

test('only a transient infra error is tried again, in a fresh sandbox, and counts once', async () => {
  const p = project({
    'reeval.config.ts': config('retries: 1, concurrency: 4'),
    'evals/a.eval.ts': `${IMPORTS}
import { defineEnvironment } from 'reeval'
const uids = []
evaluate('recovers', async (c) => {
  expect(await c.readFile('left')).toBe(null)
  expect(uids).not.toContain(c.attempt.uid)
  await c.writeFile('left', 'over')
  if (uids.push(c.attempt.uid) === 1) throw new InfraError('the service is down')
})
evaluate('stays down', async () => { throw new InfraError('still down') })
evaluate('fails', async () => expect(1).toBe(2))
const environment = defineEnvironment('broken', { setup: ['echo cause >&2; exit 7'] })
evaluate('cannot hide a broken setup', { environment }, async (c) => {
  await c.exec('true').catch(() => {})
})
`,
  })
  const { attempt, evaluation, passed } = await p.run()
  passed('recovers')
  assert.deepEqual(
    attempt('recovers').retries.map((retry) => retry.error),
    ['the service is down'],
  )
  assert.equal(evaluation('recovers').attempts.length, 1)
  assert.equal(attempt('stays down').outcome, 'infra_error')
  assert.equal(attempt('stays down').retries.length, 1)
  assert.equal(attempt('fails').retries, undefined)
  const broken = attempt('cannot hide a broken setup')
  assert.equal(broken.outcome, 'infra_error')
  assert.match(broken.error.message, /exited with code 7\ncause/)
  assert.equal(broken.retries, undefined)
})

test('the timeout counts the body and the agent, and not setup', async () => {
  const p = project({
    'reeval.config.ts': config('concurrency: 4'),
    'evals/a.eval.ts': `${IMPORTS}
import { defineEnvironment } from 'reeval'
import { fakeHarness } from 'reeval/harness'
const environment = defineEnvironment('slow', { setup: ['sleep 3'] })
evaluate('slow setup', { environment, timeout: '2s' }, (c) => c.readFile('a'))
const harness = fakeHarness({ script: [[{ write: { 'half.txt': 'done' } }, { exec: 'sleep 600' }]] })
evaluate('slow agent', { harness, timeout: '2s' }, (c) => c.send('Go.'))
`,
  })
  const { attempt, passed } = await p.run()
  passed('slow setup')
  const slow = attempt('slow agent')
  assert.equal(slow.error.kind, 'timeout')
  assert.equal(slow.turns[0].status, 'aborted')
  assert.deepEqual(slow.changedFiles, [{ path: 'half.txt', status: 'added' }])
})

test('bestOf stops at a majority', async () => {
  const p = project({
    'evals/a.eval.ts': `${IMPORTS}
evaluate('clear', { runs: { bestOf: 5 } }, async () => {})
evaluate('close', { runs: { bestOf: 5 } }, async (c) => expect(c.attempt.n).not.toBe(2))
`,
  })
  const { evaluation, code } = await p.run()
  assert.equal(evaluation('clear').attempts.length, 3)
  assert.equal(evaluation('close').attempts.length, 4)
  assert.equal(code, 0)
})

test('past budget.duration, queued attempts are skipped', async () => {
  const p = project({
    'reeval.config.ts': config('concurrency: 1, runs: 3, budget: { duration: 300 }'),
    'evals/a.eval.ts': `${IMPORTS}evaluate('a', () => sleep(400))`,
  })
  const { record, evaluation, code } = await p.run()
  assert.deepEqual([record.status, code], ['budget', 1])
  assert.deepEqual(
    evaluation('a').attempts.map((a) => a.outcome),
    ['pass', 'skipped', 'skipped'],
  )
})

test('an eval that blocks the event loop ends the run, which is recorded and names it', async () => {
  const p = project({
    'reeval.config.ts': config('concurrency: 2'),
    'evals/a.eval.ts': `${IMPORTS}
evaluate('done', async () => {})
evaluate('bystander', { timeout: '4s' }, () => sleep(3500))
evaluate('spins', { timeout: '1s' }, async () => { await sleep(200); for (;;); })
evaluate('queued', async () => {})
`,
  })
  const { record, attempt, passed, code } = await p.run()
  assert.equal(code, 1)
  assert.match(record.errors[0], /a\.eval\.ts › spins blocked the event loop/)
  passed('done')
  assert.equal(attempt('spins').error.kind, 'timeout')
  assert.equal(attempt('bystander').error.kind, 'aborted')
  assert.equal(attempt('queued').outcome, 'skipped')
})

test("a script's 401 stops no other eval", async () => {
  const { attempt, passed } = await project({
    'reeval.config.ts': config('concurrency: 1'),
    'evals/a.eval.ts': `${IMPORTS}import { fakeHarness } from 'reeval/harness'
evaluate('refused', { harness: fakeHarness({ script: [[{ status: 401 }]] }) }, (c) => c.send('Go.'))
evaluate('next', (c) => c.send('Go.'))`,
  }).run()
  assert.match(attempt('refused').error.message, /The API rejected/)
  passed('next')
})
