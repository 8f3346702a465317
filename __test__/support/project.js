// Tiny eval projects, run through the real command line.
import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import { after } from 'node:test'
import { fileURLToPath } from 'node:url'

export const checkout = fileURLToPath(new URL('../..', import.meta.url))
export const bin = path.join(checkout, 'dist/bin.js')

/** Tests use only an engine that they are pointed at; the test command finds one. */
export const hasDocker = Boolean(process.env.DOCKER_HOST)

/** Options for a test that needs an engine. */
export const needsDocker = { skip: !hasDocker && 'needs a Docker engine' }

// Nothing else is passed on, so a developer's keys, proxy and CI variables cannot change a result.
const PASSED_ON =
  /^(PATH|HOME|TMPDIR|DOCKER_HOST|REEVAL_(BASE_IMAGE|CACHE_DIR)|XDG_CACHE_HOME|SSL_CERT_FILE|NODE_EXTRA_CA_CERTS)$/
export const baseEnv = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => PASSED_ON.test(name)),
)

const folders = []
const children = []
after(() => {
  // A run that a failed test left waiting would keep the whole file from ending.
  for (const child of children) child.kill('SIGKILL')
  for (const dir of folders) fs.rmSync(dir, { recursive: true, force: true })
})

/** A temporary folder, removed when the test file ends. */
export function scratch() {
  const dir = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), 'reeval-test-')))
  folders.push(dir)
  return dir
}

/** The source of a config; `options` is source too, with every factory in scope. */
export function config(options = '') {
  return `import { defineConfig, defineEnvironment, secret } from 'reeval'
import { claudeCode, fakeHarness } from 'reeval/harness'
import { command, docker, fakeSandbox, kubernetes, local, podman } from 'reeval/sandbox'
export default defineConfig({ harness: fakeHarness(), sandbox: fakeSandbox(), ...{ ${options} } })
`
}

/** Polls until `probe` returns something truthy, and returns that. */
export async function until(probe, what, timeoutMs = 60_000) {
  const deadline = Date.now() + timeoutMs
  for (;;) {
    const found = await probe()
    if (found) return found
    assert.ok(Date.now() < deadline, `timed out waiting for ${what}`)
    await new Promise((resolve) => setTimeout(resolve, 25))
  }
}

/** Writes `files` as a project that depends on this checkout. The default config uses the fakes. */
export function project(files) {
  const dir = scratch()

  function write(more) {
    for (const [name, content] of Object.entries(more)) {
      fs.mkdirSync(path.dirname(path.join(dir, name)), { recursive: true })
      fs.writeFileSync(path.join(dir, name), content)
    }
  }

  /** Starts reeval. `prefix` is a command to run it under; other options go to `spawn`. */
  function start(args, { env, prefix = [], ...options } = {}) {
    const [program, ...rest] = [...prefix, process.execPath, bin, ...args]
    const child = spawn(program, rest, {
      cwd: dir,
      env: { ...baseEnv, ...env },
      stdio: ['ignore', 'pipe', 'pipe'],
      ...options,
    })
    children.push(child)
    const seen = { stdout: '', stderr: '', output: '' }
    for (const stream of ['stdout', 'stderr']) {
      child[stream].setEncoding('utf8').on('data', (text) => {
        seen[stream] += text
        seen.output += text
      })
    }
    const done = new Promise((resolve, reject) => {
      child.on('error', reject).on('close', (code, signal) => resolve({ code, signal, ...seen }))
    })
    return { child, seen, done }
  }

  /** Runs reeval to its end: `{ code, stdout, stderr, output }`. */
  const reeval = (args, options) => start(args, options).done

  async function record(reference = 'latest') {
    const shown = await reeval(['show', reference, '--json'])
    assert.equal(shown.code, 0, shown.output)
    return JSON.parse(shown.stdout)
  }

  /** `reeval run`, which must get as far as a record. `attempt(name)` is an eval's first. */
  async function run(args = [], options) {
    const began = Date.now()
    const result = await reeval(['run', ...args], options)
    assert.ok(result.signal === null && result.code !== 2, result.output)
    const saved = await record()
    const savedBegan = Date.parse(saved.resumedAt?.at(-1) ?? saved.startedAt)
    assert.ok(savedBegan >= began, `the latest record is an earlier run's:\n${result.output}`)
    const evaluation = (name) =>
      saved.evals.find((entry) => entry.name === name) ?? assert.fail(`no eval "${name}"`)
    const attempt = (name) => evaluation(name).attempts[0]
    const passed = (name) =>
      assert.equal(attempt(name).outcome, 'pass', attempt(name).error?.message)
    return { ...result, record: saved, evaluation, attempt, passed }
  }

  /** Everything that reeval has written in the project, as one string to search. */
  function written() {
    const root = path.join(dir, '.reeval')
    return fs
      .readdirSync(root, { recursive: true })
      .map((name) => path.join(root, name))
      .filter((file) => fs.statSync(file).isFile())
      .map((file) => fs.readFileSync(file, 'latin1'))
      .join('\n')
  }

  write({ 'package.json': '{ "type": "module" }', 'reeval.config.ts': config(), ...files })
  fs.mkdirSync(path.join(dir, 'node_modules'), { recursive: true })
  fs.symlinkSync(checkout, path.join(dir, 'node_modules/reeval'))
  return { dir, write, start, reeval, run, record, written }
}
