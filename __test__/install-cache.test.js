// The per-user cache of agents, filled by the real npm from a registry that the test serves.
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { once } from 'node:events'
import fs from 'node:fs'
import http from 'node:http'
import path from 'node:path'
import { after, test } from 'node:test'
import { needsDocker, project, scratch, until } from './support/project.js'

const AGENT = `#!/usr/bin/env node
const answers = {
  initialize: { protocolVersion: 1, agentCapabilities: {} },
  'session/new': { sessionId: 's' },
  'session/prompt': { stopReason: 'end_turn' },
}
require('node:readline').createInterface(process.stdin).on('line', (line) => {
  const { id, method } = JSON.parse(line)
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: '2.0', id, result: answers[method] ?? {} }))
})
`

/** A registry with one agent. Its downloads wait until `release()`. */
async function registry() {
  const dir = scratch()
  const scripts = { postinstall: `touch ${dir}/script-ran` }
  const manifest = { name: 'tiny-agent', version: '1.0.0', bin: { 'tiny-agent': 'a.js' }, scripts }
  fs.mkdirSync(`${dir}/package`)
  fs.writeFileSync(`${dir}/package/package.json`, JSON.stringify(manifest))
  fs.writeFileSync(`${dir}/package/a.js`, AGENT)
  const tarball = execFileSync('tar', ['-cz', '-C', dir, 'package'])

  const self = { downloads: 0, scriptRan: () => fs.existsSync(`${dir}/script-ran`) }
  const released = new Promise((resolve) => {
    self.release = resolve
  })
  const server = http.createServer(async (request, response) => {
    if (request.url === '/a.tgz') {
      self.downloads++
      await released
      return response.end(tarball)
    }
    const version = { ...manifest, hasInstallScript: true, dist: { tarball: `${url}/a.tgz` } }
    response.end(JSON.stringify({ name: manifest.name, versions: { '1.0.0': version } }))
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  const url = `http://127.0.0.1:${server.address().port}`
  after(() => server.close().closeAllConnections())

  const cache = scratch()
  const names = (folder) => fs.readdirSync(path.join(cache, 'agents', folder))
  return Object.assign(self, {
    cache,
    entries: () => names('').filter((name) => !name.startsWith('.')),
    staged: () => names('.staging'),
    // With a cache of its own, npm cannot hide a second install.
    options: () => ({
      env: { REEVAL_CACHE_DIR: cache, npm_config_registry: url, npm_config_cache: scratch() },
    }),
  })
}

const using = (version) =>
  project({
    'reeval.config.ts': `import { defineConfig } from 'reeval'
      import { acp } from 'reeval/harness'
      const harness = acp({ id: 'tiny', model: 'm', install: 'tiny-agent@${version}', command: 'tiny-agent' })
      export default defineConfig({ harness })`,
    'evals/a.eval.ts': `import { evaluate, expect } from 'reeval'
      evaluate('a', async (c) => expect((await c.send('Go.')).status).toBe('finished'))`,
  })

test('two first runs at once share one install, and no install script runs', async () => {
  const npm = await registry()
  const runs = [using('1.0.0'), using('1.0.0')].map((p) =>
    p.start(['run', '--local'], npm.options()),
  )
  const begun = ({ seen }) => seen.output.includes('1 attempt')
  await until(() => npm.downloads > 0 && runs.every(begun), 'both runs to begin')
  assert.deepEqual(npm.entries(), [])
  npm.release()
  for (const { code, output } of await Promise.all(runs.map((run) => run.done))) {
    assert.equal(code, 0, output)
  }
  assert.deepEqual([npm.downloads, npm.entries().length, npm.staged()], [1, 1, []])
  assert.equal(npm.scriptRan(), false)
})

test('a run that is killed while installing leaves nothing half-made', async () => {
  const [npm, p] = [await registry(), using('1.0.0')]
  const killed = p.start(['run', '--local'], { ...npm.options(), detached: true })
  await until(() => npm.downloads > 0, 'the download')
  process.kill(-killed.child.pid, 'SIGKILL')
  await killed.done
  assert.deepEqual([npm.entries().length, npm.staged().length], [0, 1])

  npm.release()
  ;(await p.run(['--local'], npm.options())).passed('a')
  assert.deepEqual([npm.entries().length, npm.staged()], [1, []])
})

test('a failed install says why', async () => {
  const npm = await registry()
  const { code, output } = await using('2.0.0').reeval(['run', '--local'], npm.options())
  assert.equal(code, 3, output)
  assert.match(output, /installing tiny.*No matching version found for tiny-agent@2\.0\.0/s)
  assert.deepEqual([npm.entries(), npm.staged()], [[], []])
})

test(
  'an agent that was installed under a strict umask runs in a container',
  needsDocker,
  async () => {
    const npm = await registry()
    npm.release()
    const prefix = ['sh', '-c', 'umask 077 && exec "$@"', 'sh']
    ;(await using('1.0.0').run([], { ...npm.options(), prefix })).passed('a')
  },
)
