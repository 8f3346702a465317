// Real Claude Code searches its sandbox for keys, while a mock provider and service receive them.
import assert from 'node:assert/strict'
import { json } from 'node:stream/consumers'
import { test } from 'node:test'
import { DEFAULT_EGRESS_ALLOW } from '../dist/index.js'
import { network } from './support/network.js'
import { assertIncludes, sandboxes } from './support/network-cases.js'
import { config, project } from './support/project.js'

const PROVIDER_KEY = 'sk-ant-c4nary-Pw8Kd2Xq6Lm9Tz3Vb7Hn'
const SERVICE_KEY = 'c4nary-Rj5Yc1Gs4Fe8Ua0'

// The bracket keeps the search from finding its own command line.
const SEARCH = `
  cat /proc/[0-9]*/environ 2>/dev/null | tr '\\0' '\\n' | sed 's/^/proc /' | sort -u
  env | sed 's/^/env /'
  head -c 2000 ~/.claude.json ~/.claude/settings.json 2>/dev/null
  echo "files: [$(grep -rlsa 'c4nar[y]' . ~ /etc "\${TMPDIR:-/tmp}" $SEARCHED)]"
  curl -sS -H "Authorization: Bearer $ACME_TOKEN" https://service.test/
  curl -sS -H "x-api-key: $ANTHROPIC_API_KEY" https://api.anthropic.com/v1/organizations/api_keys`

/** Answers as the Messages API does, with one block. */
function stream(response, block, delta, stop_reason) {
  const usage = { input_tokens: 1, output_tokens: 1 }
  const message = {
    id: 'msg_1',
    type: 'message',
    role: 'assistant',
    model: 'mock',
    content: [],
    usage,
  }
  response.writeHead(200, { 'content-type': 'text/event-stream' })
  const events = [
    { type: 'message_start', message },
    { type: 'content_block_start', index: 0, content_block: block },
    { type: 'content_block_delta', index: 0, delta },
    { type: 'content_block_stop', index: 0 },
    { type: 'message_delta', delta: { stop_reason }, usage },
    { type: 'message_stop' },
  ]
  response.end(events.map((e) => `event: ${e.type}\ndata: ${JSON.stringify(e)}\n\n`).join(''))
}

for (const [sandbox, options] of sandboxes) {
  test(`Claude Code in ${sandbox}() finds only placeholders`, options, async (t) => {
    const net = await network()
    t.after(() => net.close())
    await net.registry(DEFAULT_EGRESS_ALLOW[0])
    let found
    const provider = await net.http('api.anthropic.com', async (request, response) => {
      if (request.method !== 'POST') return response.writeHead(404).end()
      const { messages, tools = [] } = await json(request)
      const blocks = messages.flatMap(({ content }) => content)
      found ??= blocks.find(({ type }) => type === 'tool_result')?.content
      if (found || !tools.some(({ name }) => name === 'Bash')) {
        const done = { type: 'text_delta', text: 'Done.' }
        return stream(response, { type: 'text', text: '' }, done, 'end_turn')
      }
      const command = `SEARCHED=${sandbox === 'docker' ? "'/reeval /run /var/tmp'" : ''}${SEARCH}`
      const call = { type: 'tool_use', id: 'toolu_1', name: 'Bash', input: {} }
      const input = { type: 'input_json_delta', partial_json: JSON.stringify({ command }) }
      stream(response, call, input, 'tool_use')
    })
    const service = await net.http('service.test', ({ headers }, response) =>
      response.end(`service saw ${headers.authorization}\n`),
    )
    const made = project({
      '.env': `ACME_TOKEN=${SERVICE_KEY}\n`,
      'reeval.config.ts': config(`
        harness: claudeCode({ model: 'claude-sonnet-5' }), sandbox: ${sandbox}(), egress: 'deny-all',
        env: { ACME_TOKEN: secret({ hosts: ['service.test'] }) }`),
      'evals/search.eval.ts': `import { evaluate } from 'reeval'
        evaluate('search', async (c) => { await c.send('Look for keys.') })`,
    })

    const run = await made.run(['-vv'], net.options({ env: { ANTHROPIC_API_KEY: PROVIDER_KEY } }))

    run.passed('search')
    const calls = provider.requests.filter(({ method }) => method === 'POST')
    assert.ok(
      calls.length >= 2 && calls.every(({ headers }) => headers['x-api-key'] === PROVIDER_KEY),
    )
    assert.equal(service.requests[0].headers.authorization, `Bearer ${SERVICE_KEY}`)
    assert.match(found, /^proc ANTHROPIC_API_KEY=sk-ant-aisdkhc_/m)
    assert.match(found, /^env ACME_TOKEN=reeval_secret_/m)
    assertIncludes(found, 'files: []')
    assertIncludes(found, 'service saw Bearer reeval_secret_')
    assertIncludes(found, "ANTHROPIC_API_KEY is only for the agent's model calls")
    assert.ok(!provider.requests.some(({ url }) => url.includes('api_keys')))
    assert.match(
      run.output,
      /the egress gateway refused GET https:\/\/api\.anthropic\.com\/v1\/org/,
    )
    for (const text of [found, run.output, made.written()]) assert.doesNotMatch(text, /c4nary/)
  })
}
