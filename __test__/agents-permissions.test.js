// Permission blocks and web tools, with the real programs on scripted models.
import assert from 'node:assert/strict'
import { before, describe, test } from 'node:test'
import { agentNetwork, agentProject, needsAgents, transcript } from './support/agents.js'

const SOURCE = `
const claude = (...steps) => claudeCode({ model: 'claude-sonnet-5', script: [steps] })
const open = (...steps) => opencode({ model: 'openai/gpt-5.5', script: [steps] })
const cx = (...steps) => codex({ model: 'gpt-5.5', script: [steps] })
const api = defineEnvironment('api', {
  services: { 'api.test': () => new Response('from the api') },
  files: { '~/.local/bin/gh': '#!/bin/sh\\necho "$@" > gh.txt\\n' },
  setup: ['chmod +x ~/.local/bin/gh'],
})

evaluate('allowedTools', {
  harness: claude({ exec: 'mkdir made' }, { exec: 'touch refused' }, { write: { 'a.txt': 'a' } }, { search: 'heron facts' }),
  permissions: { claudeCode: { allowedTools: ['Bash(mkdir *)'], permissionMode: 'default' } },
}, async (c) => {
  const turn = await c.send('Go.')
  await expect(c.exec('test -d made && test ! -e refused && test ! -e a.txt')).toSucceed()
  expect(turn).toHaveBeenDenied('Bash')
  expect(turn).toHaveBeenDenied('Write')
  expect(turn).toHaveCalledToolTimes('Bash', 2)
  expect(turn, 'did not search').not.toHaveSearched()
})

evaluate('opencode rules', {
  harness: open({ exec: 'touch refused' }, { exec: 'gh pr list' }, { write: { 'a.txt': 'a\\n' } }, { fetch: 'https://api.test/' }, { search: 'heron facts' }),
  environment: api,
  permissions: { opencode: { permission: { bash: { '*': 'ask', 'gh *': 'allow' }, websearch: 'ask' } } },
}, async (c) => {
  const turn = await c.send('Go.')
  await expect(c).toHaveFile('gh.txt', 'pr list')
  await expect(c).toHaveFile('a.txt', 'a')
  await expect(c).not.toHaveFile('refused')
  expect(turn).toHaveFetched('api.test')
  expect(turn, 'did not search').not.toHaveSearched()
})

const curl = { exec: 'curl -sS https://api.test/ > got.txt' }
evaluate('codex without network', {
  harness: cx(curl, { exec: 'touch ~/outside' }, { exec: 'git push' }, { search: 'heron facts' }, { fetch: 'https://a.test/page' }),
  environment: api,
  permissions: { codex: { prefixRules: [{ pattern: ['git', ['push', 'pull']], decision: 'forbidden', justification: 'Not "here".' }] } },
}, async (c) => {
  const turn = await c.send('Go.')
  await expect(c).toHaveFile('got.txt', /^$/)
  await expect(c).not.toHaveFile('~/outside')
  await expect(c).not.toHaveContacted('api.test')
  expect(turn).toHaveBeenDenied('command_execution')
  expect(turn).toHaveFetched('a.test/page')
  expect(turn, 'did not search').not.toHaveSearched()
})

evaluate('codex with network', {
  // Codex hands back a command that takes over 10 s, and the script must wait for it.
  harness: cx(curl, { exec: 'sleep 11; touch ~/.local/inside' }),
  environment: api,
  permissions: { codex: { networkAccess: true, writableRoots: ['~/.local'] } },
}, async (c) => {
  await c.send('Go.')
  await expect(c).toHaveFile('got.txt', 'from the api')
  await expect(c).toHaveFile('~/.local/inside')
})

evaluate('codex read-only', {
  harness: codex({ model: 'gpt-5.6-luna', script: [[{ exec: 'touch a' }, { write: { b: 'b' } }, { exec: 'git pull' }, { exec: 'ls' }, { search: 'heron facts' }]] }),
  permissions: { codex: { sandbox: 'read-only', prefixRules: [{ pattern: ['git'], decision: 'prompt' }] } },
}, async (c) => {
  const turn = await c.send('Go.')
  expect(turn).not.toHaveChanged()
  expect(turn).toHaveRun('git pull')
  expect(turn, 'did not search').not.toHaveSearched()
})

evaluate('claude on the web', {
  harness: claude({ fetch: 'https://api.test/' }, { fetch: 'https://other.test/' }, { search: 'heron facts' }),
  environment: api,
}, async (c) => {
  const turn = await c.send('Go.')
  expect(turn).toHaveCalledToolTimes('WebFetch', 2)
  await expect(c).toHaveBeenBlocked('other.test')
  expect(turn, 'did not search').not.toHaveSearched()
})

evaluate('grok on the web', { harness: grokBuild({ model: 'grok-4.6', script: [[{ search: 'heron facts' }]] }) }, async (c) => {
  expect(await c.send('Go.'), 'did not search').not.toHaveSearched()
})
`

describe('permissions and web tools', needsAgents, () => {
  let p, run
  before(async () => {
    p = agentProject(SOURCE)
    run = await p.run([], (await agentNetwork()).options())
  })

  /** Everything held but the last check, which the search must fail. Returns the calls. */
  function onlyTheSearchFails(name) {
    const attempt = run.attempt(name)
    const failed = attempt.assertions?.filter((it) => it.status !== 'pass')
    const brief = failed?.map((it) => [it.label, it.status])
    assert.deepEqual(brief, [['did not search', 'fail']], attempt.error?.message)
    assert.match(failed[0].message, /heron facts/)
    const calls = transcript(p, run, name).filter((event) => event.toolCallId)
    return calls.map(
      ({ native, ok, denied }) => `${native} ${denied ? 'denied' : ok ? 'ok' : 'failed'}`,
    )
  }

  test('Claude Code’s allowedTools admits one command and refuses the rest', () => {
    const expected = ['Bash ok', 'Bash denied', 'Write denied', 'WebSearch denied']
    assert.deepEqual(onlyTheSearchFails('allowedTools'), expected)
  })

  test('OpenCode refuses what it would ask about, and goes on', () => {
    const expected = ['bash denied', 'bash ok', 'apply_patch ok', 'webfetch ok', 'websearch denied']
    assert.deepEqual(onlyTheSearchFails('opencode rules'), expected)
  })

  test('Codex’s sandbox holds the network and the disk, and its rules forbid', () => {
    const shell = ['failed', 'denied', 'denied'].map((end) => `command_execution ${end}`)
    assert.deepEqual(onlyTheSearchFails('codex without network'), [
      ...shell,
      'web_search ok',
      'web_search ok',
    ])
  })

  test('calls that Codex refuses without a word are still in the transcript', () => {
    const refused = ['command_execution denied', 'apply_patch denied', 'command_execution denied']
    assert.deepEqual(onlyTheSearchFails('codex read-only'), [
      ...refused,
      'command_execution ok',
      'web_search ok',
    ])
  })

  test('networkAccess and writableRoots open Codex’s sandbox', () =>
    run.passed('codex with network'))

  test('a fetch that the gateway refuses is still in the transcript', () => {
    assert.deepEqual(onlyTheSearchFails('claude on the web'), [
      'WebFetch ok',
      'WebFetch failed',
      'WebSearch ok',
    ])
  })

  test('a search that runs at the provider is in the transcript', () => {
    assert.deepEqual(onlyTheSearchFails('grok on the web'), ['web_search ok'])
  })
})
