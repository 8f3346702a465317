// The formatters, linters and type checker, quickest first.
import { hostTarget } from './cargo.js'
import { installDependencies } from './dependencies.js'
import { node, run } from './shell.js'

const target = hostTarget()
installDependencies()
node('node_modules/@biomejs/biome/bin/biome', ['check', '--error-on-warnings'])
node('node_modules/typescript/bin/tsc', ['--noEmit'])
node('node_modules/typescript/bin/tsc', ['--project', 'studio'])
run('cargo', ['fmt', '--all', '--check'])
run('cargo', [
  'clippy',
  ...['--locked', '--workspace', '--all-targets', '--target', target],
  ...['--', '-D', 'warnings'],
])
