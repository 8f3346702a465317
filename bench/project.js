// Eval projects and peers in temporary folders, which go when their suite ends.
import { execFile } from 'node:child_process'
import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { timed } from './figures.js'

const checkout = fileURLToPath(new URL('..', import.meta.url))

/** Runs a program to its end and returns its stdout. A failure ends the suite. */
export async function run([program, ...args], options) {
  try {
    return (await promisify(execFile)(program, args, { maxBuffer: 2 ** 28, ...options })).stdout
  } catch (error) {
    throw new Error(`${error.message}\n${error.stdout ?? ''}`)
  }
}

const folders = []
export function removeFolders() {
  for (const dir of folders.splice(0)) fs.rmSync(dir, { recursive: true, force: true })
}
process.on('exit', removeFolders)

export function folder(files = {}) {
  const dir = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), 'reeval-bench-')))
  folders.push(dir)
  for (const [name, content] of Object.entries({
    'package.json': '{ "type": "module" }',
    ...files,
  })) {
    fs.mkdirSync(path.dirname(path.join(dir, name)), { recursive: true })
    fs.writeFileSync(path.join(dir, name), content)
  }
  return dir
}

const CONFIG = `import { defineConfig } from 'reeval'
import { fakeHarness } from 'reeval/harness'
import { docker } from 'reeval/sandbox'
export default defineConfig({ harness: fakeHarness(), sandbox: docker(), record: 'manual' })
`

/** A project on this checkout, with a fake agent in Docker. `prefix` is a command to run under. */
export function project(files) {
  const dir = folder({ 'reeval.config.ts': CONFIG, ...files })
  fs.mkdirSync(path.join(dir, 'node_modules'))
  fs.symlinkSync(checkout, path.join(dir, 'node_modules/reeval'), 'junction')
  const reeval = (args, { prefix = [], env } = {}) =>
    run([...prefix, process.execPath, path.join(checkout, 'dist/bin.js'), ...args], {
      cwd: dir,
      env: { ...process.env, ...env },
    })

  /** The command's time, and the most memory that its process had resident. */
  async function measured(args, { env, ...options } = {}) {
    const NODE_OPTIONS = `--require=${JSON.stringify(path.join(checkout, 'bench/peak.cjs'))}`
    const BENCH_PEAK = path.join(dir, 'peak')
    fs.rmSync(BENCH_PEAK, { force: true })
    const ms = await timed(() =>
      reeval(args, { ...options, env: { ...env, NODE_OPTIONS, BENCH_PEAK } }),
    )
    return { ms, megabytes: Number(fs.readFileSync(BENCH_PEAK, 'utf8')) / 1e6 }
  }
  return { dir, reeval, measured }
}
