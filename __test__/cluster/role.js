// Nothing in the role of deploy/kubernetes/rbac.yaml can be left out. The other files run under it.
import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { setTimeout } from 'node:timers/promises'
import { kubectl, needsCluster } from '../support/cluster.js'
import { published, sandboxes, shipped } from '../support/pods.js'

const WORKS = "evaluate('works', (c) => c.exec('true'))"

/** A namespace under the role, less one verb. */
async function without(right, level) {
  const [verb, resource] = right.split(' ')
  const space = await sandboxes(level)
  const role = await space.get('role/reeval-runner')
  const rule = role.rules.find(({ resources }) => resources.includes(resource))
  rule.verbs = rule.verbs.filter((other) => other !== verb)
  role.rules = role.rules.filter(({ verbs }) => verbs.length > 0)
  await space.kubectl(['replace', '--filename=-'], role)
  return space
}

const stopsTheRun = (level) => async (right) => {
  const space = await without(right, level)
  if (level)
    await space.apply(shipped('network-policy.yaml').replace('reeval-sandboxes', space.name))
  const { code, output } = await (await published(WORKS)).reeval(['run'], space.options())
  const [verb, resource] = right.split(' ')
  assert.ok([2, 3].includes(code), output)
  assert.match(output, new RegExp(`cannot ${verb} resource \\\\?"${resource}\\\\?"`))
}

const LOSSES = {
  'create pods': stopsTheRun(),
  'list pods': stopsTheRun(),
  'watch pods': stopsTheRun(),
  'get pods/exec': stopsTheRun(),
  'list networkpolicies': stopsTheRun('baseline'),

  async 'delete pods'(right) {
    const space = await without(right)
    ;(await (await published(WORKS)).run([], space.options())).passed('works')
    assert.notDeepEqual(await space.pods(), [])
  },

  // Only an event says that the node has no such runtime.
  async 'list events'(right) {
    const name = `missing-${process.pid}`
    const runtime = { apiVersion: 'node.k8s.io/v1', kind: 'RuntimeClass', metadata: { name } }
    await kubectl(['apply', '--filename=-'], { ...runtime, handler: 'missing' })
    const p = await published(WORKS, `runtimeClass: '${name}'`, 'retries: 0')
    const blind = p.start(['run'], (await without(right)).options())
    const { output } = await p.reeval(['run'], (await sandboxes()).options())
    assert.match(output, /no runtime for "missing" is configured/)
    await setTimeout(5000)
    assert.equal(blind.child.exitCode, null, blind.seen.output)
    blind.child.kill()
    await blind.done
    await kubectl(['delete', 'runtimeclass', name])
  },
}

describe('the shipped role', needsCluster, () => {
  test('has no other right, but one that Kubernetes checks from 1.35', async () => {
    const { rules } = await (await sandboxes()).get('role/reeval-runner')
    const rights = rules.flatMap(({ resources, verbs }) =>
      resources.flatMap((resource) => verbs.map((verb) => `${verb} ${resource}`)),
    )
    assert.deepEqual(rights.sort(), [...Object.keys(LOSSES), 'create pods/exec'].sort())
  })

  for (const [right, showLoss] of Object.entries(LOSSES)) {
    test(`needs to ${right}`, () => showLoss(right))
  }
})
