// Many attempts at once, under the limits on open files that shells really have.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { project } from './support/project.js'

const under = (limits) => ({ prefix: ['sh', '-c', `${limits} && exec "$@"`, 'sh'] })

const together = (attempts) =>
  project({
    'evals/a.eval.ts': `import { evaluate } from 'reeval'
      let [started, open] = [0]
      const all = new Promise((resolve) => (open = resolve))
      evaluate('together', { runs: ${attempts} }, async (c) => {
        c.defer(open)
        await c.exec('true')
        if (++started < ${attempts}) await all
      })`,
  })

async function allPass(attempts, limits) {
  const run = await together(attempts).run([`--concurrency=${attempts}`], under(limits))
  const outcomes = run.evaluation('together').attempts.map(({ outcome }) => outcome)
  assert.deepEqual(outcomes, Array(attempts).fill('pass'))
}

test('a low soft limit holds no run back', () => allPass(40, 'ulimit -Sn 100'))

test('a concurrency past the hard limit is refused, with one that fits', async () => {
  const { code, stderr } = await together(80).reeval(
    ['run', '--concurrency=80'],
    under('ulimit -n 200'),
  )
  assert.equal(code, 2)
  assert.match(stderr, /the limit is 200.*pass --concurrency 17\./)
  await allPass(17, 'ulimit -n 200')
})
