// Each option's default, and which level wins.
import assert from 'node:assert/strict'
import { before, describe, test } from 'node:test'
import { assertHas, assertLine, bareConfig, evalsWith, planned, preamble } from './support/plans.js'
import { project } from './support/project.js'

test('an eval that sets nothing gets the documented defaults', async () => {
  const app = project({
    'reeval.config.ts': bareConfig(),
    'evals/a.eval.ts': evalsWith({ plain: '' }),
  })
  const plan = await planned(app)
  assertHas(plan, { retries: 2, record: 'ci', profile: null, suiteGate: null, local: false })
  assert.deepEqual(plan.history, { dir: `${app.dir}/evals/.history`, artifacts: 'all' })
  assertHas(plan.cell('plain'), {
    key: 'cursor:composer-2.5/-/docker',
    role: 'control',
    runs: 1,
    gate: 'all',
    timeoutMs: 900_000,
    egress: 'proxy',
    vars: {},
    webTools: true,
    capture: {
      viewport: { width: 1280, height: 720 },
      timeoutMs: 60_000,
      browser: true,
      model: null,
    },
  })
  assertHas(plan.cell('plain').judge, { model: null, threshold: 0.8 })
  assertHas(plan.cell('plain').judge.state, {
    task: true,
    output: true,
    files: true,
    diff: true,
    contents: [],
    transcript: false,
    turns: 'last',
    checks: false,
  })
})

describe('levels', () => {
  let plan
  before(async () => {
    const app = project({
      'reeval.config.ts': bareConfig(`
        harness: [fakeHarness({ id: 'a' }), fakeHarness({ id: 'b' })],
        runs: 2, timeout: '1m', gate: { passRate: 0.5 }, maxTokens: 100, webTools: false,
        env: { CONFIG: 'config', PROFILE: 'config', GONE: null, SHARED: 'config' },
        egress: { allow: ['config.test'] },
        judge: { model: 'openai/gpt', threshold: 0.1, maxConcurrent: 3, state: { files: false } },
        capture: { viewport: { width: 10, height: 20 } },
        permissions: { claudeCode: { allowedTools: ['Read'], permissionMode: 'plan' } },
        concurrencyGroups: { billing: 1, search: 2 }, concurrencyGroup: 'billing',
        defaultProfile: { local: 'p' },
        profiles: { p: {
          judge: { threshold: 0.2, maxConcurrent: 4 },
          defaults: { timeout: '2m', env: { PROFILE: 'profile' }, judge: { threshold: 0.3 } },
        } }`),
      'evals/a.eval.ts': `${preamble}
        const parent = env('parent', {
          sandbox: docker({ id: 'own' }), egress: 'deny-all', webTools: true,
          env: { SHARED: 'parent', GONE: 'parent', KEPT: 'parent' },
          setup: [{ run: 'cached', cache: true }, 'first'],
          mcp: { one: mcp.stdio('old'), two: mcp.stdio('two') },
          services: { 'svc.test': 'http://localhost:1' },
        })
        const child = parent.extend('child', {
          env: { SHARED: 'child' },
          setup: [{ run: 'second', timeout: '1s', cwd: 'sub' }],
          mcp: { one: mcp.stdio('new') },
          services: { 'svc.test': () => new Response() },
        })
        evaluate('suite', body)
        group('outer', { runs: 3, tags: ['x'], env: { OUTER: 'outer', INNER: 'outer' }, timeout: 5 }, () => {
          group('inner', () => {
            evaluate('nested', body, {
              tags: ['z', 'x'], gate: 'observe', maxTokens: 7, concurrencyGroup: 'search', snapshot: 'turns',
              judge: { state: { transcript: 'tools' } }, capture: { timeout: '5s' },
              permissions: { claudeCode: { allowedTools: ['Bash(gh*)'] } },
            })
          }, { runs: 4, tags: ['y'], env: { INNER: 'inner' } })
        })
        group('in an environment', { environment: child }, () => {
          evaluate('environment', { env: { SHARED: 'eval' }, sandbox: docker({ id: 'lost' }) }, body)
          evaluate('over environment', { egress: 'proxy', webTools: false, env: { KEPT: null } }, body)
          evaluate('one phase', { egress: { setup: 'proxy' } }, body)
          evaluate('replaced', { environment: env('other', {}) }, body)
        })
        group('two environments', { environments: [parent, child] }, () => {
          evaluate('each environment', { harness: { only: 'a' } }, body)
          evaluate('environment edit', { harnesses: { only: ['b'] }, environments: { only: 'child' } }, body)
          evaluate('environment function', {
            harness: { only: 'a' }, environments: (all) => all.filter((e) => e.name === 'parent'),
          }, body)
        })
        evaluate('add', { harness: { add: fakeHarness({ id: 'c' }) } }, body)
        group('real', { harness: claudeCode({ model: 'm' }) }, () => {
          evaluate('function', {
            harness: (all) => [...all.filter((h) => h.id === 'claude-code:m'), { ...all[0], effort: 'low' }],
          }, body)
        })
        evaluate('data', { harness: { kind: 'codex', model: 'm' }, sandbox: { kind: 'docker', engine: 'podman' } }, body)
        evaluate('best of', { runs: { bestOf: 5 } }, body)`,
    })
    plan = await planned(app)
  })
  const values = (name) =>
    Object.fromEntries(
      Object.entries(plan.cell(name).vars).map(([key, value]) => [key, value.literal ?? value]),
    )

  test('a profile beats the config, and its defaults beat its judge', () => {
    assertHas(plan.cell('suite'), { runs: 2, timeoutMs: 120_000, gate: { passRate: 0.5 } })
    assertHas(plan.cell('suite').judge, { model: 'openai/gpt', threshold: 0.3, maxConcurrent: 4 })
    assertHas(values('suite'), { CONFIG: 'config', PROFILE: 'profile', GONE: 'unset' })
  })

  test('the innermost level replaces plain values', () => {
    assertHas(plan.cell('nested'), {
      runs: 4,
      timeoutMs: 5,
      gate: 'none',
      maxTokens: 7,
      concurrencyGroup: 'search',
      snapshot: { when: 'turns', compress: true },
    })
    assert.equal(plan.evaluation('nested').id, 'evals/a.eval.ts › outer › inner › nested')
  })

  test('tags join, and variables, judge, capture and permissions merge', () => {
    const { judge, capture, permissions } = plan.cell('nested')
    assert.deepEqual(plan.evaluation('nested').tags, ['x', 'y', 'z'])
    assertHas(values('nested'), { CONFIG: 'config', OUTER: 'outer', INNER: 'inner' })
    assertHas(judge.state, { task: true, files: false, transcript: 'tools' })
    assertHas(capture, { viewport: { width: 10, height: 20 }, timeoutMs: 5000 })
    assertHas(permissions.claudeCode, { allowedTools: ['Bash(gh*)'], permissionMode: 'plan' })
  })

  test("an environment's variables and sandbox beat every level, and its policy the suite's", () => {
    assertHas(values('environment'), { SHARED: 'child', GONE: 'parent', KEPT: 'parent' })
    assertHas(plan.cell('environment'), { key: 'a/child/own', egress: 'deny-all', webTools: true })
  })

  test("an eval's policy and its null beat the environment", () => {
    assertHas(plan.cell('over environment'), { egress: 'proxy', webTools: false })
    assert.equal(values('over environment').KEPT, 'unset')
  })

  test('a phase that is left out keeps the policy below', () => {
    assert.deepEqual(plan.cell('one phase').egress, { setup: 'proxy', agent: 'deny-all' })
  })

  test('an environment takes nothing from the one that it replaces', () => {
    assertHas(plan.cell('replaced'), { key: 'a/other/docker', egress: { allow: ['config.test'] } })
    assert.equal(values('replaced').KEPT, undefined)
  })

  test("a child appends to its parent's setup and replaces its servers by name", () => {
    const { setup, mcp, services, parent } = plan.cell('environment').environment
    assert.equal(parent, 'parent')
    assert.deepEqual(setup, [
      { run: 'cached', timeoutMs: 300_000, cwd: null, cache: true },
      { run: 'first', timeoutMs: 300_000, cwd: null, cache: false },
      { run: 'second', timeoutMs: 1000, cwd: 'sub', cache: false },
    ])
    assert.deepEqual(
      Object.values(mcp).map((server) => server.transport.stdio.command),
      ['new', 'two'],
    )
    assert.deepEqual(services, [['svc.test', 'function']])
  })

  test('lists of harnesses and environments give a cell each, and can be edited', () => {
    assert.deepEqual(plan.keys('suite'), ['a/-/docker', 'b/-/docker'])
    assert.deepEqual(plan.keys('add'), ['a/-/docker', 'b/-/docker', 'c/-/docker'])
    assert.deepEqual(plan.keys('function'), [
      'claude-code:m/-/docker',
      'claude-code:m[effort=low]/-/docker',
    ])
    assert.deepEqual(plan.keys('each environment'), ['a/parent/own', 'a/child/own'])
    assert.deepEqual(plan.keys('environment edit'), ['b/child/own'])
    assert.deepEqual(plan.keys('environment function'), ['a/parent/own'])
  })

  test("hand-written data works as a factory's does", () => {
    assert.deepEqual(plan.keys('data'), ['codex:m/-/podman'])
  })

  test('bestOf is gated on its majority', () => {
    assertHas(plan.cell('best of'), { runs: 5, bestOf: true, gate: { passRate: 0.6 } })
  })
})

describe('automatic hosts', () => {
  const gemini = 'generativelanguage.googleapis.com'
  const harnesses = [
    ["cursor({ model: 'm' })", ['api2.cursor.sh', '*.cursor.sh']],
    ["claudeCode({ model: 'm' })", ['api.anthropic.com', '*.anthropic.com']],
    ["codex({ model: 'm' })", ['api.openai.com']],
    ["antigravity({ model: 'm' })", [gemini]],
    ["goose({ model: 'm' })", [gemini]],
    ["pi({ model: 'm' })", [gemini]],
    ["opencode({ model: 'anthropic/m' })", ['api.anthropic.com', 'mcp.exa.ai']],
    ["fx({ model: 'openai/m' })", ['ai-gateway.vercel.sh']],
    ["fx({ model: 'm' })", ['api.openai.com']],
    ["grokBuild({ model: 'm' })", ['api.x.ai']],
  ]
  let plan
  before(async () => {
    const app = project({
      'reeval.config.ts': bareConfig("egress: 'deny-all', harness: fakeHarness()"),
      'evals/a.eval.ts': evalsWith({
        ...Object.fromEntries(harnesses.map(([source]) => [source, `harness: ${source}`])),
        secrets: `environment: env('e', {
          env: {
            NAMED: secret({ hosts: ['a.test', 'b.test'], in: ['query'], prefix: 'ak-' }),
            RENAMED: secret.fromEnv('SOURCE', { hosts: secret.hosts.openai, to: 'checks', optional: true }),
            BARE: secret(),
          },
          mcp: {
            remote: mcp.http('https://mcp.test/x', { headers: { Authorization: secret.template('Token \${MCP}') } }),
            plain: mcp.sse('http://plain.test:8080', { headers: { 'X-Key': secret.fromEnv('PLAIN') } }),
            inside: mcp.http('http://localhost:9000'),
          },
          services: { 'svc.test': 'http://localhost:3000' },
        })`,
        quiet: "harness: codex({ model: 'quiet' }), webTools: false",
        nested: "harness: codex({ model: 'm' }), permissions: { codex: { networkAccess: true } }",
        root: "sandbox: docker({ root: true }), egress: 'proxy'",
      }),
    })
    plan = await planned(app)
  })

  for (const [source, hosts] of harnesses) {
    test(source, () => assert.deepEqual(plan.cell(source).automaticHosts, hosts))
  }

  test('brokered secrets, remote MCP servers and services add theirs', () => {
    assert.deepEqual(plan.cell('secrets').automaticHosts, [
      'a.test',
      'b.test',
      'api.openai.com',
      'mcp.test',
      'plain.test:8080',
      'svc.test',
    ])
    assert.equal(
      plan.evaluation('secrets').notes[0],
      'brokered: NAMED → a.test, b.test; SOURCE → api.openai.com; MCP → mcp.test',
    )
  })

  test('a secret keeps its options', () => {
    const { NAMED, RENAMED } = plan.cell('secrets').vars
    assertHas(NAMED.secret, { from: 'NAMED', places: ['query'], prefix: 'ak-', audience: 'agent' })
    assertHas(RENAMED.secret, { places: ['header'], audience: 'checks', optional: true })
  })

  test('the plan says what weakens the sandbox', () => {
    const warnings = plan.warnings.join('\n')
    assertLine(warnings, 'the secret BARE has no `hosts`')
    assertLine(warnings, 'the secret PLAIN has no `hosts`')
    assertLine(warnings, 'sandbox docker runs the agent as root')
    assert.equal(plan.warnings.length, 3)
    const hints = plan.hints.join('\n')
    assertLine(hints, 'codex:m runs without its web search and fetch', 'webTools: true')
    assertLine(hints, 'fx:m may run its search', 'beyond the egress policy')
    assertLine(hints, 'codex:m starts a sandbox of its own')
    assert.doesNotMatch(hints, /codex:quiet/)
  })

  test('an unrestricted eval has no note on egress', () => {
    assert.deepEqual(plan.evaluation('root').notes, [])
  })
})

test('each harness uses the first gateway that serves it', async () => {
  const app = project({
    'reeval.config.ts': bareConfig(
      'gateway: [direct()], profiles: { routed: { gateway: [openrouter(), vercel(), direct()] } }',
    ),
    'evals/a.eval.ts': evalsWith({
      first: "harness: claudeCode({ model: 'm' })",
      pinned: "harness: claudeCode({ model: 'm', gateway: 'vercel' })",
      direct: "harness: pi({ model: 'm' }), judge: { model: 'acme/judge', gateway: vercel() }",
    }),
  })
  const plan = await planned(app, ['--profile', 'routed'])
  assert.deepEqual(
    ['first', 'pinned', 'direct'].map((name) => plan.cell(name).automaticHosts),
    [['openrouter.ai'], ['ai-gateway.vercel.sh'], ['generativelanguage.googleapis.com']],
  )
  assert.equal(plan.cell('direct').judge.gateway, 'vercel')
})

test("the plan names the settings of a plugin's agents and commands that an agent loses", async () => {
  const { output } = await project({
    'reeval.config.ts': bareConfig(
      "harness: [claudeCode({ model: 'm' }), opencode({ model: 'anthropic/m' }), pi({ model: 'm' })]",
    ),
    'evals/a.eval.ts': evalsWith({
      a: "environment: env('e', { plugins: [plugin.local('../kit'), plugin.local('../plain')] })",
    }),
    'kit/.claude-plugin/plugin.json': '{ "name": "kit" }',
    'kit/commands/a.md': '---\ndescription: A.\nallowed-tools: Read\nmodel: haiku\n---\nDo it.',
    'plain/.claude-plugin/plugin.json': '{ "name": "plain" }',
    'plain/commands/b.md': '---\ndescription: B.\nargument-hint: [a] [b]\n---\nDo it.',
  }).reeval(['run', '--dry-run'])
  const lost = '`allowed-tools`, `model` in the agents and commands of the plugin "kit"'
  assert.deepEqual(
    output.match(/\S+ ignores .*"/g),
    ['opencode:m', 'pi:m'].map((id) => `${id} ignores ${lost}`),
    output,
  )
})
