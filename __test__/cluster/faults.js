// What the cluster does to a pod is retried, and never counts against the agent.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import { createInterface } from 'node:readline'
import { before, describe, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { API, kubectl, needsCluster, signalNode } from '../support/cluster.js'
import { midAttempt } from '../support/engine.js'
import { attemptsOf, prints, published, sandboxes } from '../support/pods.js'

// Its first try stays in a command, and swallows that command's failure.
const FIRST_TRY_WAITS = `evaluate('a', async (c) => {
  await c.exec('true')
  if (fs.existsSync('waiting')) return
  fs.writeFileSync('waiting', '')
  await c.exec('sleep 600').catch(() => {})
})`

// Only -v prints a retry as it happens.
const verbose = (p) => ({ ...p, start: (args, options) => p.start([...args, '-v'], options) })

describe('an attempt is tried again, and counted once', needsCluster, () => {
  let space
  before(async () => {
    space = await sandboxes()
  })

  /** The error of the first try, to which `fault` happens. */
  async function survives(fault, settings) {
    const p = await published(FIRST_TRY_WAITS, '', settings)
    const run = await midAttempt(verbose(p), space.options())
    await fault((await space.runningPod()).metadata.name, run)
    const attempts = await attemptsOf(p, run)
    assert.deepEqual(
      attempts.map(({ outcome }) => outcome),
      ['pass'],
    )
    await space.empties()
    return attempts[0].retries[0].error
  }

  test('when its pod is deleted', async () => {
    for (const how of [[], ['--force', '--grace-period=0']]) {
      const error = await survives((pod) => space.kubectl(['delete', 'pod', pod, ...how]))
      assert.match(error, /^the sandbox was lost: pod reeval-\w+ was deleted$/)
    }
  })

  test('when its pod is evicted', async () => {
    const error = await survives((name) =>
      kubectl(['create', `--raw=/api/v1/namespaces/${space.name}/pods/${name}/eviction`, '-f-'], {
        apiVersion: 'policy/v1',
        kind: 'Eviction',
        metadata: { name },
      }),
    )
    assert.match(error, /the cluster ended pod .*EvictionByEvictionAPI/)
  })

  test('when its pod passes its deadline', async () => {
    const patch = '--patch={"spec":{"activeDeadlineSeconds":1}}'
    const error = await survives((pod) => space.kubectl(['patch', 'pod', pod, patch]))
    assert.match(error, /^the sandbox was lost/)
  })

  test('when its stream is dropped', async () => {
    assert.match(await survives(() => signalNode('kubelet')), /^the sandbox was lost/)
  })

  test('when the API server restarts', async () => {
    assert.match(await survives(() => signalNode('apiserver')), /^the sandbox was lost/)
  })

  test('when its node is lost, though its timeout runs out meanwhile', async (t) => {
    t.after(() => signalNode('kubelet', 'CONT'))
    const lose = async (_, run) => {
      await signalNode('kubelet', 'STOP')
      await prints(run, /infra error/, 120_000)
      await signalNode('kubelet', 'CONT')
    }
    assert.match(await survives(lose, "timeout: '20s'"), /^the sandbox was lost/)
  })

  test('when the API server throttles it', async (t) => {
    const p = await published(`evaluate('a', async (c) => {
      fs.writeFileSync('waiting', '')
      while (!fs.existsSync('go')) await sleep(50)
      await c.exec('true')
    })`)
    const run = await midAttempt(verbose(p), space.options())
    const { name } = space
    const object = (kind, spec) => ({
      apiVersion: 'flowcontrol.apiserver.k8s.io/v1',
      kind,
      metadata: { name },
      spec,
    })
    const limited = {
      nominalConcurrencyShares: 0,
      borrowingLimitPercent: 0,
      limitResponse: { type: 'Reject' },
    }
    const rule = {
      subjects: [{ kind: 'ServiceAccount', serviceAccount: { namespace: name, name: 'runner' } }],
      resourceRules: [
        { verbs: ['create'], apiGroups: [''], resources: ['pods'], namespaces: ['*'] },
      ],
    }
    t.after(() =>
      kubectl(['delete', '--ignore-not-found', 'flowschema,prioritylevelconfiguration', name]),
    )
    await space.apply(object('PriorityLevelConfiguration', { type: 'Limited', limited }))
    await space.apply(object('FlowSchema', { priorityLevelConfiguration: { name }, rules: [rule] }))
    await kubectl(['wait', `flowschema/${name}`, '--for=condition=Dangling=False'])
    // A level with no share still serves one request at a time, so another's endless one fills it.
    const { users, clusters } = JSON.parse(fs.readFileSync(space.options().env.KUBECONFIG))
    const hog = space.net.start([
      ...['curl', '--verbose', '--cacert', clusters[0].cluster['certificate-authority']],
      ...['--oauth2-bearer', users[0].user.token, '--header', 'content-type: application/json'],
      ...['--http1.1', '--request', 'POST', '--upload-file', '-'],
      `${API}/api/v1/namespaces/${name}/pods`,
    ])
    t.after(() => hog.kill())
    for await (const line of createInterface({ input: hog.stderr })) {
      if (line.includes('100 Continue')) break
    }
    p.write({ go: '' })
    await prints(run, /infra error: creating the pod: .*throttling/)
    hog.kill()

    const [{ outcome, retries }] = await attemptsOf(p, run)
    assert.equal(outcome, 'pass')
    assert.ok(retries[0].waitedMs >= 1000, 'it honours Retry-After')
  })
})

test('a node that stalls for longer than the timeout fails no attempt', needsCluster, async (t) => {
  const p = await published(`evaluate('a', { timeout: '15s' }, async (c) => {
    await c.exec('true')
    fs.writeFileSync('waiting', '')
    while (!fs.existsSync('go')) await sleep(50)
    await c.exec('true')
  })`)
  const run = await midAttempt(p, (await sandboxes()).options())
  t.after(() => signalNode('kubelet', 'CONT'))
  await signalNode('kubelet', 'STOP')
  p.write({ go: '' })
  await sleep(18_000)
  await signalNode('kubelet', 'CONT')
  const [{ outcome, retries = [] }] = await attemptsOf(p, run)
  assert.deepEqual([outcome, retries], ['pass', []])
})
