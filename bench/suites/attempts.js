// The standard attempt: a fake agent, 'deny-all', 20 files in, one turn, 10 commands, one file read.
import { engine } from '../engine.js'
import { timed } from '../figures.js'
import { project } from '../project.js'

const STANDARD = `import { randomBytes } from 'node:crypto'
import { defineEnvironment, evaluate, expect } from 'reeval'

const files = Object.fromEntries(
  Array.from({ length: 20 }, (_, n) => [\`src/file-\${n}.txt\`, randomBytes(1024).toString('hex')]),
)
const environment = defineEnvironment('standard', { egress: 'deny-all', files })

evaluate('standard', { environment }, async (c) => {
  await c.send('Do nothing.')
  for (let n = 0; n < 10; n++) expect(await c.exec('true')).toSucceed()
  expect(await c.readFile('src/file-7.txt')).toBe(files['src/file-7.txt'])
})
`

export async function* rows({ quick }) {
  const attempts = quick ? 4 : 40
  const { withContainer } = await engine()
  const { reeval } = project({ 'evals/standard.eval.ts': STANDARD })
  const perAttempt = (work) => async () => (await timed(work)) / attempts

  const ours = (atOnce, ...flags) =>
    perAttempt(() => reeval(['run', `--runs=${attempts}`, `--concurrency=${atOnce}`, ...flags]))
  const floor = (atOnce) =>
    perAttempt(() => {
      let left = attempts
      const worker = async () => {
        while (left-- > 0) await withContainer()
      }
      return Promise.all(Array.from({ length: atOnce }, worker))
    })

  yield {
    name: 'Standard attempt in Docker, one at a time',
    unit: 'ms',
    goal: 'at most 1.5x slower',
    contenders: { reeval: ours(1), 'create, start, remove': floor(1) },
  }
  yield {
    name: 'Standard attempt in Docker, four at a time',
    unit: 'ms',
    goal: 'at most 2x slower',
    contenders: { reeval: ours(4), 'create, start, remove': floor(4) },
  }
  yield {
    name: 'Standard attempt with --local, one at a time',
    unit: 'ms',
    goal: '3x faster',
    contenders: { 'reeval --local': ours(1, '--local'), 'reeval in Docker': ours(1) },
  }
}
