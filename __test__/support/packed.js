// Projects outside the checkout that install reeval as a user does.
import assert from 'node:assert/strict'
import { spawnSync } from 'node:child_process'
import fs from 'node:fs'
import path from 'node:path'
import { baseEnv, checkout, scratch } from './project.js'

/** A user's PATH: no cargo, and none of the checkout's own tools. */
export const userPath = process.env.PATH.split(path.delimiter)
  .filter((dir) => !fs.existsSync(path.join(dir, 'cargo')) && !dir.includes('node_modules'))
  .join(path.delimiter)

/** Packs the binaries that are built now. Returns the tarballs of reeval and of this platform. */
export function pack() {
  const out = scratch()
  const script = path.join(checkout, 'scripts/pack.js')
  folder().succeed([process.execPath, script, '--prebuilt', '--out', out])
  const find = (pattern) =>
    path.join(
      out,
      fs.readdirSync(out).find((name) => pattern.test(name)),
    )
  const libc = process.report.getReport().header.glibcVersionRuntime ? '-gnu' : '-musl'
  const platform = `${process.platform}-${process.arch}${process.platform === 'linux' ? libc : ''}`
  return { main: find(/^reeval-\d/), native: find(new RegExp(`^reeval-${platform}`)), platform }
}

/** An empty folder, with the means to write files and run commands in it. */
export function folder(env = {}, dir = scratch()) {
  fs.mkdirSync(dir, { recursive: true })

  function write(files) {
    for (const [name, content] of Object.entries(files)) {
      fs.mkdirSync(path.dirname(path.join(dir, name)), { recursive: true })
      fs.writeFileSync(path.join(dir, name), content)
    }
  }

  /** `command` is a shell line, or a program and its arguments. */
  function run(command) {
    const [program, ...args] = Array.isArray(command) ? command : ['sh', '-c', command]
    const { status, stdout, stderr, error } = spawnSync(program, args, {
      cwd: dir,
      env: { ...baseEnv, PATH: userPath, ...env },
      encoding: 'utf8',
      stdio: ['ignore', 'pipe', 'pipe'],
    })
    assert.ifError(error)
    return { code: status, stdout, stderr, output: stdout + stderr }
  }

  function succeed(command) {
    const result = run(command)
    assert.equal(result.code, 0, `${command}\n${result.output}`)
    return result
  }

  /** Runs the evals that `args` choose, which must be `count` and all pass. */
  function passes(args, count) {
    succeed(`npx --no reeval run ${args}`)
    const { summary } = JSON.parse(succeed('npx --no reeval show --json').stdout)
    assert.deepEqual([summary.attempts, summary.pass], [count, count])
  }

  return { dir, write, run, succeed, passes }
}

/** An eval that passes only where the policy is enforced and recorded. */
export const offlineEval = {
  'evals/offline.eval.ts': `import { evaluate, expect } from 'reeval'
import { fakeHarness } from 'reeval/harness'
const harness = fakeHarness({ script: [[{ exec: 'curl -sS https://elsewhere.test' }]] })
evaluate('stays offline', { harness, egress: 'deny-all' }, async (c) => {
  await c.send('Go.')
  await expect(c).toHaveBeenBlocked('elsewhere.test')
})
`,
}

/** An eval that imports an extensionless helper, an ESM-only package and a CommonJS one. */
export const importingEval = {
  'node_modules/only-esm/package.json':
    '{ "name": "only-esm", "type": "module", "exports": { "import": "./main.js" } }',
  'node_modules/only-esm/main.js': 'export const one = await Promise.resolve(1)',
  'node_modules/only-cjs/package.json': '{ "name": "only-cjs" }',
  'node_modules/only-cjs/index.js': 'module.exports = { two: 2 }',
  'evals/helper.ts': 'export const three: number = 3',
  'evals/imports.eval.ts': `import cjs from 'only-cjs'
import { one } from 'only-esm'
import { evaluate, expect } from 'reeval'
import { fakeHarness } from 'reeval/harness'
import { three } from './helper'
evaluate('imports', { harness: fakeHarness() }, async () => {
  expect([one, cjs.two, three]).toEqual([1, 2, 3])
})
`,
}
