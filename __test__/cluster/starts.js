// A pod that cannot start yet waits and says so, and one that never can gives the cluster's reason.
import assert from 'node:assert/strict'
import { before, describe, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { BUSYBOX, kubectl, needsCluster, PRIVATE_REGISTRY, REGISTRY } from '../support/cluster.js'
import { attemptsOf, prints, published, sandboxes, unpublished } from '../support/pods.js'
import { until } from '../support/project.js'

const QUICK = "evaluate('a', async (c) => { await c.exec('true') })"

describe('a pod', { ...needsCluster, concurrency: 3 }, () => {
  let image
  before(async () => {
    const { record } = await (await published(QUICK)).run([], (await sandboxes()).options())
    image = record.stack.images[0]
  })

  /** The error of an attempt that is not worth a second try. */
  async function cannotStart(sandbox, evals = QUICK) {
    const space = await sandboxes()
    const { code, output, attempt } = await unpublished(evals, sandbox).run([], space.options())
    assert.equal(code, 3, output)
    assert.equal(attempt('a').retries?.length ?? 0, 0)
    await space.empties()
    return attempt('a').error.message
  }

  async function withQuota(hard) {
    const space = await sandboxes()
    await space.kubectl(['create', 'quota', 'few', `--hard=${hard}`])
    await until(async () => (await space.get('quota', 'few')).status.used, 'the quota')
    return space
  }

  test('waits for a quota, and holds no timeout meanwhile', async () => {
    const space = await withQuota('pods=1')
    const p = unpublished(
      "evaluate('a', { runs: 4, timeout: '8s' }, async (c) => { await c.exec('sleep 3') })",
    )
    const run = p.start(['run'], space.options())
    const attempts = await attemptsOf(p, run)
    assert.match(run.seen.output, /waiting for the namespace's quota.*exceeded quota: few/)
    assert.ok(attempts.every(({ outcome, retries }) => outcome === 'pass' && !retries?.length))
    assert.ok(attempts.some(({ durationMs }) => durationMs > 8000))
  })

  test('that is larger than the whole quota is refused', async () => {
    const space = await withQuota('limits.memory=100Mi')
    const { code, stderr } = await unpublished(QUICK).reeval(['run'], space.options())
    assert.equal(code, 2)
    assert.match(stderr, /larger than the whole quota.*limited: limits.memory=100Mi/)
  })

  test('that fits no node gives the scheduler’s reason', async () => {
    const [selected, huge] = await Promise.all([
      cannotStart("nodeSelector: { pool: 'absent' }"),
      cannotStart('cpus: 4096'),
    ])
    assert.match(selected, /no node can take the pod.*didn't match Pod's node affinity\/selector/)
    assert.match(huge, /no node can take the pod.*Insufficient cpu/)
  })

  test('waits longer for a node that an autoscaler is adding', async (t) => {
    const space = await sandboxes()
    const p = unpublished(QUICK, `nodeSelector: { '${space.name}': 'added' }`)
    const run = p.start(['run'], space.options())
    await prints(run, /waiting for a node/)
    const [{ metadata }] = await space.pods()
    await space.apply({
      apiVersion: 'v1',
      kind: 'Event',
      metadata: { name: 'scaling' },
      involvedObject: { kind: 'Pod', namespace: space.name, name: metadata.name },
      reason: 'TriggeredScaleUp',
    })
    await sleep(35_000)
    t.after(() => kubectl(['label', 'nodes', '--all', `${space.name}-`]))
    await kubectl(['label', 'nodes', '--all', `${space.name}=added`])
    assert.equal((await attemptsOf(p, run))[0].outcome, 'pass')
  })

  test('whose image was never pushed says what to do', async () => {
    const error = await cannotStart(`image: '${REGISTRY}/absent'`)
    assert.match(error, /cannot pull .*\/absent:base-.*not found.*image build --push/)
  })

  test('pulls with the login that imagePullSecrets names', async () => {
    const { server, username, password } = PRIVATE_REGISTRY
    const sandbox = `image: '${server}/sandbox'`
    assert.match(await cannotStart(sandbox), /cannot pull .*imagePullSecrets/)

    const space = await sandboxes()
    const login = Object.entries({ server, username, password })
    const flags = login.map(([name, value]) => `--docker-${name}=${value}`)
    await space.kubectl(['create', 'secret', 'docker-registry', 'login', ...flags])
    const p = unpublished(QUICK, `${sandbox}, imagePullSecrets: ['login']`)
    const { passed } = await p.run([], space.options())
    passed('a')
  })

  test('takes one image by its digest, but only for the recipe that it was made for', async () => {
    const pinned = `image: '${image.id}'`
    const { passed } = await unpublished(QUICK, pinned).run([], (await sandboxes()).options())
    passed('a')

    const cached = `const environment = defineEnvironment('e', { setup: [{ run: 'true', cache: true }] })
      evaluate('a', { environment }, async (c) => { await c.exec('true') })`
    assert.match(await cannotStart(pinned, cached), /holds base-\w+, but .* need base-\w+\. Run/)
    assert.match(await cannotStart(`image: '${BUSYBOX}:latest'`), /reeval did not build it/)
  })

  test('runs under the runtimeClass that it names, which must exist', async (t) => {
    const space = await sandboxes()
    const p = unpublished(QUICK, `runtimeClass: '${space.name}'`)
    const { code, stderr } = await p.reeval(['run'], space.options())
    assert.equal(code, 2)
    assert.match(stderr, /RuntimeClass "test-\w+" not found/)

    t.after(() => kubectl(['delete', 'runtimeclass', space.name]))
    const metadata = { name: space.name }
    await space.apply({
      apiVersion: 'node.k8s.io/v1',
      kind: 'RuntimeClass',
      metadata,
      handler: 'runc',
    })
    const { passed } = await p.run([], space.options())
    passed('a')
  })
})
