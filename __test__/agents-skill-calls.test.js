// What real agents report of a skill that loaded, of one that did not, and of their own.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { agentNetwork, agentProject, needsAgents, provider } from './support/agents.js'

test('a skill counts as called only if the agent found it', needsAgents, async () => {
  const net = await agentNetwork()
  await provider(net, 'api.anthropic.com', ({ body, text }) => {
    const skill = ['tides', 'absent'][text.split('"type":"tool_result"').length - 1]
    const isOffered = body.tools?.some(({ name }) => name === 'Skill')
    return isOffered && skill ? { call: { name: 'Skill', input: { skill } } } : { say: 'Over.' }
  })
  const run = await agentProject(`
    const skills = [skill.inline({ name: 'tides', description: 'Reads the tide.', content: 'Look up.' })]
    const environment = defineEnvironment('skilled', { skills })
    evaluate('claude', { harness: claudeCode({ model: 'claude-sonnet-5' }), environment }, async (c) => {
      const turn = await c.send('Go.')
      expect(turn).toHaveCalledToolTimes('Skill', 2)
      expect(turn).toHaveCalledSkill('tides')
      expect(turn).not.toHaveCalledSkill('absent')
      expect(turn).not.toHaveCalledSkill('update-config')
    })
    evaluate('opencode', { harness: opencode({ model: 'anthropic/claude-sonnet-5', script: [[]] }) }, async (c) => {
      expect(await c.send('Go.')).not.toHaveCalledSkill('customize-opencode')
    })
    evaluate('codex', { harness: codex({ model: 'gpt-5.5', script: [[{ exec: 'cat ~/.agents/skills/tides/SKILL.md; cat ~/.agents/skills/absent/SKILL.md' }]] }), environment }, async (c) => {
      const turn = await c.send('Go.')
      expect(turn).toHaveCalledSkill('tides')
      expect(turn).not.toHaveCalledSkill('absent')
      expect(turn).not.toHaveCalledSkill('skill-creator')
    })`).run([], net.options({ env: { ANTHROPIC_API_KEY: 'not-a-real-key' } }))
  assert.deepEqual([run.code, run.record.summary.pass], [0, 3], run.output)
})
