// Masking protects secrets, and changes no id, verdict or replay.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import path from 'node:path'
import { test } from 'node:test'
import { agentNetwork, agentProject, needsAgents, provider } from './support/agents.js'
import { config, project, scratch, until } from './support/project.js'

const IMPORTS = `import { defineEnvironment, evaluate, expect, group, secret, skill } from 'reeval'\n`

function everythingIn(dir) {
  const files = fs.readdirSync(dir, { recursive: true }).map((name) => path.join(dir, name))
  const read = (file) => (fs.statSync(file).isFile() ? fs.readFileSync(file, 'latin1') : '')
  return files.map(read).join('\n')
}

test('no id, fingerprint or verdict depends on what is masked', async () => {
  const p = project({
    'reeval.config.ts': config(`env: { DB_SECRET: secret() }, profiles: { postgres: {} }`),
    'evals/postgres/SKILL.md': '---\nname: postgres\ndescription: Use it.\n---\nUse it.',
    'evals/a.eval.ts': `${IMPORTS}
      const environment = defineEnvironment('postgres', { skills: [skill.local('./postgres')] })
      group('postgres 16.2-rc1', { environment, tags: ['postgres'] }, () => {
        evaluate.each(['postgres', 'mysql'])('starts %s', async (c, name) => {
          await c.send('Start ' + name)
          expect((await c.exec('echo ' + name)).stdout).toBe('postgres\\n')
        })
      })`,
  })
  const under = async (env) => {
    const { record } = await p.run(['--profile', 'postgres'], { env })
    const ids = record.evals.map(({ id, slug, name, tags, family, fingerprint, attempts }) => {
      const [{ key, context, outcome }] = attempts
      return { id, slug, name, tags, family, fingerprint, key, context, outcome }
    })
    return [{ ids, profile: record.profile.name }, record.evals[0].attempts[0].turns[0].prompt]
  }
  const DB_SECRET = 'Vq3xLk9Zt7Wm2Rb8'
  const [plain] = await under({ DB_SECRET })
  assert.deepEqual(
    plain.ids.map(({ name, outcome, context }) => [name, outcome, context.length]),
    [
      ['starts postgres', 'pass', 1],
      ['starts mysql', 'fail', 1],
    ],
  )
  const ambient = await under({ DB_SECRET, POSTGRES_PASSWORD: 'postgres' })
  assert.deepEqual(ambient, [plain, 'Start postgres'])
  assert.deepEqual(await under({ DB_SECRET: '16.2-rc1' }), [plain, 'Start postgres'])
  assert.deepEqual(await under({ DB_SECRET: 'postgres' }), [plain, 'Start [REDACTED]'])
})

test("an ordinary word that is a host's password stays in the diff, for a judge and on --resume", async () => {
  const p = project({
    'reeval.config.ts': config(
      `concurrency: 4, harness: fakeHarness({ files: { db: 'postgres' } })`,
    ),
    'evals/a.eval.ts': `${IMPORTS}import { fakeJudge } from 'reeval/judge'
      const model = fakeJudge({ score: ({ diff }) => Number(diff.includes('+postgres')) })
      evaluate.each(['postgres', 'password'])('starts %s', { runs: 2, judge: { model } }, async (c) => {
        if (process.env.HANG && c.attempt.n === 2) await c.exec('sleep 600')
        await c.send('Start it.')
        expect(await c.judge('Does it use postgres?')).toPass()
      })`,
  })
  const env = { POSTGRES_PASSWORD: 'postgres', MYSQL_PASSWORD: 'password' }
  const first = p.start(['run'], { env: { ...env, HANG: '1' } })
  await until(() => first.seen.output.match(/\] pass /g)?.length === 2, 'two results')
  first.child.kill('SIGINT')
  await first.done
  const { code, record, attempt } = await p.run(['--resume'], { env })
  const { diff, judgeInput } = attempt('starts postgres').files
  const read = (it) =>
    fs.readFileSync(path.join(p.dir, '.reeval/runs', record.runId, it.path), 'utf8')
  assert.deepEqual([code, record.summary.pass], [0, 4])
  for (const file of [diff, judgeInput]) assert.match(read(file), /\+postgres/)
  assert.doesNotMatch(p.written(), /REDACTED/)
})

test('names that differ only in their secrets are refused', async () => {
  const env = { A_TOKEN: 'Vq3xLk9Zt7Wm2Rb8', B_TOKEN: 'Nw5yHd2Kp8Qs4Tc6' }
  const { code, output } = await project({
    'evals/a.eval.ts': `${IMPORTS}
      for (const name of ['A_TOKEN', 'B_TOKEN']) evaluate('uses ' + process.env[name], () => {})`,
  }).reeval(['run'], { env })
  assert.equal(code, 2, output)
  assert.match(output, /evals\/a\.eval\.ts: two evals are named "uses \[REDACTED\]"/)
})

test("an inherited URL's password is in no output, in any encoding", async () => {
  const password = 'Xk2/9fLq@8wT'
  const escaped = encodeURIComponent(password)
  const p = project({
    'evals/.env': `DATABASE_URL=postgres://app:${escaped}@db.test/shop\nCACHE_URL=redis://:sunshine@cache.test`,
    'evals/a.eval.ts': `${IMPORTS}
      evaluate('prints', { inheritEnv: ['DATABASE_URL', 'CACHE_URL'], snapshot: { compress: false } }, async (c) => {
        const { stdout } = await c.exec('echo $DATABASE_URL $CACHE_URL | tee printed')
        const password = decodeURIComponent(new URL(stdout.split(' ')[0]).password)
        const forms = [password, btoa('app:' + password), Buffer.from(password).toString('hex')]
        await c.send(stdout + forms)
        console.log(stdout + forms)
        throw new Error('got ' + stdout + forms)
      })`,
  })
  const out = scratch()
  const run = await p.run(['-vv', '--record', '--junit', `${out}/junit.xml`])
  const site = await p.reeval(['studio', 'build', '--out', `${out}/site`])
  assert.equal(site.code, 0, site.output)
  const shown = await p.reeval(['show', 'latest', 'prints'])

  const masked = 'got postgres://app:[REDACTED]@db.test/shop redis://:[REDACTED]@cache.test'
  const forms = [password, escaped, btoa(`app:${password}`), Buffer.from(password).toString('hex')]
  const outputs = {
    terminal: run.output + shown.output,
    scratch: p.written(),
    history: everythingIn(path.join(p.dir, 'evals/.history')),
    junit: fs.readFileSync(`${out}/junit.xml`, 'utf8'),
    site: everythingIn(`${out}/site`),
  }
  for (const [name, text] of Object.entries(outputs)) {
    assert.ok(text.includes(masked), `${name} lacks the message`)
    for (const form of [...forms, 'sunshine']) assert.ok(!text.includes(form), `${name}: ${form}`)
  }
})

test('a replay restores what was masked in the responses', needsAgents, async (t) => {
  const [TOKEN, invented] = ['Vq3xLk9Zt7Wm2Rb8', `ghp_${'Ab3Xy7'.repeat(6)}`]
  const net = await agentNetwork()
  t.after(() => net.close())
  const command = `echo ${TOKEN} postgres ${invented} > out`
  await provider(net, 'api.anthropic.com', ({ text }) =>
    text.includes('tool_result')
      ? { say: `I used ${TOKEN}.` }
      : { call: { name: 'Bash', input: { command } } },
  )
  const p = agentProject(
    `import { secret } from 'reeval'
    evaluate('writes', { env: { TOKEN: secret({ optional: true }), WORD: secret() } }, async (c) => {
      await c.send('Use postgres.')
      await expect(c).toHaveFile('out', process.env.TOKEN + ' postgres ghp_' + 'Ab3Xy7'.repeat(6))
    })`,
    "harness: claudeCode({ model: 'claude-sonnet-5' })",
  )
  const run = (args, env) => p.run(['--local', ...args], net.options({ env }))
  const recorded = await run([], { TOKEN, WORD: 'postgres', ANTHROPIC_API_KEY: 'canary-2c8e4a6b' })
  recorded.passed('writes')

  // The provider sends seven characters an event, so the pieces are put together to be searched.
  const { runId } = recorded.record
  const file = path.join(p.dir, '.reeval/runs', runId, recorded.attempt('writes').files.tape.path)
  const bodies = JSON.parse(fs.readFileSync(file)).responses.map(({ body }) => body)
  const deltas = [...bodies.join('').matchAll(/^data: (.*)/gm)].map(
    ([, it]) => JSON.parse(it).delta,
  )
  const said = deltas.map((delta) => delta?.partial_json ?? delta?.text ?? '').join('')
  assert.match(said, /echo \[REDACTED\] \[REDACTED\] \[REDACTED\] > out.*I used \[REDACTED\]\./)

  const rotated = 'Nw5yHd2Kp8Qs4Tc6'
  ;(await run(['--replay', runId], { TOKEN: rotated, WORD: 'another' })).passed('writes')
  const { outcome, error } = (await run(['--replay', runId], { WORD: 'postgres' })).attempt(
    'writes',
  )
  assert.equal(outcome, 'infra_error')
  assert.match(error.message, /holds the value of TOKEN, which no agent of this run is given/)
  for (const value of [TOKEN, rotated, invented]) assert.ok(!p.written().includes(value), value)
})
