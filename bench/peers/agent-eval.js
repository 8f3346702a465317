// The Docker driver of @vercel/agent-eval, used as its type declarations describe.
import { execFileSync, spawnSync } from 'node:child_process'
import fs from 'node:fs'
import path from 'node:path'
import { network } from '../../__test__/support/network.js'
import { engine } from '../engine.js'
import { folder, run } from '../project.js'
import { fromNpm } from './install.js'

/** What it asks the engine for under `runtime: 'node20'`, and pulls unless it is there. */
const TAG = 'node:20-slim'
const LABEL = 'ai.reeval.bench'

/** Prints the milliseconds of each attempt or command, by a clock that starts once it has loaded. */
const SCRIPT = `import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { DockerSandboxManager } from '@vercel/agent-eval'

const files = Object.fromEntries(
  Array.from({ length: 20 }, (_, n) => [\`src/file-\${n}.txt\`, randomBytes(1024).toString('hex')]),
)
async function inSandbox(use) {
  const sandbox = await DockerSandboxManager.create({ runtime: 'node20' })
  return use(sandbox).finally(() => sandbox.stop())
}
const succeed = async (sandbox) => assert.equal((await sandbox.runCommand('true')).exitCode, 0)
const attempt = () =>
  inSandbox(async (sandbox) => {
    await sandbox.writeFiles(files)
    for (let n = 0; n < 10; n++) await succeed(sandbox)
    assert.equal(await sandbox.readFile('src/file-7.txt'), files['src/file-7.txt'])
  })

const { work, count, atOnce } = JSON.parse(process.argv[2])
async function timeEach(step) {
  const start = performance.now()
  let left = count
  await Promise.all(Array.from({ length: atOnce }, async () => { while (left-- > 0) await step() }))
  console.log((performance.now() - start) / count)
}
await (work === 'attempts' ? timeEach(attempt) : inSandbox((one) => timeEach(() => succeed(one))))
`

/** Gives `TAG` to reeval's base image with an `apt-get` that does nothing, until the process ends. */
function lendImage(endpoint) {
  const docker = (...args) =>
    execFileSync('docker', ['--host', endpoint, ...args], { encoding: 'utf8' }).trim()
  const ours = `--filter=label=${LABEL}`
  if (docker('images', '--quiet', TAG) !== docker('images', '--quiet', ours, TAG)) {
    throw new Error(
      `the peer needs the tag ${TAG}, which is taken. Use the engine of scripts/engine`,
    )
  }
  function remove() {
    const containers = docker('ps', '--quiet', ours).split('\n').filter(Boolean)
    // One may end by itself meanwhile, which is no reason to keep the tag.
    if (containers.length > 0) spawnSync('docker', ['--host', endpoint, 'kill', ...containers])
    if (docker('images', '--quiet', ours, TAG)) docker('rmi', '--force', TAG)
  }
  remove()
  const base = process.env.REEVAL_BASE_IMAGE || 'node:22-bookworm'
  const disarm = ['ln', '-sf', '/bin/true', '/usr/bin/apt-get']
  const container = docker('create', '--pull=never', '--network=none', base, ...disarm)
  docker('start', '--attach', container)
  // It runs npm in each sandbox, which must not look for a newer npm. reeval's own never does.
  const changes = [`LABEL ${LABEL}=peer`, 'ENV NPM_CONFIG_UPDATE_NOTIFIER=false']
  docker('commit', ...changes.map((change) => `--change=${change}`), container, TAG)
  docker('rm', container)
  process.on('exit', remove)
}

let isLent = false

/** Each of its functions gives the milliseconds that one of `count` took. */
export async function agentEval() {
  const installed = await fromNpm('@vercel/agent-eval', '2.2.1')
  const { endpoint } = await engine()
  if (!isLent) lendImage(endpoint)
  isLent = true
  const cwd = folder({ 'peer.js': SCRIPT })
  fs.symlinkSync(path.join(installed, 'node_modules'), path.join(cwd, 'node_modules'))
  const { prefix } = await network()
  const env = { PATH: process.env.PATH, DOCKER_HOST: endpoint }
  const timing =
    (work) =>
    async (count, atOnce = 1) => {
      const script = [process.execPath, 'peer.js', JSON.stringify({ work, count, atOnce })]
      return Number(await run([...prefix, ...script], { cwd, env }))
    }
  return { attempts: timing('attempts'), commands: timing('commands') }
}
