// Builds the addon and the guest into npm/<platform>/, and the SDK into dist/.
//
//   npm run build -- [--debug | --dist] [--target <triple>] [--napi=<flag>] [addon] [guest] [sdk]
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
    dist: { type: 'boolean' },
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
const profile = options.debug ? 'dev' : options.dist ? 'dist' : 'release'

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
    ...(options.debug ? [] : ['--profile', profile]),
    ...options.napi,
    ...['--', '--locked', '--lib'],
  ])
  place(path.join(out, 'reeval.node'), 'reeval.node')
  fs.copyFileSync(path.join(out, 'index.d.ts'), path.join(root, 'index.d.ts'))
}

function guest() {
  if (target.platform === 'win32') return
  // Static and small, to be copied into any image. Set for the whole build, these would break the addon.
  const linking = target.platform === 'linux' ? ['-C', 'target-feature=+crt-static'] : []
  run('cargo', [
    'rustc',
    ...['--locked', '--package', 'reeval', '--bin', 'reeval-guest'],
    ...['--profile', profile, '--target', target.triple],
    ...['--', '-C', 'panic=abort', '-C', 'strip=symbols', ...linking],
  ])
  place(
    path.join(targetDir(), target.triple, options.debug ? 'debug' : profile, 'reeval-guest'),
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
