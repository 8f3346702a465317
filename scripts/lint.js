// The formatters, linters and type checker, quickest first.
import fs from 'node:fs'
import path from 'node:path'
import { hostTarget } from './cargo.js'
import { installDependencies } from './dependencies.js'
import { node, root, run } from './shell.js'

const target = hostTarget()
installDependencies()
node('node_modules/@biomejs/biome/bin/biome', ['check', '--error-on-warnings'])
node('node_modules/typescript/bin/tsc', ['--noEmit'])
node('node_modules/typescript/bin/tsc', ['--project', 'studio'])
run('cargo', ['fmt', '--all', '--check'])
// A macro declares these modules, so cargo does not find them.
const cwd = path.join(root, 'crates/agents/src/adapters')
const adapters = fs.readdirSync(cwd, { recursive: true }).filter((name) => name.endsWith('.rs'))
run('rustfmt', ['--check', '--edition', '2024', ...adapters], { cwd })
run('cargo', [
  'clippy',
  ...['--locked', '--workspace', '--all-targets', '--target', target],
  ...['--', '-D', 'warnings'],
])
