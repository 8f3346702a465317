// Runs on their way to a team server: as they go, by `reeval push`, and through faults.
import assert from 'node:assert/strict'
import { createHash, randomBytes } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import { describe, test } from 'node:test'
import { config, project, until } from './support/project.js'
import { gitIn, steered } from './support/results.js'
import { teamServer } from './support/team.js'
import { assertMirrors, digests, listener, relay } from './support/uploads.js'

const server = await teamServer()
const [ana, bo] = [await server.key('ana'), await server.key('bo')]
const newest = async (name) => (await server.runs(ana, name))[0]

/** Three attempts. The last waits while the file `hold` exists. */
function held(runs = 3) {
  const p = project({
    'reeval.config.ts': config(`concurrency: 1, runs: ${runs}`),
    hold: '',
    'evals/a.eval.ts': `import fs from 'node:fs'
import { evaluate } from 'reeval'
evaluate('works', async (c) => {
  await c.send('Use ' + process.env.REEVAL_API_KEY)
  while (c.attempt.n === ${runs} && fs.existsSync('hold')) await new Promise((go) => setTimeout(go, 100))
})`,
  })
  return { ...p, release: () => fs.rmSync(path.join(p.dir, 'hold')) }
}

/** Starts it, and waits until the server shows two results. */
async function begin(p, name) {
  const run = p.start(['run'], { env: server.env(ana, name) })
  const row = await until(async () => {
    const row = await newest(name)
    return row?.summary.pass === 2 && row
  }, 'two results on the server')
  return { ...run, row }
}

// The first waits ten seconds for a silent server, and the rest run meanwhile.
describe('uploads', { concurrency: 4 }, () => {
  test('no broken server changes a result, and push then uploads each run once', async (t) => {
    const p = steered(['a'])
    const elsewhere = await listener(t)
    const answering = (head) =>
      listener(t, (socket) => socket.once('data', () => socket.end(`HTTP/1.1 ${head}\r\n\r\n<p>`)))
    const at = ({ url }) => ({ ...server.env(ana, 'later'), REEVAL_URL: url })
    const cases = [
      [at(await listener(t, (socket) => socket.destroy())), /the connection to \S+ broke/],
      [at(await listener(t)), /did not answer in time/],
      [at(await answering('502 Bad Gateway')), /answered 502 Bad Gateway\. Upload it later/],
      [at(await answering('200 OK')), /does not answer as a team server does/],
      [at(await answering(`307 Moved\r\nLocation: ${elsewhere.url}`)), /with a redirect/],
      [server.env('reeval_key_mistyped', 'later'), /refused REEVAL_API_KEY/],
    ]
    const run = async ([env, why], index) => {
      const fails = index % 2
      const { code, stderr } = await p.reeval(['run'], { env: { ...env, a: 'pf'[fails] } })
      assert.equal(code, fails, stderr)
      assert.match(stderr, /warning: the run is saved here, but not on the team server: /)
      assert.match(stderr, why)
    }
    await Promise.all(cases.map(run))
    assert.equal(elsewhere.count(), 0)

    const push = (env, ...runs) => p.reeval(['push', ...runs], { env })
    assert.deepEqual([(await push(cases[0][0])).code, (await push(cases[5][0])).code], [3, 2])
    const env = server.env(ana, 'later')
    assert.match((await push(env, 'latest', 'latest')).stdout, /^1 run uploaded, 0 already/m)
    const twice = await Promise.all([push(env), push(env)])
    assert.deepEqual([twice[0].code, twice[1].code], [0, 0])
    assert.match((await push(server.env(bo, 'later'))).stdout, /^0 runs uploaded, 6 already/)
    assertMirrors(server, 'later', p)
  })

  test('a run appears as it goes, with its files, and ends up whole', async () => {
    const p = held()
    const { row, done, seen } = await begin(p, 'live')
    const link = `${server.url}/projects/live/#/runs/${row.id}`
    assert.deepEqual([row.state, row.local], ['running', false])
    await until(() => seen.output.includes(`follow it at ${link}\n`), 'the link')
    const { files } = (await p.record(row.id)).evals[0].attempts[0]
    const shown = await server.fetch(
      `/projects/live/data/runs/${row.id}/${files.transcript.path}`,
      bo,
    )
    const transcript = await shown.text()
    assert.match(transcript, /Use \[REDACTED\]/)
    const push = await p.reeval(['push'], { env: server.env(ana, 'live') })
    assert.match(push.stderr, /skipped \S+ it is still running/)

    p.release()
    const { code, stderr } = await done
    assert.deepEqual([code, stderr], [0, `uploaded ${link}\n`])
    await until(async () => (await newest('live')).state === 'complete', 'the end')
    assertMirrors(server, 'live', p)
  })

  test('a killed run is pushed as stopped, and --resume finishes the same run', async () => {
    const [p, env] = [held(), server.env(ana, 'resumed')]
    const { child, done, row } = await begin(p, 'resumed')
    child.kill('SIGKILL')
    await done
    assert.match((await p.reeval(['push'], { env })).stdout, /^1 run uploaded, 0 already/m)
    assert.match((await p.reeval(['push'], { env })).stdout, /^0 runs uploaded, 1 already/m)
    await until(async () => (await newest('resumed')).state === 'stopped', 'it to stop')
    assertMirrors(server, 'resumed', p)

    p.release()
    const { record } = await p.run(['--resume'], { env })
    assert.deepEqual([record.runId, record.summary.pass], [row.id, 3])
    assertMirrors(server, 'resumed', p)
  })

  test('--retry-errors updates the run, but only for its own member', async () => {
    const [p, env] = [steered(['a'], 'runs: 2'), server.env(ana, 'retried')]
    await p.reeval(['run'], { env: { ...env, a: 'ii' } })
    const theirs = await p.reeval(['run', '--retry-errors'], {
      env: { ...server.env(bo, 'retried'), a: 'pi' },
    })
    assert.match(theirs.stderr, /not on the team server: .* This run belongs to ana/)
    assert.equal((await newest('retried')).summary.infraError, 2)
    assert.equal((await p.reeval(['run', '--retry-errors'], { env })).code, 0)
    assertMirrors(server, 'retried', p)
  })

  test('Ctrl-C ends the wait for a server that has frozen, and keeps the exit code', async () => {
    const [p, frozen] = [held(), await teamServer()]
    const { child, seen, done } = p.start(['run'], { env: frozen.env(await frozen.key()) })
    await until(() => seen.output.includes('follow it at'), 'the link')
    frozen.process.child.kill('SIGSTOP')
    p.release()
    await until(() => seen.stdout.endsWith('1 pass\n'), 'the results')
    child.kill('SIGINT')
    const { code, stderr } = await done
    assert.equal(code, 0)
    assert.match(stderr, /the upload had not finished\. Upload it later with `reeval push 2/)
  })

  test("a member's uncommitted changes stay on their machine", async () => {
    const p = held()
    gitIn(p.dir)
    fs.appendFileSync(path.join(p.dir, 'reeval.config.ts'), '// work in progress\n')
    const patches = (dir) => Object.keys(digests(dir)).filter((name) => name.endsWith('.patch'))
    const theirs = () => patches(path.join(server.data, 'projects/dirty'))
    const { done } = await begin(p, 'dirty')
    assert.deepEqual(theirs(), [])
    p.release()
    assert.match((await done).stderr, /^uploaded /)
    assert.deepEqual([theirs(), patches(path.join(p.dir, '.reeval')).length], [[], 1])
  })

  test('push sends a run to its own project, and one made with no key only when named', async () => {
    const p = steered(['a'])
    const keyless = (await p.run()).record.runId
    const keyed = (await p.run([], { env: server.env('reeval_key_mistyped', 'own') })).record.runId
    const push = (...runs) => p.reeval(['push', ...runs], { env: server.env(ana, 'current') })
    const ids = (name) => server.json(`/api/projects/${name}/runs`, ana)
    const both = async () =>
      (await Promise.all(['own', 'current'].map(ids))).map((runs) => runs.map(({ id }) => id))
    assert.match((await push()).stdout, /^1 run uploaded.*\nleft out 1 run made with no key/m)
    assert.deepEqual(await both(), [[keyed], []])
    await push(keyless, keyed)
    assert.deepEqual(await both(), [[keyed], [keyless]])
  })

  /** A saved run, whose attempts' transcripts have been replaced by `contents`. */
  async function runWith(contents) {
    const p = steered(['a'], `runs: ${contents.length}`)
    const { record } = await p.run()
    const dir = path.join(p.dir, '.reeval/runs', record.runId)
    const files = record.evals[0].attempts.map(({ files: { transcript } }, index) => {
      fs.writeFileSync(path.join(dir, transcript.path), contents[index])
      transcript.sha256 = createHash('sha256').update(contents[index]).digest('hex')
      return path.join(dir, transcript.path)
    })
    fs.writeFileSync(`${dir}.json`, JSON.stringify(record))
    return { p, files }
  }

  test('an upload that breaks goes on from the files that arrived', async (t) => {
    const FILE = 256 << 10
    const { p, files } = await runWith(Array.from({ length: 8 }, () => randomBytes(FILE)))
    const sixth = files[5].replace(p.dir, path.join(server.data, 'projects/cut'))
    const hasSixth = () => fs.existsSync(sixth.replace('/runs/', '/staging/'))
    let [total, isCut] = [0, false]
    const { url } = await relay(t, server.port, async (sent, socket) => {
      total = sent
      if (isCut || sent < 6 * FILE) return
      isCut = true
      socket.pause()
      await until(hasSixth, 'five files to arrive')
      socket.destroy()
    })
    const env = { ...server.env(ana, 'cut'), REEVAL_URL: url }
    assert.equal((await p.reeval(['push', 'latest'], { env })).code, 0)
    assert.ok(isCut && total < 11 * FILE, `${total} bytes`)
    assertMirrors(server, 'cut', p)
  })

  test('only what the record holds is sent, and nothing past a limit', async () => {
    const { p, files } = await runWith(['kept', 'edited', 'linked'])
    const env = server.env(ana, 'odd')
    const push = () => p.reeval(['push', 'latest'], { env })
    fs.truncateSync(files[1], 513 << 20)
    const large = await push()
    assert.equal(large.code, 1)
    assert.match(large.stderr, /2\/transcript.jsonl is over the limit of 512.0 MB/)

    fs.writeFileSync(files[1], 'a secret')
    fs.rmSync(files[2])
    p.write({ outside: 'linked' })
    fs.symlinkSync(path.join(p.dir, 'outside'), files[2])
    assert.match((await push()).stderr, /is a link out of the run's folder/)

    fs.rmSync(files[2])
    fs.writeFileSync(`${files[0]}.stray`, '')
    assert.match((await push()).stderr, /left out 1 file changed since the run/)
    const names = Object.keys(digests(path.join(server.data, 'projects/odd')))
    const transcripts = names.filter((name) => name.includes('transcript.jsonl'))
    assert.match(transcripts.join(), /^[^,]+\/1\/transcript.jsonl$/)
  })
})

test('twenty runners upload while the server is killed and restarted, and each run is whole, once', async () => {
  const own = await teamServer()
  const env = own.env(await own.key())
  const runners = Array.from({ length: 20 }, () => held(4))
  const runs = runners.map((p) => p.start(['run'], { env }))
  const scratch = path.join(own.data, 'projects/shop/.reeval')
  const count = (folder) =>
    fs.existsSync(path.join(scratch, folder))
      ? fs.readdirSync(path.join(scratch, folder)).length
      : 0
  async function crashWhen(probe, what) {
    await until(probe, what, 180_000)
    assert.equal((await own.kill()).signal, 'SIGKILL')
    await own.start()
  }
  await crashWhen(() => count('staging') >= 5, 'the first uploads')
  const isFollowed = ({ seen }) => seen.output.includes('follow it at')
  await crashWhen(() => runs.every(isFollowed), 'every run to be on the server')
  for (const p of runners) p.release()
  await crashWhen(() => count('runs') >= 2, 'the first saved run')

  for (const [index, { code, stderr }] of (
    await Promise.all(runs.map((it) => it.done))
  ).entries()) {
    assert.equal(code, 0, stderr)
    // On a busy machine the server may be away for longer than a runner waits.
    if (stderr.includes('Upload it later')) await runners[index].reeval(['push'], { env })
    else assert.match(stderr, /^uploaded /)
  }
  assertMirrors(own, 'shop', ...runners)
  const rows = await own.runs(env.REEVAL_API_KEY)
  const results = rows.map(({ state, summary }) => `${state} ${summary.pass}`)
  assert.deepEqual(results, Array(20).fill('complete 4'))
})
