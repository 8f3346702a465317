// CI's baselines, from a team server and with no history in the checkout.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import path from 'node:path'
import { describe, test } from 'node:test'
import { gitIn, steered } from './support/results.js'
import { teamServer } from './support/team.js'
import { listener, relay } from './support/uploads.js'

const server = await teamServer()
const key = await server.key('ci')
const GATE = ['--fail-on', 'regressed']

/** A repository, and `job(args, env)` to run a command in CI, on a checkout with no runs. */
function repository(name) {
  const p = steered(['a', 'b'])
  const git = gitIn(p.dir)
  const inCi = (env) => ({ env: { ...server.env(key, name), CI: 'true', ...env } })
  function forget() {
    for (const dir of ['.reeval', 'evals/.history']) {
      fs.rmSync(path.join(p.dir, dir), { recursive: true, force: true })
    }
  }
  async function job(args, env) {
    forget()
    const result = await p.reeval([...args, '--json'], inCi(env))
    return { ...result, ...JSON.parse(result.stdout || '{}') }
  }
  const commit = () => git('commit', '--allow-empty', '--message', `Change ${Math.random()}`)
  return { p, git, commit, inCi, job }
}

describe('baselines on a server', { concurrency: 3 }, () => {
  test('the nearest recorded ancestor is the bar, and a regression does not lower it', async () => {
    const { git, commit, job } = repository('bar')
    const first = await job(['run'], { a: 'f' })
    commit()
    const base = await job(['run', ...GATE], { b: 'p', a: 'f' })
    assert.deepEqual([base.code, base.baseline.base], [0, first.runId])

    // Each of these is newer, and would let `b` fail.
    git('switch', '--create', 'side')
    commit()
    await job(['run'], { b: 'f' })
    git('switch', 'main')
    await job(['run'], { b: 'f', CI: '' })
    await job(['run'], { b: 'f', GITHUB_ACTIONS: 'true', GITHUB_REF: 'refs/pull/1/merge' })
    await job(['run'], { b: 'f', GITHUB_ACTIONS: 'true', GITHUB_BASE_REF: 'main' })
    await job(['run'], { b: 'f', REEVAL_PROJECT: 'another' })
    commit()
    // Nothing says that this one is not on main.
    await job(['run'], { b: 'f' })
    for (const _ of ['once', 'tried again']) {
      const { code, baseline } = await job(['run', ...GATE], { b: 'f' })
      assert.deepEqual([code, baseline.base], [1, base.runId])
    }
    const chosen = await job(['run', ...GATE, '--baseline', first.runId.slice(0, -1)], { a: 'f' })
    assert.deepEqual([chosen.code, chosen.baseline.base], [0, first.runId])
  })

  test('a fall under the default gate is no baseline, nor is a run that could not be compared', async () => {
    const { p, commit, job, inCi } = repository('default')
    const base = await job(['run'])
    commit()
    assert.equal((await job(['run'], { b: 'f' })).code, 1)
    commit()
    const refused = { REEVAL_API_KEY: 'reeval_key_mistyped' }
    const unseen = await job(['run', '--fail-on', 'never'], { b: 'f', ...refused })
    assert.equal(unseen.code, 0, unseen.output)
    assert.match((await p.reeval(['push', unseen.runId], inCi())).stdout, /^1 run uploaded/m)
    commit()
    const { code, baseline } = await job(['run', ...GATE], { b: 'f' })
    assert.deepEqual([code, baseline.base], [1, base.runId])
  })

  test('a local run is marked, exits by its result, and neither gets nor becomes a baseline', async () => {
    const { commit, job } = repository('local')
    const base = await job(['run'], { a: 'f' })
    commit()
    const passing = await job(['run', '--local', '--record'])
    const failing = await job(['run', '--local', ...GATE], { a: 'f' })
    assert.deepEqual([passing.code, failing.code, failing.baseline.base], [0, 1, null])
    const rows = await server.runs(key, 'local')
    assert.deepEqual(
      rows.map(({ id, local }) => [id, local]),
      [failing, passing, base].map(({ runId }) => [runId, runId !== base.runId]),
    )
    const next = await job(['run', ...GATE], { a: 'f' })
    assert.deepEqual([next.code, next.baseline.base], [0, base.runId])
    const chosen = await job(['run', '--baseline', passing.runId])
    assert.equal(chosen.code, 2)
    assert.match(chosen.stderr, /is a local run, which is never a baseline/)
  })

  test('a merged run is compared and uploaded, and becomes the next baseline', async () => {
    const { p, commit, job, inCi } = repository('merged')
    const base = await job(['run'], { a: 'f' })
    commit()
    const shard = async (share) => {
      const args = ['run', '--json', '--fail-on', 'never', '--shard', share]
      return JSON.parse((await p.reeval(args, inCi({ a: 'f' }))).stdout).runId
    }
    fs.rmSync(path.join(p.dir, 'evals/.history'), { recursive: true })
    const shards = await Promise.all(['1/2', '2/2'].map(shard))
    const merging = await p.reeval(['merge', ...shards, ...GATE, '--json'], inCi())
    const merged = JSON.parse(merging.stdout)
    assert.deepEqual([merging.code, merged.baseline.base], [0, base.runId])
    commit()
    assert.equal((await job(['run', ...GATE])).baseline.base, merged.runId)
  })

  test('a run that is recorded by hand and pushed becomes one', async () => {
    const { p, commit, job, inCi } = repository('by-hand')
    const { runId } = await job(['run'], { CI: '' })
    await p.reeval(['record'])
    assert.match((await p.reeval(['push'], inCi())).stdout, /^1 run uploaded/m)
    commit()
    assert.equal((await job(['run', ...GATE])).baseline.base, runId)
  })

  test('with the server down a run is saved unjudged, and --resume judges it', async (t) => {
    const { p, commit, job, inCi } = repository('unasked')
    const base = await job(['run'], { a: 'f' })
    commit()
    const { url } = await listener(t, (socket) => socket.destroy())
    const { code, output, runId, baseline } = await job(['run', ...GATE], { REEVAL_URL: url })
    assert.deepEqual([code, baseline], [3, null])
    assert.match(output, /can't get the baseline from the team server: .* asked again when/)
    assert.match(output, /not judged, for want of its baseline/)

    assert.match((await p.reeval(['push'], inCi())).stdout, /^1 run uploaded/m)
    const listed = async () => (await server.json('/api/projects/unasked/baselines', key))[0].id
    assert.equal(await listed(), base.runId)
    // Any attempt that ran again would fail.
    const resumed = await p.reeval(['run', '--resume', '--json'], inCi({ b: 'f' }))
    assert.deepEqual([resumed.code, JSON.parse(resumed.stdout).baseline.base], [0, base.runId])
    assert.equal(await listed(), runId)
  })

  test('a server that is back when the run ends judges it', async (t) => {
    const { p, commit, job, inCi } = repository('back')
    const base = await job(['run'])
    commit()
    fs.rmSync(path.join(p.dir, 'evals/.history'), { recursive: true })
    const staged = () => fs.readdirSync(path.join(p.dir, '.reeval/staging')).length > 0
    const { url } = await relay(t, server.port, (_, socket) => staged() || socket.destroy())
    const env = inCi({ REEVAL_URL: url, b: 'f' })
    const { code, stdout, stderr } = await p.reeval(['run', ...GATE, '--json'], env)
    assert.match(stderr, /asked again when the run ends/)
    assert.deepEqual([code, JSON.parse(stdout).baseline.base], [1, base.runId])
  })

  test('a gate whose key is refused fails before any attempt', async () => {
    const { p, job } = repository('refused')
    const { code, stderr } = await job(['run', ...GATE], { REEVAL_API_KEY: 'reeval_key_mistyped' })
    assert.deepEqual([code, fs.existsSync(path.join(p.dir, '.reeval/runs'))], [3, false])
    assert.match(stderr, /can't get the baseline from the team server: .* refused REEVAL_API_KEY/)
  })
})
