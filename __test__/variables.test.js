// What an attempt is given of the shell and the .env files.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import { before, describe, test } from 'node:test'
import { assertHas, assertLine, evalsWith, planned, preamble, refused } from './support/plans.js'
import { config, needsDocker, project } from './support/project.js'

/** An eval file whose evals print the agent's variables, each under its own options. */
const printing = (options) =>
  `${preamble}import { writeFileSync } from 'node:fs'\n` +
  Object.entries(options)
    .map(
      ([name, source]) => `evaluate('${name}', { ${source} }, async (c) => {
        const { transcript } = await c.send('Show your variables.')
        const { output } = transcript.find((event) => event.type === 'tool')
        writeFileSync('${name}.txt', output)
      })`,
    )
    .join('\n')

const PRINTS_VARIABLES = "harness: fakeHarness({ script: [[{ exec: 'env' }]] })"

function seenBy(app, name) {
  const text = fs.readFileSync(`${app.dir}/${name}.txt`, 'utf8')
  return Object.fromEntries(text.split('\n').map((line) => line.split(/=(.*)/, 2)))
}

function inheritance(sandbox) {
  const env = {
    API_TOKEN: 'inherited-canary-1',
    COLOUR: 'blue',
    BROKERED: 'brokered-canary-2',
    HAS_IT: 'https://user:brokered-canary-2@a.test',
    SHOP_URL: 'http://localhost:4000',
  }
  const app = project({
    'reeval.config.ts': config(`${PRINTS_VARIABLES}, sandbox: ${sandbox},
      env: { OTHER_NAME: secret.fromEnv('BROKERED', { hosts: ['a.test'] }) }`),
    'evals/a.eval.ts': printing({
      absent:
        "inheritEnv: ['API_TOKEN', 'COLOUR'], env: { API_TOKEN: null, COLOUR: '', HTTPS_PROXY: null }",
      present: "inheritEnv: ['API_TOKEN']",
      nothing: "inheritEnv: 'none'",
      unset: '',
      addresses: "inheritEnv: 'addresses'",
      everything: "inheritEnv: 'all', env: { OTHER_NAME: null }",
    }),
  })
  let run
  before(async () => {
    run = await app.run([], { env })
    assert.equal(run.code, 0, run.output)
  })
  const inherited = (name) => Object.keys(env).filter((key) => key in seenBy(app, name))

  test('one eval lacks a token that the next one has', () => {
    assertHas(seenBy(app, 'absent'), { API_TOKEN: undefined, COLOUR: '', HTTPS_PROXY: undefined })
    assert.deepEqual(inherited('present'), ['API_TOKEN'])
  })

  test('each form takes what it says, and never a brokered value', () => {
    assert.deepEqual(inherited('nothing'), [])
    assert.deepEqual(inherited('unset'), sandbox === 'local()' ? ['SHOP_URL'] : [])
    assert.deepEqual(inherited('addresses'), ['SHOP_URL'])
    assert.deepEqual(inherited('everything'), ['API_TOKEN', 'COLOUR', 'SHOP_URL'])
    assert.notEqual(seenBy(app, 'everything').HOME, process.env.HOME)
    assert.match(run.output, /warning: inheritEnv: 'all'/)
  })

  test('an inherited value under a secret name is redacted', () => {
    assert.doesNotMatch(app.written() + run.output, /canary/)
  })

  test("a list cannot name a secret's variable", async () => {
    app.write({ 'evals/leak.eval.ts': evalsWith({ leak: "inheritEnv: ['BROKERED']" }) })
    const output = await refused(app, ['--dry-run', 'leak'], { env })
    assertLine(output, 'reeval: evals/leak.eval.ts: evaluate("leak"): inheritEnv: BROKERED holds')
  })
}

describe('in the fake sandbox', () => inheritance('fakeSandbox()'))
describe('in the local sandbox', () => inheritance('local()'))
describe('in Docker', needsDocker, () => inheritance('docker()'))

describe('--local', () => {
  const FORWARDED = {
    API_HOST: 'localhost:3000',
    PORT: '8080',
    API_BASE: 'http://[::1]:3000/api/v1',
    DOCS_ORIGIN: 'https://docs.test',
  }
  const WITHHELD = {
    SECRET_KEY_BASE: '9f3a-canary',
    DATABASE: 'app-canary',
    DATABASE_URL: 'postgres://u:canary@db/app',
    NOTIFY_URL: 'https://a.test/hooks/T01/canary',
    API_URL: 'https://a.test/?token=canary',
  }
  const lines = (vars) => Object.entries(vars).map(([name, value]) => `${name}=${value}\n`)
  /** Each file sets its own name, and the names of all the stronger ones. */
  const layer = (host, count) =>
    ['SHELL_HOST', 'D_HOST', 'C_HOST', 'B_HOST', 'A_HOST']
      .slice(0, count)
      .map((name) => `${name}=${host}\n`)
      .join('')
  const env = { SHELL_HOST: 'shell', SERVER_URL: 'https://ci.test', DEV_URL: 'http://127.0.0.1:5' }
  const app = project({
    'reeval.config.ts': config(PRINTS_VARIABLES),
    '.env': `${layer('root', 5)}${lines({ ...FORWARDED, ...WITHHELD }).join('')}MASKED_URL=http://weak.test`,
    '.env.local': layer('root-local', 4),
    'evals/shop/.env': `${layer('folder', 3)}MASKED_URL=http://u:canary@strong.test`,
    'evals/shop/.env.local':
      `\uFEFF${layer('folder-local', 2)}# a comment\nexport QUOTED_URL="http://q.test" # why\n` +
      'NOTE="two\nFAKE_URL=http://inside.test"\nEQUALS=x=y$HOME\n'.replaceAll('\n', '\r\n'),
    'evals/shop/a.eval.ts': printing({ shop: '', named: "inheritEnv: ['EQUALS', 'FAKE_URL']" }),
    'evals/other.eval.ts': printing({ other: '' }),
  })
  let run
  before(async () => {
    run = await app.run(['--local'], { env })
    assert.equal(run.code, 0, run.output)
  })

  test('the shell beats the folder, the folder the root, and .env.local beats .env', () => {
    assertHas(seenBy(app, 'shop'), {
      SHELL_HOST: 'shell',
      D_HOST: 'folder-local',
      C_HOST: 'folder',
      B_HOST: 'root-local',
      A_HOST: 'root',
    })
    assertHas(seenBy(app, 'other'), { D_HOST: 'root-local', QUOTED_URL: undefined })
  })

  test('addresses are forwarded', () => assertHas(seenBy(app, 'shop'), FORWARDED))

  test('a withheld value is nowhere, and uncovers no weaker one', () => {
    const seen = seenBy(app, 'shop')
    for (const name of [...Object.keys(WITHHELD), 'MASKED_URL']) assert.ok(!(name in seen), name)
    assert.doesNotMatch(JSON.stringify(seen) + app.written() + run.output, /canary/)
  })

  test('the plan names what is withheld, and why', () => {
    assertLine(run.output, 'hint: withheld', 'DATABASE_URL (it has a user or a password)')
    assertLine(run.output, 'hint: withheld', 'SECRET_KEY_BASE', 'NOTIFY_URL', 'API_URL')
    assertLine(run.output, 'warning: the local sandbox is not a container')
  })

  test('files are read as people save them, and a name overrides the filter', () => {
    assertHas(seenBy(app, 'shop'), { QUOTED_URL: 'http://q.test', FAKE_URL: undefined })
    assertHas(seenBy(app, 'named'), { EQUALS: 'x=y$HOME', FAKE_URL: undefined, PORT: undefined })
  })

  test("forwarded addresses are automatic hosts, bar the shell's remote ones", async () => {
    app.write({
      'evals/closed.eval.ts': evalsWith({
        closed: `sandbox: docker(), inheritEnv: 'addresses', egress: 'deny-all',
          env: { MASKED_URL: null, SHELL_HOST: null, A_HOST: null, B_HOST: null, C_HOST: null, D_HOST: null }`,
      }),
    })
    const plan = await planned(app, ['closed'], { env })
    assert.deepEqual(plan.cell('closed').automaticHosts.toSorted(), [
      'docs.test',
      'localhost:3000',
      'localhost:5',
      'localhost:8080',
    ])
    assertLine(plan.hints.join('\n'), 'set only in the shell', 'SERVER_URL')
    assert.doesNotMatch(plan.output, /canary/)
  })
})

test("a control does not inherit its variant's secret", async () => {
  const app = project({
    'evals/a.eval.ts': evalsWith({
      a: `inheritEnv: 'all',
          compare: { variants: [env('x', { env: { ACME: secret({ hosts: ['a.test'] }) } })] }`,
    }),
  })
  const { vars } = (await planned(app, [], { env: { ACME: 'canary-31f0', COLOUR: 'red' } })).cell(
    'a',
  )
  assert.deepEqual(['COLOUR' in vars, 'ACME' in vars], [true, false])
})
