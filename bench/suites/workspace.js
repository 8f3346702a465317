// A large workspace: copying it in, and the diff after one file has changed.
import fs from 'node:fs'
import path from 'node:path'
import { timed } from '../figures.js'
import { within } from '../goals.js'
import { folder, project, run } from '../project.js'

const FILE_BYTES = 20_000
const TURNS = 20

const source = (fixture) => `import assert from 'node:assert/strict'
import fs from 'node:fs'
import { defineEnvironment, directory, evaluate } from 'reeval'
import { fakeHarness } from 'reeval/harness'

const environment = defineEnvironment('large', { files: directory(${JSON.stringify(fixture)}) })
async function record(figure, count, work) {
  const start = performance.now()
  for (let n = 0; n < count; n++) await work()
  fs.writeFileSync(figure, String((performance.now() - start) / count))
}

evaluate('empty start', (c) => record('empty', 1, () => c.exec('true')))
evaluate('large start', { environment }, (c) => record('large', 1, () => c.exec('true')))

const harness = fakeHarness({ script: [[{ exec: 'echo more >> 0/0/0.js' }]] })
evaluate('turns', { environment, harness }, async (c) => {
  await c.send('Start.')
  await record('turns', ${TURNS}, async () => assert.equal((await c.send('Go.')).diff.files.length, 1))
})
evaluate('git status', { environment }, async (c) => {
  // Git rereads files as new as its index, so they must first be a second old.
  await c.exec('sleep 1; git init -q; git -c core.compression=0 add .')
  await c.exec('git -c gc.auto=0 -c user.name=a -c user.email=a@a.test commit -qm a')
  await record('git', ${TURNS}, async () => {
    const { stdout } = await c.exec('echo more >> 0/0/0.js; git status -s')
    assert.equal(stdout.trim(), 'M 0/0/0.js')
  })
})
`

export async function* rows({ quick }) {
  const count = quick ? 100 : 10_000
  const files = Array.from({ length: count }, (_, n) => [
    `${n % 20}/${n % 500}/${n}.js`,
    ''.padEnd(FILE_BYTES, `export const line = ${n}\n`),
  ])
  const fixture = folder({ ...Object.fromEntries(files), '.gitignore': 'node_modules\n*.log\n' })
  const { dir, reeval } = project({ 'evals/workspace.eval.ts': source(fixture) })
  const size = `${count} files, ${(count * FILE_BYTES) / 1e6} MB`
  async function figure(name, file, flags = []) {
    await reeval(['run', name, ...flags])
    return Number(fs.readFileSync(path.join(dir, file), 'utf8'))
  }

  const copyingIn = (flags) => async () =>
    (await figure('large start', 'large', flags)) - (await figure('empty start', 'empty', flags))
  const contenders = {
    'reeval, local': copyingIn(['--local']),
    'reeval, Docker': copyingIn([]),
    async 'tar | tar'() {
      const copy = folder()
      const took = await timed(() =>
        run(['sh', '-c', 'tar c -C "$0" . | tar x -C "$1"', fixture, copy]),
      )
      fs.rmSync(copy, { recursive: true })
      return took
    },
  }

  yield {
    name: `Copying in ${size}, with the diff's baseline`,
    unit: 'ms',
    goals: ['reeval, local', 'reeval, Docker'].map((of) => ({ ...within(1.5, 'tar | tar'), of })),
    contenders,
  }
  yield {
    name: `A turn that changes one of ${size}, with its diff, in Docker`,
    unit: 'ms',
    goals: [within(1.5, 'git status')],
    contenders: {
      reeval: () => figure('turns', 'turns'),
      'git status': () => figure('git status', 'git'),
    },
  }
}
