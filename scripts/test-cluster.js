// Builds, starts a Docker engine and a Kubernetes cluster, runs __test__/cluster/ and stops them.
//
//   npm run test:cluster -- [--prebuilt] [<part of a test file's name>...]
//
// An engine or a cluster that was already running is left running.
import fs from 'node:fs'
import path from 'node:path'
import { parseArgs } from 'node:util'
import { fail, node, root, spawn } from './shell.js'

const { values: options, positionals: parts } = parseArgs({
  allowPositionals: true,
  options: { prebuilt: { type: 'boolean' } },
})

const files = fs
  .readdirSync(path.join(root, '__test__/cluster'))
  .filter((name) => parts.length === 0 || parts.some((part) => name.includes(part)))
  .map((name) => path.join('__test__/cluster', name))
if (files.length === 0) fail(`no file in __test__/cluster matches ${parts.join(', ')}`)

if (!options.prebuilt) node('scripts/build.js', ['--debug'])

const WITH_CLUSTER = `
  stop() {
    [ -n "$had_cluster" ] || scripts/cluster down
    [ -n "$had_engine" ] || scripts/engine down
  }
  scripts/cluster run true 2>/dev/null && had_cluster=1
  [ -e "\${REEVAL_ENGINE_DIR:-/var/tmp/reeval-engine}/engine.pid" ] && had_engine=1
  trap stop EXIT
  variables=$(scripts/cluster up) && eval "$variables" && "$@"`

// One file at a time: some stop the kubelet, and pods reach only the newest test's mocks.
const tests = ['--test', '--test-reporter=spec', '--test-concurrency=1', ...files]
const { status } = spawn('bash', ['-c', WITH_CLUSTER, 'bash', process.execPath, ...tests], {
  stdio: 'inherit',
})
if (status !== 0) fail('some tests failed')
