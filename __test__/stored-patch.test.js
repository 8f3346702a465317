// The stored patch, applied to the baseline by git, gives the workspace that the agent left.
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import fs from 'node:fs'
import path from 'node:path'
import { test } from 'node:test'
import { fileURLToPath } from 'node:url'
import { config, project } from './support/project.js'
import { changeAtRandom, treeOf } from './support/random-changes.js'

const CASES = 30
const PROGRAM = fileURLToPath(new URL('support/random-changes.js', import.meta.url))
const WHO = ['setup', 'agent']
const FILES = { '.gitignore': '*.snap\n', 'out.snap': 'one\n' }

/** `setUp` and `act` change the folder that they are given, as the commands do in the sandbox. */
function assertApplies(p, run, name, setUp, act) {
  const [patched, expected] = ['patched', 'expected'].map((side) => {
    const folder = fs.mkdtempSync(path.join(p.dir, side))
    for (const [file, text] of Object.entries(FILES)) fs.writeFileSync(`${folder}/${file}`, text)
    setUp(folder)
    return folder
  })
  act(expected)
  run.passed(name)
  const patch = path.join(
    p.dir,
    '.reeval/runs',
    run.record.runId,
    run.attempt(name).files.diff.path,
  )
  const env = { ...process.env, GIT_DIR: 'none' }
  execFileSync('git', ['apply', '--whitespace=nowarn', patch], { cwd: patched, env, stdio: 'pipe' })
  assert.deepEqual(treeOf(patched), treeOf(expected), name)
}

async function runOf(cases) {
  const p = project({
    'reeval.config.ts': config('retries: 0'),
    'evals/a.eval.ts': `import { defineEnvironment, evaluate } from 'reeval'
import { fakeHarness } from 'reeval/harness'
for (const [name, setup, exec] of ${JSON.stringify(cases)}) {
  const environment = defineEnvironment(name, { files: ${JSON.stringify(FILES)}, setup: [setup] })
  const harness = fakeHarness({ script: [[{ exec }]] })
  evaluate(name, { environment, harness }, async (c) => void (await c.send('Go.')))
}`,
  })
  return [p, await p.run()]
}

test('random changes: ignore files, modes, links, odd names and bytes, deletions', async () => {
  const seeds = Array.from({ length: CASES }, (_, n) => [7919 * n + 1, 104_729 * n + 2])
  const command = (seed, n) => `'${process.execPath}' '${PROGRAM}' ${seed} ${WHO[n]}`
  const [p, run] = await runOf(seeds.map((pair) => [`seed-${pair[0]}`, ...pair.map(command)]))
  for (const pair of seeds) {
    const steps = pair.map((seed, n) => (folder) => changeAtRandom(folder, seed, WHO[n]))
    assertApplies(p, run, `seed-${pair[0]}`, ...steps)
  }
})

test('files too large for the baseline to keep, and a lone CR before another file', async () => {
  const setup = `for name in edited deleted made-program; do yes $name | head -c 4300000 > $name; done
    head -c 4300000 /dev/zero > binary`
  const exec = `echo short > edited; rm deleted; chmod +x made-program; echo x >> binary
    seq 50000 > long; printf 'a\\r' > a; echo b > b`
  const [p, run] = await runOf([['large', setup, exec]])
  const steps = [setup, exec].map((line) => (cwd) => execFileSync('sh', ['-c', line], { cwd }))
  assertApplies(p, run, 'large', ...steps)
})
