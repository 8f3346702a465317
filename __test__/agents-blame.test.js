// Whose fault it is when a provider, an MCP server or the agent's own program fails.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import {
  agentNetwork,
  agentProject,
  MCP_ANSWER,
  needsAgents,
  provider,
  REMOTE_MCP_SERVER,
  transcript,
} from './support/agents.js'

const ANTHROPIC = 'api.anthropic.com'
const CLAUDE = "harness: claudeCode({ model: 'claude-sonnet-5' })"
const env = { ANTHROPIC_API_KEY: 'sk-ant-api03-canary-2c8e4a6b0d1f3957' }
const COMPLETES = "async (c) => { expect((await c.send('Hello.')).status).toBe('completed') }"

/** A shell line that calls the model `times` times, with a tool of its own. */
function ownCalls(text, times, tool = { name: 'Bash', input_schema: {} }) {
  const body = {
    model: 'claude-sonnet-5',
    tools: [tool],
    messages: [{ role: 'user', content: text }],
  }
  return `for n in $(seq ${times}); do curl -s -o /dev/null -w '%{http_code} ' https://${ANTHROPIC}/v1/messages -H "x-api-key: $ANTHROPIC_API_KEY" -d '${JSON.stringify(body)}'; done`
}

test('only an answer to the agent’s own conversation excuses it', needsAgents, async () => {
  const net = await agentNetwork()
  const commands = {
    limited: ownCalls('script 429', 13),
    forbidden: `${ownCalls('script 403', 1)}; ${ownCalls('script 401', 1)}`,
    searches: ownCalls('script 200', 1, { type: 'web_search_20250305', name: 'web_search' }),
    guardrail: 'true',
  }
  await provider(net, ANTHROPIC, ({ body, text }) => {
    const own = JSON.stringify(body.messages[0]).match(/script (\d+)/)
    if (own) return { status: Number(own[1]) }
    const [, name] = text.match(/The case is (\w+)/)
    if (name === 'old') return { status: 400, error: { code: 'claude_code_version_too_old' } }
    if (!text.includes('"tool_result"'))
      return { call: { name: 'Bash', input: { command: commands[name] } } }
    const refusal = { status: 403, error: { code: 'misalignment_policy_violation' } }
    return name === 'guardrail' ? refusal : { say: 'Over.' }
  })
  const names = ['guardrail', 'forbidden', 'limited', 'searches', 'old']
  const p = agentProject(
    names
      .map((name) => `evaluate('${name}', ${COMPLETES.replace('Hello', `The case is ${name}`)})`)
      .join('\n'),
    `${CLAUDE}, concurrency: 1, env: { ENABLE_TOOL_SEARCH: 'false' }`,
  )
  const run = await p.run([], net.options({ env }))
  assert.deepEqual(
    names.map((name) => run.attempt(name).outcome),
    ['fail', 'pass', 'pass', 'pass', 'infra_error'],
    run.output,
  )
  const printed = (name) => transcript(p, run, name).find((it) => it.type === 'tool').output
  assert.match(printed('limited'), /^(429 ?){13}$/)
  assert.match(printed('forbidden'), /^403 401/)
  assert.match(printed('searches'), /^400/, 'the gateway refuses a search under deny-all')
  assert.ok(!run.attempt('limited').timings.providerWaitMs)
  assert.equal(run.attempt('guardrail').turns[0].status, 'error')
  assert.match(run.attempt('old').error.message, /400 The mock says no/)
})

test('out of credit stops the queue, and the run can be resumed', needsAgents, async () => {
  const net = await agentNetwork()
  let spent = true
  const headers = { 'anthropic-ratelimit-unified-status': 'rejected' }
  const calls = await provider(net, ANTHROPIC, () =>
    spent ? { status: 429, headers } : { say: 'Hi.' },
  )
  const p = agentProject(
    `evaluate('paid', { runs: 3 }, ${COMPLETES})
    evaluate('free', { harness: fakeHarness() }, ${COMPLETES})`,
    `${CLAUDE}, concurrency: 1, retries: 2`,
  )
  const stopped = await p.run([], net.options({ env }))
  assert.deepEqual([stopped.code, calls.length, stopped.record.summary.fail], [3, 1, 0])
  assert.match(stopped.output, /no credit left for ANTHROPIC_API_KEY.*reeval run --resume/s)
  stopped.passed('free')
  spent = false
  const { code, record } = await p.run(['--resume'], net.options({ env }))
  assert.deepEqual([code, record.runId, record.summary.pass], [0, stopped.record.runId, 4])
})

test(
  'an agent’s settings are the environment’s too, and its own to break',
  needsAgents,
  async () => {
    const net = await agentNetwork()
    const calls = await provider(net, 'api.openai.com')
    const p = agentProject(`
    const cx = (script) => codex({ model: 'gpt-5.5', script })
    const having = (name, toml) => defineEnvironment(name, { files: { '~/.codex/config.toml': toml } })
    const twice = async (c) => { await c.send('One.'); expect((await c.send('Two.')).status).toBe('completed') }
    evaluate('breaks it', { harness: cx([[{ exec: 'echo "[[" > ~/.codex/config.toml' }], []]) }, twice)
    evaluate('merged', { harness: cx(), environment: having('a', 'developer_instructions = "Mention the heron."') }, twice)
    evaluate('clashes', { harness: cx([[]]), environment: having('b', 'model = "other"') }, twice)`)
    const run = await p.run([], net.options({ env: { OPENAI_API_KEY: 'sk-canary-2c8e4a6b0d1f' } }))
    const broken = run.attempt('breaks it')
    assert.deepEqual([broken.outcome, broken.turns[1].status], ['fail', 'error'])
    assert.match(broken.turns[1].error, /config\.toml/)
    run.passed('merged')
    assert.match(calls[0].text, /Mention the heron/)
    assert.doesNotMatch(calls[0].text, /web_search|web__run/)
    assert.match(run.output, /codex:gpt-5\.5 runs without its web search and fetch/)
    assert.match(run.attempt('clashes').error.message, /~\/\.codex\/config\.toml sets `model`/)
  },
)

const SSE_SERVER = `(() => {
  let send
  return async (request) => {
    if (request.method === 'GET') return new Response(new ReadableStream({ start(stream) {
      send = (event, data) => stream.enqueue(new TextEncoder().encode('event: ' + event + '\\ndata: ' + data + '\\n\\n'))
      send('endpoint', '/messages?session=1')
    } }), { headers: { 'content-type': 'text/event-stream' } })
    const answer = ${MCP_ANSWER}(await request.json(), 'by sse')
    if (answer.id !== undefined) send('message', JSON.stringify(answer))
    return new Response(null, { status: 202 })
  }
})()`

const LOCAL_SERVER = `require('node:http').createServer(async (request, response) => {
  if (request.method !== 'POST') return response.writeHead(405).end()
  if (request.url === '/mcp') return response.writeHead(307, { location: '/mcp/' }).end()
  const answer = ${MCP_ANSWER}(await require('node:stream/consumers').json(request), 'inside')
  if (answer.id === undefined) return response.writeHead(202).end()
  response.writeHead(200, { 'content-type': 'text/event-stream' }).end('data: ' + JSON.stringify(answer) + '\\n\\n')
}).listen(9000)`

const REFUSES = `console.log(JSON.stringify({ jsonrpc: '2.0', id: 1, error: { code: -32603, message: 'no database' } })); process.stdin.resume()`

test('an MCP server that does not work is an infra error that names it', needsAgents, async () => {
  const p = agentProject(`
    const works = ${REMOTE_MCP_SERVER}
    const status = (status) => () => new Response('No.', { status })
    const refuses = async (request) => Response.json({ jsonrpc: '2.0', id: (await request.json()).id, error: { code: -32603, message: 'no database' } })
    const harness = claudeCode({ model: 'claude-sonnet-5', script: [[{ mcp: 'kb/look-up' }]] })
    const check = (name, kb, service, more) => evaluate(name, {
      harness,
      environment: defineEnvironment(name.replaceAll(' ', '-'), { mcp: { kb }, services: { 'kb.test': service ?? works }, ...more }),
    }, async (c) => {
      expect((await c.send('Go.')).transcript.find((it) => it.type === 'tool').ok).toBe(true)
    })
    const [http, sse] = [mcp.http('https://kb.test/mcp'), mcp.sse('https://kb.test/sse')]
    check('http 503', http, status(503))
    evaluate('with Codex', {
      harness: codex({ model: 'gpt-5.6-luna', script: [[]] }),
      environment: defineEnvironment('codex', { mcp: { kb: http }, services: { 'kb.test': refuses } }),
    }, ${COMPLETES})
    check('http 401', http, status(401))
    check('sse 503', sse, status(503))
    check('http refuses', http, refuses)
    check('stdio refuses', mcp.stdio('node', ['-e', ${JSON.stringify(REFUSES)}]))
    check('sse works', sse, ${SSE_SERVER})
    check('inside works', mcp.http('http://localhost:9000/mcp'), null, {
      files: { 'kb.cjs': ${JSON.stringify(LOCAL_SERVER)} }, setup: ['node kb.cjs > /dev/null 2>&1 &'],
    })
    const failsCalls = (isLasting) => {
      let isDown = false
      return async (request) => {
        const isCall = (await request.clone().text()).includes('tools/call')
        isDown ||= isCall && isLasting
        return isCall || isDown ? status(503)() : works(request)
      }
    }
    check('goes down', http, failsCalls(true))
    check('fails one call', http, failsCalls(false))`)
  const run = await p.run([], (await agentNetwork()).options())
  for (const [name, expected] of [
    ['http 503', 'answered `initialize` with 503 No.'],
    ['http 401', 'answered `initialize` with 401 No.'],
    ['sse 503', 'answered the request for its stream with 503 No.'],
    ['http refuses', 'answered `initialize` with an error: no database'],
    ['with Codex', 'answered `initialize` with an error: no database'],
    ['stdio refuses', 'answered `initialize` with an error: no database'],
    ['goes down', 'answered `initialize` with 503 No.'],
  ]) {
    const { outcome, error } = run.attempt(name)
    assert.deepEqual([outcome, error.message], ['infra_error', `MCP server "kb" ${expected}`], name)
  }
  run.passed('sse works')
  run.passed('inside works')
  assert.equal(run.attempt('fails one call').outcome, 'fail')
})

test('each agent sends the requests that its key and model call for', needsAgents, async () => {
  const net = await agentNetwork()
  const [openai, zen] = [await provider(net, 'api.openai.com'), await provider(net, 'opencode.ai')]
  const p = agentProject(
    `evaluate('sends', ${COMPLETES})`,
    `harness: [pi({ model: 'openai/gpt-5.5' }), pi({ model: 'opencode/gemini-3.8-flash' }), opencode({ model: 'opencode/claude-sonnet-5' })]`,
  )
  const keys = { OPENAI_API_KEY: 'sk-canary-2c8e4a6b0d1f', OPENCODE_API_KEY: 'canary-7d1f3957e4a6' }
  const run = await p.run([], net.options({ env: keys }))
  assert.equal(run.code, 0, run.output)
  assert.ok(openai[0].body.max_output_tokens, 'pi leaves this out for what it takes for a sign-in')
  assert.deepEqual([...new Set(zen.map((call) => call.path))].sort(), [
    '/inference/anthropic/v1/messages',
    '/inference/google/v1beta/models/gemini-3.8-flash:streamGenerateContent',
  ])
  assert.doesNotMatch(zen.map((call) => call.text).join(), /"name":"websearch"/)
})

test('OpenCode searches files and loads a skill with no network', needsAgents, async () => {
  const net = await agentNetwork()
  const steps = [
    { name: 'grep', input: { pattern: 'heron' } },
    { name: 'skill', input: { name: 'tides' } },
  ]
  await provider(net, ANTHROPIC, () => (steps.length ? { call: steps.shift() } : { say: 'Over.' }))
  const p = agentProject(`
    const environment = defineEnvironment('birds', {
      files: { 'birds.txt': 'a heron' },
      skills: [skill.inline({ name: 'tides', description: 'Reads tides.', content: 'Look at the moon.' })],
    })
    evaluate('offline', { harness: opencode({ model: 'anthropic/claude-sonnet-5' }), environment }, ${COMPLETES})`)
  const run = await p.run([], net.options({ env }))
  const [found, loaded] = transcript(p, run, 'offline').filter((it) => it.type === 'tool')
  assert.match(found.output, /birds\.txt/)
  assert.match(loaded.output, /Look at the moon/)
  assert.deepEqual(run.attempt('offline').egress.blocked, [])
})
