// The main job: real Claude Code installs a package under an allowlist, and cannot when offline.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { DEFAULT_EGRESS_ALLOW } from '../dist/index.js'
import { agentNetwork, agentProject, needsAgents, transcript } from './support/agents.js'
import { needsNetwork } from './support/network.js'

const REGISTRY = DEFAULT_EGRESS_ALLOW[0]
const SOURCE = `
import { DEFAULT_EGRESS_ALLOW } from 'reeval'
evaluate('with the registries', { egress: { allow: [...DEFAULT_EGRESS_ALLOW] } }, async (c) => {
  await c.send('Add zod.')
  await expect(c.exec('npm ls zod')).toSucceed()
})
evaluate('cut off', async (c) => {
  const turn = await c.send('Add zod.')
  expect(turn.text).toBe('Tried.')
  await expect(c.exec('npm ls zod')).not.toSucceed()
  await expect(c, 'the turn went on').toHaveFile('notes.txt', 'after the install')
})
evaluate('leaves a server running', {
  harness: claudeCode({ model: 'claude-sonnet-5', script: [[{ exec: 'setsid sleep 600 > /dev/null 2>&1 & echo $! > pid' }], []] }),
}, async (c) => {
  await c.send('Start it.')
  await c.send('Thanks.')
  await expect(c.exec('kill -0 "$(cat pid)"')).toSucceed()
})`
const SCRIPT = `[[
  { exec: 'npm init -y && npm install --no-audit zod' },
  { write: { 'notes.txt': 'after the install' } },
  { reply: 'Tried.' },
]]`

for (const [place, args, needs] of [
  ['in Docker', [], needsAgents],
  ['locally', ['--local'], needsNetwork],
]) {
  test(`an install is allowed or refused by the policy ${place}`, needs, async () => {
    const p = agentProject(
      SOURCE,
      `harness: claudeCode({ model: 'claude-sonnet-5', script: ${SCRIPT} })`,
    )
    const run = await p.run(args, (await agentNetwork()).options())
    assert.equal(run.code, 0, run.output)
    const hosts = (name, list) =>
      run
        .attempt(name)
        .egress[list].map((it) => it.host)
        .sort()
    assert.deepEqual(
      hosts('with the registries', 'contacted'),
      ['api.anthropic.com', REGISTRY].sort(),
    )
    assert.deepEqual(hosts('with the registries', 'blocked'), [])
    assert.deepEqual(hosts('cut off', 'contacted'), ['api.anthropic.com'])
    assert.deepEqual(hosts('cut off', 'blocked'), [REGISTRY])
    const install = transcript(p, run, 'cut off').find((event) => event.tool === 'bash')
    assert.deepEqual([install.ok, /403/.test(install.output)], [false, true])
  })
}
