import assert from 'node:assert/strict'
import fs from 'node:fs'
import path from 'node:path'
import { test } from 'node:test'
import { agentNetwork } from './support/agents.js'
import { client } from './support/engine.js'
import { needsNetwork } from './support/network.js'
import { bareConfig, refused } from './support/plans.js'
import { config, needsDocker, project, until } from './support/project.js'
import { gitIn } from './support/results.js'

const outcomes = (record) => record.evals.flatMap((entry) => entry.attempts.map((a) => a.outcome))

/** Six attempts that log their number. The fourth hangs while the file `hang` exists. */
function hanging(sandbox) {
  const p = project({
    'reeval.config.ts': config(`sandbox: ${sandbox}, concurrency: 1`),
    hang: '',
    'evals/other.eval.ts': `import { evaluate } from 'reeval'
evaluate('filtered out', async () => {})`,
    'evals/a.eval.ts': `import fs from 'node:fs'
import { evaluate, expect } from 'reeval'
evaluate('works', async (c) => {
  await c.send('Go.')
  fs.appendFileSync('ran', String(c.attempt.n))
  if (c.attempt.n === 4 && fs.existsSync('hang')) await c.exec('sleep 600')
  expect(c.attempt.n).not.toBe(2)
})`,
  })
  const file = (name) => path.join(p.dir, name)
  const ran = () => (fs.existsSync(file('ran')) ? fs.readFileSync(file('ran'), 'utf8') : '')
  async function startAndHang() {
    const run = p.start(['run', 'a.eval', '--runs', '6'])
    await until(() => ran() === '1234', 'the fourth attempt')
    const [, id] = run.seen.output.match(/run (\d{8}T\S+)/)
    await until(async () => outcomes(await p.record(id))[2] === 'pass', 'the third result')
    return { ...run, id }
  }
  return { p, ran, startAndHang, unhang: () => fs.rmSync(file('hang')) }
}

test('a run killed after 3 of 6 attempts resumes with the other 3', needsDocker, async () => {
  const { p, ran, startAndHang, unhang } = hanging('docker()')
  const run = await startAndHang()
  const live = await p.reeval(['run', '--resume', run.id])
  assert.equal(live.code, 2)
  assert.match(live.stderr, /it is still running/)
  run.child.kill('SIGKILL')
  await run.done

  const killed = await p.record()
  assert.equal(killed.status, 'interrupted')
  assert.deepEqual(outcomes(killed), ['pass', 'fail', 'pass', 'skipped', 'skipped', 'skipped'])
  const gone = async () => (await client().containersOf(run.child.pid)).length === 0
  await until(gone, 'the containers to go')

  unhang()
  const { record, code } = await p.run(['--resume'])
  assert.deepEqual(
    [code, ran(), record.runId, record.status],
    [1, '1234456', killed.runId, 'complete'],
  )
  assert.deepEqual([record.summary.pass, record.summary.fail], [5, 1])
  assert.equal(record.cost.outputTokens, 2 * killed.cost.outputTokens)
  assert.deepEqual(
    record.evals[0].attempts.map((attempt) => attempt.seq),
    [1, 2, 3, 4, 5, 6],
  )
})

test('--resume refuses a changed eval, other filters and a complete run, and loses nothing', async () => {
  const { p, startAndHang, unhang } = hanging('fakeSandbox()')
  const run = await startAndHang()
  run.child.kill('SIGINT')
  await run.done
  unhang()
  async function refused(args, message) {
    const { code, stderr } = await p.reeval(['run', ...args])
    assert.equal(code, 2)
    assert.match(stderr, message)
  }
  const source = fs.readFileSync(path.join(p.dir, 'evals/a.eval.ts'), 'utf8')
  p.write({ 'evals/a.eval.ts': source.replace('toBe(2)', 'toBe(9)') })
  await refused(['--resume'], /the source of .* changed since/)
  p.write({ 'evals/a.eval.ts': source })
  await refused(['--resume', '--runs', '2'], /cannot be used with '--runs/)
  assert.equal((await p.run(['--resume'])).record.summary.pass, 5)
  await refused(['--resume'], /--resume needs a run that was killed/)
  await refused(['--retry-errors', 'latest'], /needs a complete run with infra errors/)
})

test('--retry-errors runs only the infra errors again, in place', async () => {
  const p = project({
    'reeval.config.ts': config('retries: 0, runs: 3, concurrency: 1'),
    'evals/a.eval.ts': `import { evaluate, InfraError } from 'reeval'
evaluate('a', async (c) => {
  if (process.env.DOWN && c.attempt.n > 1) throw new InfraError('down')
})`,
  })
  const first = await p.run([], { env: { DOWN: '1' } })
  assert.equal(first.code, 3)
  const second = await p.run(['--retry-errors'])
  assert.deepEqual([second.code, second.record.runId], [0, first.record.runId])
  assert.deepEqual(outcomes(second.record), ['pass', 'pass', 'pass'])
  assert.deepEqual(second.attempt('a'), first.attempt('a'))
})

test('a run is not taken up again with another script, skill or workspace', async () => {
  const repository = project({ 'app.js': 'one' })
  const git = gitIn(repository.dir)
  const files = (reply, skill, more = '') => ({
    'reeval.config.ts': config(`retries: 0, runs: 2,
      harness: fakeHarness({ script: [[{ reply: '${reply}' }]], ${more} }),
      environment: defineEnvironment('e', ({ git, skill }) => ({
        skills: [skill.local('skills')],
        workspace: git('file://${repository.dir}', { ref: 'main' }),
      }))`),
    'skills/tidy/SKILL.md': `---\ndescription: Tidies.\n---\n${skill}`,
  })
  const p = project({
    ...files('One.', 'One.'),
    'evals/a.eval.ts': `import { evaluate, InfraError } from 'reeval'
evaluate('a', (c) => {
  if (process.env.DOWN && c.attempt.n > 1) throw new InfraError('down')
})`,
  })
  async function retry(changed, code, message) {
    p.write(changed)
    const result = await p.reeval(['run', '--retry-errors'])
    assert.equal(result.code, code, result.output)
    assert.match(result.output, message)
  }
  await p.reeval(['run'], { env: { DOWN: '1' } })
  await retry(files('Two.', 'One.'), 2, /the harness of .* changed since/)
  await retry(files('One.', 'Two.'), 2, /the environment of .* changed since/)
  repository.write({ 'app.js': 'two' })
  git('commit', '--all', '--message', 'Move the branch')
  await retry(files('One.', 'One.'), 2, /a skill, a plugin or the workspace of .* changed since/)
  git('reset', '--hard', 'HEAD~')
  await retry(files('One.', 'One.', "startTimeout: '5m'"), 0, /^1 pass$/m)
})

test('a run is not resumed with other params or another router', needsNetwork, async () => {
  const using = (fast, router) => ({
    'reeval.config.ts':
      bareConfig(`sandbox: local(), concurrency: 4, runs: 2, gateway: [direct(), ${router}],
      harness: [cursor({ model: 'm', params: { fast: '${fast}' } }), codex({ model: 'm' })]`),
  })
  const p = project({
    ...using(false, 'openrouter()'),
    'evals/a.eval.ts': `import { evaluate } from 'reeval'
evaluate('a', (c) => new Promise((resolve) => c.attempt.n === 1 && resolve()))`,
  })
  const env = {
    CURSOR_API_KEY: 'canary-1',
    OPENROUTER_API_KEY: 'canary-2',
    AI_GATEWAY_API_KEY: 'canary-3',
  }
  const options = (await agentNetwork()).options({ env })
  const first = p.start(['run'], options)
  await until(() => first.seen.output.match(/\] pass /g)?.length === 2, 'a result for each agent')
  first.child.kill('SIGKILL')
  await first.done
  for (const changed of [using(true, 'openrouter()'), using(false, 'vercel()')]) {
    p.write(changed)
    assert.match(await refused(p, ['--resume'], options), /the harness of .* changed since/)
  }
  p.write(using(false, 'openrouter()'))
  const same = p.start(['run', '--resume'], options)
  await until(() => /^plan /m.test(same.seen.output), 'the unchanged run to go on')
  same.child.kill('SIGKILL')
})

test('the time that a run has taken counts against budget.duration when it is resumed', async () => {
  const within = (duration) => ({
    'reeval.config.ts': config(`concurrency: 1, runs: 2, budget: { duration: ${duration} }`),
  })
  const p = project({
    ...within(300),
    'evals/a.eval.ts': `import { evaluate } from 'reeval'
evaluate('a', () => new Promise((resolve) => setTimeout(resolve, 350)))`,
  })
  const passes = async (...args) => (await p.run(args)).record.summary.pass
  assert.deepEqual([await passes(), await passes('--resume')], [1, 1])
  p.write(within(60_000))
  assert.equal(await passes('--resume'), 2)
})
