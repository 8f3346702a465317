// `run --dry-run`: starting, loading and planning.
import assert from 'node:assert/strict'
import { timed } from '../figures.js'
import { folder, project, run } from '../project.js'

const VITEST = 'vitest@4'
const PER_FILE = 10

function suite(count, extension, head, declare) {
  const file = (n) => [
    `evals/file-${n}.${extension}`,
    [head, ...Array.from({ length: PER_FILE }, (_, k) => declare(`case ${n}.${k}`))].join('\n'),
  ]
  return Object.fromEntries(Array.from({ length: count }, (_, n) => file(n)))
}

/** Fails unless `command` names the last case, so that one which found nothing cannot win. */
const listing = (count, command) => () =>
  timed(async () => assert.ok((await command()).includes(`case ${count - 1}.${PER_FILE - 1}`)))

function dryRun(count) {
  const head = "import { evaluate, expect } from 'reeval'"
  const declare = (name) =>
    `evaluate('${name}', async (c) => { expect(await c.exec('true')).toSucceed() })`
  const { reeval } = project(suite(count, 'eval.ts', head, declare))
  return listing(count, () => reeval(['run', '--dry-run']))
}

async function vitestList(count) {
  const head = "import { expect, test } from 'vitest'"
  const declare = (name) => `test('${name}', async () => { expect(await 1).toBe(1) })`
  const cwd = folder(suite(count, 'test.ts', head, declare))
  await run(['npm', 'install', '--ignore-scripts', '--no-audit', '--no-fund', VITEST], { cwd })
  return listing(count, () =>
    run([process.execPath, 'node_modules/vitest/vitest.mjs', 'list'], { cwd }),
  )
}

export async function* rows({ quick }) {
  yield {
    name: 'run --dry-run, one file',
    unit: 'ms',
    goal: 'at most 120 ms slower',
    contenders: {
      reeval: dryRun(1),
      'node -e 0': () => timed(() => run([process.execPath, '-e', '0'])),
    },
  }
  const files = quick ? 2 : 100
  yield {
    name: `run --dry-run, ${files * PER_FILE} evals in ${files} files`,
    unit: 'ms',
    goal: '3x faster',
    contenders: { reeval: dryRun(files), [`${VITEST} list`]: await vitestList(files) },
  }
}
