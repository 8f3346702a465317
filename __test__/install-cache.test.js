// The per-user cache of agents, filled by the real npm from a registry that the test serves.
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { once } from 'node:events'
import fs from 'node:fs'
import http from 'node:http'
import path from 'node:path'
import { after, test } from 'node:test'
import { checkout, config, needsDocker, project, scratch, until } from './support/project.js'

const adapter = path.join(checkout, 'crates/agents/src/adapters/claude_code.rs')
const PINNED = fs.readFileSync(adapter, 'utf8').match(/claude-code-linux-x64@(\S+)/)[1]

/** A registry in which every package is one tiny program. Its downloads wait until `release()`. */
async function registry() {
  const dir = scratch()
  const scripts = { prepare: `touch ${dir}/script-ran`, postinstall: `touch ${dir}/script-ran` }
  fs.mkdirSync(`${dir}/package`)
  const manifest = { name: 'tiny', version: '0.0.1', scripts }
  fs.writeFileSync(`${dir}/package/package.json`, JSON.stringify(manifest))
  fs.writeFileSync(`${dir}/package/claude`, '#!/bin/sh\necho tiny\n', { mode: 0o700 })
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
    const name = decodeURIComponent(request.url.slice(1))
    const entry = (version) => [version, { name, version, dist: { tarball: `${url}/a.tgz` } }]
    const versions = Object.fromEntries(['0.0.1', PINNED].map(entry))
    response.end(JSON.stringify({ name, versions }))
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  const url = `http://127.0.0.1:${server.address().port}`
  after(() => server.close().closeAllConnections())

  const cache = scratch()
  const names = (folder) => fs.readdirSync(path.join(cache, 'agents', folder))
  return Object.assign(self, {
    cache,
    url,
    entries: () => names('').filter((name) => !name.startsWith('.')),
    staged: () => names('.staging'),
    // With a cache of its own, npm cannot hide a second install.
    options: () => ({
      env: { REEVAL_CACHE_DIR: cache, npm_config_registry: url, npm_config_cache: scratch() },
    }),
  })
}

const using = (version, body = "await c.exec('true')") =>
  project({
    'reeval.config.ts': config(`sandbox: docker(),
      harness: claudeCode({ model: 'sonnet', version: '${version}', script: [[{ reply: 'Hi.' }]] })`),
    'evals/a.eval.ts': `import { evaluate, expect } from 'reeval'
      evaluate('a', async (c) => { ${body} })`,
  })

test('two first runs at once share one install, and no install script runs', async () => {
  const npm = await registry()
  const runs = [using('0.0.1'), using('0.0.1')].map((p) =>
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
  const [npm, p] = [await registry(), using('0.0.1')]
  const killed = p.start(['run', '--local'], { ...npm.options(), detached: true })
  await until(() => npm.downloads > 0, 'the download')
  process.kill(-killed.child.pid, 'SIGKILL')
  await killed.done
  assert.deepEqual([npm.entries().length, npm.staged().length], [0, 1])

  npm.release()
  ;(await p.run(['--local'], npm.options())).passed('a')
  assert.deepEqual([npm.entries().length, npm.staged()], [1, []])
})

test('a run that is interrupted while installing leaves nothing at all', async () => {
  const npm = await registry()
  const run = using('0.0.1').start(['run', '--local'], npm.options())
  await until(() => npm.downloads > 0, 'the download')
  run.child.kill('SIGINT')
  assert.equal((await run.done).code, 130)
  assert.deepEqual([npm.entries(), npm.staged()], [[], []])
})

test("an install follows the project's .npmrc, and no dry run of npm's", async () => {
  const npm = await registry()
  npm.release()
  const p = using('0.0.1')
  p.write({
    '.npmrc': `registry=${npm.url}\n`,
    // A version that is not pinned comes with its dependencies, and then with Node.
    'reeval.config.ts': config(
      "harness: cursor({ model: 'composer-2.5', version: '0.0.1' })",
    ).replace('claudeCode', 'cursor'),
  })
  const { npm_config_registry: _, ...env } = npm.options().env
  const { output } = await p.reeval(['run', '--local'], {
    env: { ...env, CURSOR_API_KEY: 'never-sent', npm_config_dry_run: 'true' },
  })
  assert.equal(npm.downloads, 1, output)
  assert.match(output, /No matching version found for node-/)
})

test('an install does not depend on what npm prints, which npm 12 changed', async () => {
  const npm = await registry()
  npm.release()
  const bin = scratch()
  const real = execFileSync('sh', ['-c', 'command -v npm'], { encoding: 'utf8' }).trim()
  const wrapper = `#!/bin/sh\n'${real}' "$@" >/dev/null && echo '{ "tiny": {} }'\n`
  fs.writeFileSync(path.join(bin, 'npm'), wrapper, { mode: 0o755 })
  const env = { ...npm.options().env, PATH: [bin, process.env.PATH].join(path.delimiter) }
  ;(await using('0.0.1').run(['--local'], { env })).passed('a')
  assert.equal(npm.entries().length, 1)
})

test('a failed install says why', async () => {
  const npm = await registry()
  const { code, output } = await using('2.0.0').reeval(['run', '--local'], npm.options())
  assert.equal(code, 3, output)
  assert.match(output, /installing claude-code 2\.0\.0.*No matching version found/s)
  assert.deepEqual([npm.entries(), npm.staged()], [[], []])
})

test(
  'an agent that was installed under a strict umask runs in a container',
  needsDocker,
  async () => {
    const npm = await registry()
    npm.release()
    const p = using(
      '0.0.1',
      "expect(await c.exec('$(find /reeval/agent -type f -name claude)')).toMatchObject({ stdout: 'tiny\\n' })",
    )
    const prefix = ['sh', '-c', 'umask 077 && exec "$@"', 'sh']
    ;(await p.run([], { ...npm.options(), prefix })).passed('a')
  },
)

test('a pinned version with another checksum is not installed', async () => {
  const npm = await registry()
  npm.release()
  const { code, output } = await using(PINNED).reeval(['run', '--local'], npm.options())
  assert.equal(code, 3, output)
  assert.match(output, /has the checksum sha512-.*Nothing was installed/s)
  assert.deepEqual([npm.entries(), npm.staged()], [[], []])
})
