import assert from 'node:assert/strict'
import fs from 'node:fs'
import path from 'node:path'
import { test } from 'node:test'
import { config, project, until } from '../support/project.js'

test('a run killed at 30 random moments always reads, and resumes to the right totals', async () => {
  let seed = 1
  const random = () => {
    seed = (seed * 48271) % 0x7fffffff
    return seed / 0x7fffffff
  }
  const RUNS = 300
  const p = project({
    'reeval.config.ts': config(`runs: ${RUNS}, concurrency: 2`),
    'evals/a.eval.ts': `import { evaluate, expect } from 'reeval'
let started = 0
evaluate('a', async (c) => {
  // However fast the machine, each part leaves work for the next.
  if (process.env.PART && ++started > 9) await new Promise(() => {})
  await c.send('Attempt ' + c.attempt.n + '.')
  expect(c.attempt.n % 3).not.toBe(0)
})`,
  })
  const scored = (record) =>
    record.evals[0].attempts.filter((attempt) => attempt.outcome !== 'skipped')
  const staging = path.join(p.dir, '.reeval/staging')
  let before = []
  for (let kill = 0; kill < 30; kill++) {
    const run = p.start(kill ? ['run', '--resume'] : ['run'], { env: { PART: '1' } })
    if (kill % 3 === 2) {
      // While the record is being taken up again, which is over before anything is printed.
      const runId = fs.readFileSync(path.join(p.dir, '.reeval/current'), 'utf8')
      const watcher = fs.watch(path.join(staging, runId), () => run.child.kill('SIGKILL'))
      run.done.then(() => watcher.close())
    }
    const gone = () => run.child.exitCode !== null || run.child.signalCode !== null
    const results = Math.floor(random() * 4)
    const printed = () => run.seen.output.match(/^plan |\] (pass|fail) /gm) ?? []
    await until(() => printed().length > results || gone(), `the plan and ${results} results`)
    setTimeout(() => run.child.kill('SIGKILL'), random() * 30)
    assert.equal((await run.done).signal, 'SIGKILL', run.seen.output)

    const now = scored(await p.record())
    for (const attempt of before)
      assert.deepEqual(
        now.find(({ n }) => n === attempt.n),
        attempt,
      )
    before = now
  }
  assert.ok(before.length > 0)
  const { record } = await p.run(['--resume'])
  assert.deepEqual([record.summary.pass, record.summary.fail], [200, 100])
  for (const attempt of scored(record)) {
    const file = path.join(p.dir, '.reeval/runs', record.runId, attempt.files.transcript.path)
    assert.ok(fs.readFileSync(file, 'utf8').includes(`Attempt ${attempt.n}.`))
  }
})
