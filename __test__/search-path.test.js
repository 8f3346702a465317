// Which programs the agent, setup and checks find.
import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { agentNetwork, agentProject, needsAgents } from './support/agents.js'
import { evals } from './support/evals.js'
import { needsDocker } from './support/project.js'

describe('in a container', () => {
  const { passes } = evals({
    settings: 'sandbox: docker()',
    testOptions: needsDocker,
    prelude: `const linking = fakeHarness({ script: [[
  { exec: 'mkdir -p ~/.local/bin; ln -s /bin/true ~/.local/bin/node; ln -s /bin/echo ~/.local/bin/mine' },
  { exec: 'node -e "process.exit(1)" && touch agent-has-its-own' },
]] })`,
  })

  passes(
    "a check finds the image's programs before the agent's",
    () => ({ harness: linking }),
    async (c) => {
      await c.send('Make the tests pass.')
      await expect(c).toHaveFile('agent-has-its-own')
      for (const shell of ['sh -c', 'sh -lc', 'bash -lc']) {
        assert.equal((await c.exec(`${shell} 'node -e "process.exit(7)"'`)).exitCode, 7, shell)
      }
      assert.equal((await c.exec('mine found')).stdout, 'found\n')
    },
  )

  passes(
    "a check has the agent's order if env sets PATH",
    () => ({ harness: linking, env: { PATH: '$PATH' } }),
    async (c) => {
      await c.send('Go.')
      assert.equal((await c.exec('command -v node')).stdout, '/home/reeval/.local/bin/node\n')
    },
  )

  passes(
    'setup finds what it installed first',
    () => ({
      environment: defineEnvironment('newer', {
        setup: ['mkdir -p ~/.local/bin; ln -s /bin/echo ~/.local/bin/node', 'node newer > used'],
      }),
    }),
    (c) => expect(c).toHaveFile('used', 'newer'),
  )
})

for (const sandbox of ['docker()', 'local()', 'fakeSandbox()']) {
  describe(`in ${sandbox}`, () => {
    const { passes } = evals({
      settings: `sandbox: ${sandbox}`,
      testOptions: sandbox === 'docker()' ? needsDocker : {},
    })

    passes(
      "env's PATH holds in setup, in checks and in their login shells",
      () => ({
        environment: defineEnvironment('tools', {
          env: { PATH: '~/tools:$PATH' },
          setup: [
            {
              run: "mkdir ~/tools; ln -s /bin/echo ~/tools/say; sh -lc 'say a' > ~/said",
              cache: true,
            },
            "bash -lc 'say b' >> ~/said",
          ],
        }),
      }),
      async (c) => {
        assert.equal((await c.exec("cat ~/said; say c; bash -lc 'say d'")).stdout, 'a\nb\nc\nd\n')
        const { stdout } = await c.exec(`bash -lc 'echo "$PATH"'`, { env: { PATH: "/it's:$PATH" } })
        assert.match(stdout, /^\/it's:\/.*\/tools:\//)
      },
    )
  })
}

test("env's PATH is that of every agent's commands", needsAgents, async () => {
  const net = await agentNetwork()
  const p = agentProject(`
    const script = [[{ exec: 'say found > found.txt' }]]
    const model = 'anthropic/claude-sonnet-5'
    const harness = [
      claudeCode({ model: 'claude-sonnet-5', script }),
      codex({ model: 'gpt-5.5', script }),
      opencode({ model, script }),
      pi({ model, script }),
      grokBuild({ model: 'grok-4.6', script }),
    ]
    const environment = defineEnvironment('tools', {
      env: { PATH: '/home/reeval/tools:$PATH' },
      setup: ['mkdir ~/tools; ln -s /bin/echo ~/tools/say'],
    })
    evaluate('finds', { harness, environment }, async (c) => {
      await c.send('Go.')
      await expect(c).toHaveFile('found.txt', 'found')
    })`)
  const run = await p.run([], net.options())
  assert.equal(run.code, 0, run.output)
  assert.equal(run.evaluation('finds').attempts.length, 5)
})
