// Builds the addon and the guest into npm/<platform>/, and the SDK into dist/.
//
//   npm run build -- [--debug] [--target <triple>] [--napi=<flag>] [addon] [guest] [sdk]
import fs from 'node:fs'
import path from 'node:path'
import { parseArgs } from 'node:util'
import { hostTarget, targetDir } from './cargo.js'
import { installDependencies } from './dependencies.js'
import { fail, node, readJson, root, run } from './shell.js'

const { values: options, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    debug: { type: 'boolean' },
    target: { type: 'string', default: hostTarget() },
    napi: { type: 'string', multiple: true, default: [] },
  },
})

installDependencies()
const { parseTriple } = await import('@napi-rs/cli')

const { targets } = readJson('package.json').napi
if (!targets.includes(options.target)) {
  fail(`reeval does not support ${options.target}. It builds for ${targets.join(', ')}`)
}
const target = parseTriple(options.target)

/** Replaces the file, and never writes into it: a running reeval may have it mapped. */
function place(from, name) {
  const to = path.join(root, 'npm', target.platformArchABI, name)
  fs.rmSync(to, { force: true })
  fs.copyFileSync(from, to)
}

function addon() {
  const out = path.join(targetDir(), 'napi-output')
  node('node_modules/@napi-rs/cli/dist/cli.js', [
    'build',
    ...['--package', 'reeval', '--target', target.triple, '--output-dir', out],
    ...(options.debug ? [] : ['--release']),
    ...options.napi,
    ...['--', '--locked'],
  ])
  place(path.join(out, 'reeval.node'), 'reeval.node')
  fs.copyFileSync(path.join(out, 'index.d.ts'), path.join(root, 'index.d.ts'))
}

/** Optimised even under --debug, since it hashes and diffs whole workspaces. */
function guest() {
  if (target.platform === 'win32') return
  // Static, to run in any image. Set for the whole workspace, the flag would drop the addon.
  const linking = target.platform === 'linux' ? ['-C', 'target-feature=+crt-static'] : []
  run('cargo', [
    'rustc',
    ...['--locked', '--package', 'reeval-guest', '--bin', 'reeval-guest'],
    ...['--profile', 'guest', '--target', target.triple, '--', ...linking],
  ])
  place(
    path.join(targetDir(), target.triple, 'guest/reeval-guest'),
    `guest-${target.platform}-${target.arch}`,
  )
}

function sdk() {
  node('scripts/build-sdk.js')
}

const PARTS = { addon, guest, sdk }
const unknown = positionals.find((name) => !Object.hasOwn(PARTS, name))
if (unknown) fail(`there is no part "${unknown}". Name any of ${Object.keys(PARTS).join(', ')}`)
for (const [name, build] of Object.entries(PARTS)) {
  if (positionals.length === 0 || positionals.includes(name)) build()
}
