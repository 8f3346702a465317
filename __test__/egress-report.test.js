// `reeval egress`, and the allowlist that it suggests.
import assert from 'node:assert/strict'
import { before, describe, test } from 'node:test'
import { needsNetwork, network } from './support/network.js'
import { config, needsDocker, project } from './support/project.js'

const EVALS = `import { defineEnvironment, evaluate, expect, secret } from 'reeval'
import { fakeHarness } from 'reeval/harness'
const environment = defineEnvironment('online', {
  setup: ['curl -fsS https://setup.test'],
  env: { API_TOKEN: secret({ hosts: ['brokered.test'] }) },
})
const harness = fakeHarness({ script: [[{ exec: 'curl -fsS http://docs.test > docs' }]] })
evaluate('fetches', { environment, harness }, async (c) => {
  await c.send('Fetch the docs.')
  await expect(c).toHaveFile('docs', 'docs.test')
  await expect(c.exec('curl -fsS https://api.test:8443 https://brokered.test')).toSucceed()
})
evaluate('strays', { gate: 'observe' }, async (c) => {
  await c.exec('curl -sS https://stray.test')
  expect(1).toBe(2)
})`

describe("a run under 'proxy'", { skip: needsDocker.skip || needsNetwork.skip }, () => {
  const p = project({ 'reeval.config.ts': config('sandbox: docker()'), 'evals/a.eval.ts': EVALS })
  let options
  before(async () => {
    const net = await network()
    for (const host of ['setup.test', 'docs.test', 'brokered.test', 'stray.test'])
      await net.http(host)
    await net.http('api.test', undefined, { plain: [], secure: [8443] })
    options = net.options({ env: { API_TOKEN: 'canary-0a1b2c3d4e5f' } })
    const result = await p.run([], options)
    result.passed('fetches')
  })

  test('lists its hosts by eval and phase', async () => {
    const [text, json] = await Promise.all([p.reeval(['egress']), p.reeval(['egress', '--json'])])
    assert.match(text.stdout, /contacted +docs\.test:80 +agent +×1 +↑\d+ B ↓\d+ B$/m)
    assert.match(text.stdout, /contacted +brokered\.test:443 +checks .* · automatic$/m)
    const hosts = JSON.parse(json.stdout).evals.map((entry) =>
      entry.hosts.map(({ result, host, port, phases }) => `${result} ${host}:${port} ${phases}`),
    )
    assert.deepEqual(hosts, [
      [
        'contacted api.test:8443 checks',
        'contacted brokered.test:443 checks',
        'contacted docs.test:80 agent',
        'contacted setup.test:443 setup',
      ],
      ['contacted stray.test:443 checks'],
    ])
  })

  test('passes again under exactly the list that --suggest printed', async () => {
    const { stdout, stderr } = await p.reeval(['egress', '--suggest'])
    assert.match(stdout, /^egress: { allow: \['api.test:8443', 'docs.test', 'setup.test'\] }$/m)
    assert.match(stderr, /warning: the list may lack hosts for "strays"/)

    p.write({ 'reeval.config.ts': config(`sandbox: docker(),\n${stdout}`) })
    const again = await p.run([], options)
    again.passed('fetches')
    assert.deepEqual(again.attempt('fetches').egress.blocked, [])
    assert.match(again.stdout, /blocked +stray\.test:443 in checks · stray.test isn't in the allow/)
  })
})

test('no list is suggested from a run that recorded no traffic', async () => {
  const p = project({
    'evals/a.eval.ts': `import { evaluate } from 'reeval'
evaluate('runs', (c) => c.exec('true'))`,
  })
  await p.reeval(['run'])
  assert.match((await p.reeval(['egress'])).stdout, /1 eval not recorded/)
  const { code, stdout, stderr } = await p.reeval(['egress', '--suggest'])
  assert.deepEqual([code, stdout], [2, ''])
  assert.match(stderr, /no passing attempt with a record of its traffic/)
})
