// The soak's checks: each must be able to fail.
import assert from 'node:assert/strict'
import { spawnSync } from 'node:child_process'
import path from 'node:path'
import { test } from 'node:test'
import { baseEnv, checkout, needsDocker } from '../support/project.js'

const CHECKS = ['containers', 'processes', 'folders', 'descriptors', 'memory', 'outcomes']

function soak(...args) {
  const command = [path.join(checkout, 'bench/soak/run.js'), '--rounds=2', ...args]
  const { status, stdout, stderr } = spawnSync(process.execPath, command, { env: baseEnv })
  const failed = [...String(stdout).matchAll(/^FAILED (\w+)/gm)].map(([, check]) => check)
  return [{ status, failed }, `${stdout}${stderr}`]
}

test('attempts that end in every way leave nothing behind', needsDocker, () => {
  const [result, output] = soak('--attempts=20')
  assert.deepEqual(result, { status: 0, failed: [] }, output)
})

test('each check of the soak finds its leak', needsDocker, () => {
  const [result, output] = soak('--attempts=2', ...CHECKS.map((check) => `--leak=${check}`))
  assert.deepEqual(result, { status: 1, failed: CHECKS }, output)
})
