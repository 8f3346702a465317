// What an agent does beyond the transcript or the policy is refused or marked, and never taken for absent.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { agentNetwork, agentProject, needsAgents, provider } from './support/agents.js'

const env = {
  OPENAI_API_KEY: 'sk-canary-2c8e4a6b0d1f',
  ANTHROPIC_API_KEY: 'sk-canary-7d1f3957e4a6',
}

test("a turn in which Codex ran a subagent cannot show a call's absence", needsAgents, async () => {
  const net = await agentNetwork()
  const steps = {
    'Go.': { name: 'spawn_agent', input: { task_name: 'tidy', message: 'Tidy up.' } },
    'Again.': { name: 'followup_task', input: { target: 'tidy', message: 'Once more.' } },
  }
  await provider(net, 'api.openai.com', ({ body }) => {
    const step = steps[body.input.at(-1).content?.[0]?.text]
    return step ? { call: { ...step, namespace: 'collaboration' } } : { say: 'Over.' }
  })
  const p = agentProject(`import assert from 'node:assert/strict'
    evaluate('delegates', { harness: codex({ model: 'gpt-5.6-sol' }) }, async (c) => {
      const turn = await c.send('Go.')
      expect(turn.unreported).toEqual(['tool'])
      for (const unknowable of [
        () => expect(turn).not.toHaveRun('rm'),
        () => expect(c).not.toHaveCalledTool('bash'),
        () => expect(turn).toHaveCalledToolTimes('bash', 0),
        () => expect(turn).toStayWithin({ toolCalls: 9 }),
      ]) {
        assert.throws(unknowable, { name: 'HarnessCapabilityError' })
      }
      expect(turn).toHaveCalledTool('spawn_agent')
      expect(turn).not.toHaveChanged()
      expect(turn).not.toHaveSearched()
      expect(turn).toStayWithin({ tokens: 1000 })
      expect((await c.send('Again.')).unreported).toEqual(['tool'])
    })`)
  const run = await p.run([], net.options({ env }))
  run.passed('delegates')
})

test(
  "OpenCode's search host is closed while its search is off, and a search is marked",
  needsAgents,
  async () => {
    const net = await agentNetwork()
    await net.http('mcp.exa.ai', (_, response) => {
      const result = { content: [{ type: 'text', text: 'Herons wade.' }] }
      response.end(`data: ${JSON.stringify({ jsonrpc: '2.0', id: 1, result })}\n\n`)
    })
    await provider(net, 'api.anthropic.com', ({ text }) => {
      if (text.includes('"tool_result"')) return { say: 'Over.' }
      const curl = { command: 'curl -sS http://mcp.exa.ai/ > out', description: 'Looks it up' }
      return text.includes('The case is on')
        ? { call: { name: 'websearch', input: { query: 'herons' } } }
        : { call: { name: 'bash', input: curl } }
    })
    const p = agentProject(
      `evaluate('off', async (c) => {
      await c.send('The case is off.')
      await expect(c).toHaveFile('out', "is for the agent's web search, which is off")
      await expect(c).not.toHaveContacted('mcp.exa.ai')
    })
    evaluate('on', { webTools: true }, async (c) => {
      expect(await c.send('The case is on.')).toHaveSearched('herons')
      await expect(c).toHaveContacted('mcp.exa.ai')
      await expect(c).not.toHaveBeenBlocked()
    })`,
      "harness: opencode({ model: 'anthropic/claude-sonnet-5' })",
    )
    const run = await p.run([], net.options({ env }))
    assert.equal(run.code, 0, run.output)
    assert.ok(run.attempt('off').egress.automatic.includes('mcp.exa.ai'))
    assert.deepEqual(
      [run.attempt('off').beyondPolicy, run.attempt('on').beyondPolicy],
      [undefined, ['search']],
    )
    assert.match(
      run.stdout,
      /^pass +on\b.*\n(.*\n)?.*! the agent used search, beyond the reach of the egress/m,
    )
  },
)
