// A workspace large enough to be written, and saved for the diff, by several threads at once.
import assert from 'node:assert/strict'
import { createHash } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import { before, describe, test } from 'node:test'
import { config, hasDocker, project } from './support/project.js'

const files = Object.fromEntries(
  Array.from({ length: 2100 }, (_, n) => [
    `${n % 7}/${n % 30}/${n}.txt`,
    `first ${n}\n${'line\n'.repeat(n % 700 === 0 ? 70_000 : n % 30)}`,
  ]),
)
const paths = Object.keys(files).sort()

const EVAL = `import fs from 'node:fs'
import { defineEnvironment, directory, evaluate } from 'reeval'
import { fakeHarness } from 'reeval/harness'
const environment = defineEnvironment('large', { files: directory('../fixture') })
const harness = fakeHarness({ script: [[{ exec: 'rm -r *' }]] })
evaluate('large', { environment, harness }, async (c) => {
  const sum = await c.exec('find * -type f | LC_ALL=C sort | xargs cat | sha256sum')
  const foreign = await c.exec('find . ! -user "$(id -u)"')
  const { diff } = await c.send('Go.')
  const removed = diff.patch.match(/^-first \\d+$/gm)
  fs.writeFileSync('seen', JSON.stringify({ sum: sum.stdout, foreign: foreign.stdout, removed }))
})`

for (const sandbox of ['fakeSandbox()', 'docker()']) {
  const skip = sandbox === 'docker()' && !hasDocker && 'needs a Docker engine'
  describe(`a large workspace in ${sandbox}`, { skip }, () => {
    let seen
    before(async () => {
      const p = project({
        'reeval.config.ts': config(`sandbox: ${sandbox}`),
        'evals/a.eval.ts': EVAL,
        ...Object.fromEntries(Object.entries(files).map(([at, text]) => [`fixture/${at}`, text])),
      })
      ;(await p.run()).passed('large')
      seen = JSON.parse(fs.readFileSync(path.join(p.dir, 'seen')))
    })

    test("arrives whole, as the agent's own", () => {
      const sum = createHash('sha256').update(paths.map((at) => files[at]).join(''))
      assert.deepEqual([seen.sum.slice(0, 64), seen.foreign], [sum.digest('hex'), ''])
    })

    test('has each of its files in the baseline', () => {
      const firstLines = paths.map((at) => `-${files[at].split('\n', 1)[0]}`)
      assert.deepEqual(seen.removed, firstLines)
    })
  })
}
