// Installs, builds, and runs the Rust tests and the end-to-end tests.
//
//   npm test -- [--prebuilt] [--no-skips] [--long] [<part of a test file's name>...]
//
// --prebuilt, or naming files, leaves out the Rust tests; --prebuilt leaves out the build too.
// --long adds the tests in __test__/long. --no-skips fails if any test did not run.
import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import { pathToFileURL } from 'node:url'
import { parseArgs } from 'node:util'
import { hostTarget } from './cargo.js'
import { findEngine } from './find-engine.js'
import { fail, node, readJson, root, run, spawn } from './shell.js'

const { values: options, positionals: parts } = parseArgs({
  allowPositionals: true,
  options: {
    prebuilt: { type: 'boolean' },
    'no-skips': { type: 'boolean' },
    long: { type: 'boolean' },
  },
})

const files = ['__test__', ...(options.long ? ['__test__/long'] : [])]
  .flatMap((folder) =>
    fs.readdirSync(path.join(root, folder)).map((name) => path.join(folder, name)),
  )
  .filter((file) => file.endsWith('.test.js'))
  .filter((file) => parts.length === 0 || parts.some((part) => path.basename(file).includes(part)))
if (files.length === 0) fail(`no file in __test__ matches ${parts.join(', ')}`)

function rustTests() {
  const ignored = options['no-skips'] ? ['--', '--include-ignored'] : []
  const all = ['--locked', '--workspace', '--no-fail-fast']
  run('cargo', ['test', '--quiet', ...all, '--target', hostTarget(), ...ignored])
}

function nodeTests(dockerHost) {
  const scratch = fs.mkdtempSync(path.join(os.tmpdir(), 'reeval-skips-'))
  const report = path.join(scratch, 'skipped.json')
  const reporters = [
    ['spec', 'stdout'],
    [pathToFileURL(path.join(root, 'scripts/skip-reporter.js')), report],
  ].flatMap(([name, to]) => [`--test-reporter=${name}`, `--test-reporter-destination=${to}`])
  // Much of a test's time is spent waiting, so two cores have room for two files.
  const concurrency = Math.max(2, Math.min(8, os.availableParallelism() >> 1))
  const limits = [`--test-concurrency=${concurrency}`, `--test-timeout=${15 * 60_000}`]
  try {
    const { status } = spawn(process.execPath, ['--test', ...reporters, ...limits, ...files], {
      stdio: ['ignore', 'inherit', 'inherit'],
      env: { ...process.env, DOCKER_HOST: dockerHost },
    })
    return { passed: status === 0, skipped: readJson(report) }
  } finally {
    fs.rmSync(scratch, { recursive: true, force: true })
  }
}

function announce(skipped, engine) {
  const rule = '!'.repeat(78)
  const lines = ['', rule, `SKIPPED: ${skipped.length} of the tests did not run`]
  if (engine.why) lines.push('', `Docker can't be used: ${engine.why}`)
  for (const reason of new Set(skipped.map((test) => test.reason))) {
    const names = skipped.filter((test) => test.reason === reason).map((test) => `  ${test.name}`)
    lines.push('', `${reason} (${names.length}):`, ...names)
  }
  lines.push('', 'CONTRIBUTING.md says how to get what they need.', rule)
  console.log(lines.join('\n'))
}

if (!options.prebuilt) {
  // First, because they also write sdk/generated, which the build compiles.
  if (parts.length === 0) rustTests()
  node('scripts/build.js', ['--debug'])
}

const engine = findEngine(path.join(root, 'examples/first-eval'))
if (engine.why && options['no-skips']) fail(`the Docker tests can't run: ${engine.why}`)

const { passed, skipped } = nodeTests(engine.host)
if (skipped.length > 0) announce(skipped, engine)
if (!passed) fail('some tests failed')
if (skipped.length > 0 && options['no-skips']) fail('some tests were skipped')
