import assert from 'node:assert/strict'
import fs from 'node:fs'
import path from 'node:path'
import { test } from 'node:test'
import { client } from './support/engine.js'
import { config, needsDocker, project, until } from './support/project.js'

/** Starts a run of four attempts, and resolves once the first is done and the second is busy. */
async function busyRun(sandbox, cleanUp) {
  const p = project({
    'reeval.config.ts': config(`sandbox: ${sandbox}, concurrency: 1, runs: 4`),
    'evals/a.eval.ts': `import fs from 'node:fs'
import { evaluate } from 'reeval'
evaluate('works', async (c) => {
  await c.send('Go.')
  if (c.attempt.n === 1) return
  c.defer(async () => { fs.writeFileSync('cleaned', String(c.signal.aborted)); ${cleanUp} })
  const busy = c.exec('sleep 600')
  fs.writeFileSync('busy', '')
  await busy
})`,
  })
  const run = p.start(['run'])
  const has = (name) => fs.existsSync(path.join(p.dir, name))
  await until(() => has('busy'), 'the second attempt')
  return { p, run, has }
}

async function assertSaved(p) {
  const record = await p.record()
  assert.equal(record.status, 'interrupted')
  assert.deepEqual(
    record.evals[0].attempts.map(({ outcome, error }) => error?.kind ?? outcome),
    ['pass', 'aborted', 'skipped', 'skipped'],
  )
  assert.equal(fs.readFileSync(path.join(p.dir, 'cleaned'), 'utf8'), 'true')
  return record
}

for (const [signal, code] of [
  ['SIGINT', 130],
  ['SIGTERM', 143],
]) {
  test(`${signal} cancels what runs, skips the rest and saves the run`, async () => {
    const { p, run } = await busyRun('fakeSandbox()', '')
    run.child.kill(signal)
    assert.equal((await run.done).code, code)
    await assertSaved(p)
  })
}

for (const twice of [false, true]) {
  test(`Ctrl-C ${twice ? 'twice' : 'once'} leaves no container`, needsDocker, async () => {
    const { p, run, has } = await busyRun('docker()', twice ? 'await new Promise(() => {})' : '')
    const containers = async () => (await client().containersOf(run.child.pid)).length
    assert.ok((await containers()) > 0)
    run.child.kill('SIGINT')
    await until(() => has('cleaned'), 'the deferred function')
    const again = twice && setInterval(() => run.child.kill('SIGINT'), 400)
    const { code } = await run.done
    clearInterval(again)
    assert.equal(code, 130)
    await assertSaved(p)
    await until(async () => (await containers()) === 0, 'the containers to go', 10_000)
  })
}
