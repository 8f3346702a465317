// What the build scripts share: where the checkout is, and how to run a program in it.
import { spawnSync } from 'node:child_process'
import fs from 'node:fs'
import path from 'node:path'
import { fileURLToPath } from 'node:url'

export const root = path.dirname(path.dirname(fileURLToPath(import.meta.url)))

/** `file` is absolute, or relative to the checkout. */
export function readJson(file) {
  return JSON.parse(fs.readFileSync(path.resolve(root, file), 'utf8'))
}

export function writeJson(file, value) {
  fs.writeFileSync(file, `${JSON.stringify(value, null, 2)}\n`)
}

export function fail(message) {
  console.error(`error: ${message}`)
  process.exit(1)
}

/** `spawnSync` in the checkout. On Windows npm is a batch file, which only a shell starts. */
export function spawn(program, args, options) {
  const shell = process.platform === 'win32' && program === 'npm'
  const quoted = shell ? args.map((arg) => `"${arg}"`) : args
  return spawnSync(program, quoted, { cwd: root, encoding: 'utf8', shell, ...options })
}

/** Runs a program with its output shown, and ends this script if it fails. */
export function run(program, args, options) {
  const result = spawn(program, args, { stdio: 'inherit', ...options })
  if (result.error) fail(`can't run ${program}: ${result.error.message}`)
  if (result.status !== 0) fail(`\`${[path.basename(program), ...args].join(' ')}\` failed`)
  return result
}

/** Like `run`, but returns what the program printed. */
export function capture(program, args, options) {
  return run(program, args, { stdio: ['ignore', 'pipe', 'inherit'], ...options }).stdout.trim()
}

/** Runs a JavaScript file of the checkout. */
export function node(file, args = [], options = {}) {
  return run(process.execPath, [path.join(root, file), ...args], options)
}
