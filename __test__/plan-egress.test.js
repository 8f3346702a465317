// The words in which a dry run shows a restricted policy, or refuses it.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { DEFAULT_EGRESS_ALLOW } from '../dist/index.js'
import { bareConfig, evalsWith, refused } from './support/plans.js'
import { config, project } from './support/project.js'

const app = project({
  'reeval.config.ts': bareConfig(),
  'reeval.fake.config.ts': config(),
  'evals/offline.eval.ts': evalsWith({ 'sorts a list': "egress: 'deny-all'" }),
  'evals/installs.eval.ts': evalsWith({
    'adds a package':
      "environment: env('listed', { egress: { allow: [...DEFAULT_EGRESS_ALLOW, 'api.test'] } })",
  }),
})

test('the plan lists each policy with its automatic hosts', async () => {
  const { code, output } = await app.reeval(['run', '--dry-run', '--concurrency', '4'])
  assert.equal(code, 0, output)
  const lines = output.split('\n').map((line) => line.trim().replace(/ +/g, ' '))
  const first = lines.findIndex((line) => line.startsWith('plan '))
  const auto = '+ auto: api2.cursor.sh, *.cursor.sh'
  assert.deepEqual(lines.slice(first).filter(Boolean).slice(0, 4), [
    'plan 2 evals · 2 cells · 2 attempts · ~6m 00s serial (~3m 00s at concurrency 4)',
    'eval harnesses variants runs attempts notes',
    `evals/installs.eval.ts › adds a package 1 — 1 1 egress: allow ${DEFAULT_EGRESS_ALLOW.join(', ')}, api.test ${auto}`,
    `evals/offline.eval.ts › sorts a list 1 — 1 1 egress: deny-all ${auto}`,
  ])
})

test('the fake sandbox refuses a policy that it cannot enforce', async () => {
  const output = await refused(app, ['--config', 'reeval.fake.config.ts', '--dry-run'])
  const lines = output.trim().split('\n')
  assert.equal(lines.length, 2, output)
  assert.equal(
    lines[1],
    'reeval: evals/offline.eval.ts: evaluate("sorts a list") runs under egress \'deny-all\', ' +
      'which needs turning egress off, but the fake sandbox enforces no egress policy (its ' +
      "commands run on the host). Run it in docker(), or set egress: 'allow-all'.",
  )
})
