// A pod's only way out is the gateway, on a cluster that accepts a NetworkPolicy and ignores it.
import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import fs from 'node:fs'
import path from 'node:path'
import { json } from 'node:stream/consumers'
import { before, describe, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'
import { BUSYBOX, needsCluster, state } from '../support/cluster.js'
import { midAttempt } from '../support/engine.js'
import { published, sandboxes, shipped } from '../support/pods.js'
import { checkout, until } from '../support/project.js'

const POLICIES = shipped('network-policy.yaml')

let mock, project

before(async () => {
  if (needsCluster.skip) return
  const { net } = await sandboxes()
  mock = await net.http(net.address, (_, response) => response.end('reached'), { secure: [] })
  project = await published(`
    const past = (c) => say(c, 'curl -s --noproxy "*" --max-time 3 http://${mock.address}/')
    evaluate('denied', async (c) => {
      await c.exec('true')
      fs.writeFileSync('ran', '')
      expect(await past(c)).toBe('')
      expect(await say(c, 'curl -s http://mock.test/')).toMatch(/^blocked by the reeval/)
    })
    evaluate('listed', { egress: { allow: ['${mock.address}'] } }, async (c) => {
      expect(await past(c)).toBe('reached')
      await expect(c).toHaveContacted('${mock.address}')
    })
    evaluate('open', { egress: 'allow-all' }, async (c) => {
      expect(await past(c)).toBe('reached')
    })
  `)
})

/** The error of a run that must not get as far as the eval's first command. */
async function refusal(space) {
  fs.rmSync(path.join(project.dir, 'ran'), { force: true })
  const { code, output, attempt } = await project.run(['denied'], space.options())
  assert.equal(code, 3, output)
  assert.ok(!fs.existsSync(path.join(project.dir, 'ran')))
  return attempt('denied').error.message
}

async function doctor(space) {
  const { stdout } = await project.reeval(['doctor', '--smoke', '--json'], space.options())
  const ours = JSON.parse(stdout).checks.filter(
    ({ id, summary }) =>
      id === 'kubernetes' || (id === 'smoke' && summary.startsWith('kubernetes:')),
  )
  return ours.map(({ id, status }) => `${id} ${status}`)
}

const run = promisify(execFile)

/**
 * Stands in for a network plugin: the node drops the packets of the pods that `selector` finds, those
 * for other hosts (FORWARD) and those for itself (INPUT). `first` gets each pod's address before that.
 */
function enforce(space, selector, { chains = ['FORWARD', 'INPUT'], first } = {}) {
  const script = path.join(checkout, 'scripts/cluster')
  async function rule(verb, address) {
    for (const chain of chains) {
      await run(script, ['run', 'iptables', '-w', verb, chain, '-s', address, '-j', 'DROP'])
    }
  }
  const dropped = new Set()
  let enforcing = true
  const loop = (async () => {
    for (; enforcing; await sleep(200)) {
      for (const { status } of (await space.get('pods', `--selector=${selector}`)).items) {
        if (!status.podIP || dropped.has(status.podIP)) continue
        dropped.add(status.podIP)
        await first?.(status.podIP)
        await rule('-I', status.podIP)
      }
    }
  })()
  return async () => {
    enforcing = false
    await loop
    for (const address of dropped) await rule('-D', address)
  }
}

/** Gives the pod at `address` one more interface, as Multus would. */
function addInterface(address) {
  const node = fs.readFileSync(path.join(state, 'node.pid'), 'utf8').trim()
  const add = `for pod in /run/netns/*; do
    nsenter --net=$pod sh -c 'ip -o addr | grep -qF " ${address}/" && ip link add net1 up type veth'
  done; true`
  return run('nsenter', [`--mount=/proc/${node}/ns/mnt`, 'sh', '-c', add])
}

const policy = (name, spec) => ({
  apiVersion: 'networking.k8s.io/v1',
  kind: 'NetworkPolicy',
  metadata: { name },
  spec,
})

describe('where a pod may remove its network', needsCluster, () => {
  let space
  before(async () => {
    space = await sandboxes()
    await space.apply(POLICIES)
  })

  test('a ’deny-all’ pod cannot reach a mock that an ordinary pod reaches', async () => {
    const fetch = ['wget', '-qO-', `http://${mock.address}/`]
    const ordinary = ['--restart=Never', '--labels=ai.reeval.network=none', `--image=${BUSYBOX}`]
    await space.kubectl(['run', 'ordinary', ...ordinary, '--command', '--', ...fetch])
    await until(() => mock.requests.length > 0, 'the ordinary pod, despite its NetworkPolicy')

    const { connections } = mock
    const { passed } = await project.run(['denied'], space.options())
    passed('denied')
    assert.equal(mock.connections, connections)
  })

  test('an allowed address is reached by the gateway, and under ’allow-all’ directly', async () => {
    const { passed } = await project.run(['listed', 'open'], space.options())
    passed('listed')
    passed('open')
  })

  test('doctor says so', async () => {
    assert.deepEqual(await doctor(space), ['kubernetes ok', 'kubernetes ok', 'smoke ok'])
  })
})

describe('under Pod Security baseline', needsCluster, () => {
  let space
  before(async () => {
    space = await sandboxes('baseline')
  })

  test('with no NetworkPolicy, only ’allow-all’ runs', async () => {
    assert.match(await refusal(space), /NET_ADMIN.*no NetworkPolicy denies their egress/)
    assert.deepEqual(await doctor(space), ['kubernetes ok', 'kubernetes fail', 'smoke fail'])
    const { passed } = await project.run(['open'], space.options())
    passed('open')
  })

  test('a NetworkPolicy that is ignored is found out', async () => {
    await space.apply(POLICIES)
    assert.match(await refusal(space), /the cluster ignores their NetworkPolicy/)
    await space.empties()
  })

  test('one that is enforced, a moment after each pod starts, is trusted', async (t) => {
    t.after(enforce(space, 'ai.reeval.network=none'))
    const { connections } = mock
    const { passed, output } = await project.run(['denied'], space.options())
    passed('denied')
    assert.equal(mock.connections, connections)
    assert.match(output, /rest on a NetworkPolicy/)
    assert.deepEqual(await doctor(space), ['kubernetes ok', 'kubernetes warn', 'smoke ok'])
    await space.empties()
  })

  test('a network in which no pod reaches another proves nothing', async (t) => {
    t.after(enforce(space, 'ai.reeval.runner'))
    assert.match(await refusal(space), /cannot be tested/)
  })

  test('one that lets a pod reach its node is found out', async (t) => {
    t.after(enforce(space, 'ai.reeval.network=none', { chains: ['FORWARD'] }))
    assert.match(await refusal(space), /one reached its node/)
  })

  test('a second interface, which no policy governs, is found out', async (t) => {
    t.after(enforce(space, 'ai.reeval.network=none', { first: addInterface }))
    assert.match(await refusal(space), /way out past the gateway.*net1/)
  })

  test('a witness that might itself turn a sandbox away proves nothing', async () => {
    const patch = '--patch={"spec":{"ingress":[{"from":[{"podSelector":{}}]}]}}'
    await space.kubectl(['patch', 'networkpolicy', 'reeval-probe', '--type=merge', patch])
    assert.match(await refusal(space), /reeval-probe guards reeval's witness/)
    await space.apply(POLICIES)
  })

  test('a policy that opens every pod is found out, even in mid-run', async (t) => {
    await space.apply(POLICIES)
    t.after(enforce(space, 'ai.reeval.network=none'))
    const p = await published(`evaluate('a', { runs: 2 }, async (c) => {
      await c.exec('true')
      fs.appendFileSync('waiting', '.')
      while (!fs.existsSync('go')) await sleep(50)
    })`)
    const started = await midAttempt(p, space.options({ REEVAL_CONCURRENCY: '1' }))
    const egress = [{ ports: [{ port: 53 }] }]
    await space.apply(policy('dns', { podSelector: {}, policyTypes: ['Egress'], egress }))
    p.write({ go: '' })
    await started.done
    const [first, second] = (await p.record()).evals[0].attempts
    assert.equal(first.outcome, 'pass')
    assert.match(second.error.message, /the NetworkPolicy dns allows them some egress/)
    assert.equal(fs.readFileSync(path.join(p.dir, 'waiting'), 'utf8'), '.')
  })
})

test('a pod to which a webhook adds a way out is refused', needsCluster, async (t) => {
  const space = await sandboxes()
  const { address } = space.net
  const { stdout: pem } = await run('openssl', [
    ...['req', '-x509', '-newkey', 'rsa:2048', '-nodes', '-subj', '/CN=hook', '-keyout', '-'],
    ...['-addext', `subjectAltName=IP:${address}`],
  ])
  let added
  let rehearsalsToo = true
  async function mutate(incoming, response) {
    const { request, ...review } = await json(incoming)
    const patch = rehearsalsToo || !request.dryRun ? [{ op: 'add', ...added }] : []
    const answer = { allowed: true, patchType: 'JSONPatch', patch: btoa(JSON.stringify(patch)) }
    response.setHeader('content-type', 'application/json')
    response.end(JSON.stringify({ ...review, response: { uid: request.uid, ...answer } }))
  }
  await space.net.http(address, mutate, { plain: [], certificate: { key: pem, cert: pem } })
  t.after(() => space.kubectl(['delete', 'mutatingwebhookconfiguration', space.name]))
  const caBundle = btoa(pem.slice(pem.indexOf('-----BEGIN CERTIFICATE')))
  const hook = {
    name: 'hook.reeval.test',
    clientConfig: { url: `https://${address}/`, caBundle },
    namespaceSelector: { matchLabels: { 'kubernetes.io/metadata.name': space.name } },
    rules: [{ operations: ['CREATE'], apiGroups: [''], apiVersions: ['v1'], resources: ['pods'] }],
    admissionReviewVersions: ['v1'],
    sideEffects: 'None',
  }
  await space.apply({
    apiVersion: 'admissionregistration.k8s.io/v1',
    kind: 'MutatingWebhookConfiguration',
    metadata: { name: space.name },
    webhooks: [hook],
  })

  added = { path: '/spec/containers/-', value: { name: 'proxy', image: BUSYBOX } }
  const rehearse = ['run', 'p', `--image=${BUSYBOX}`, '--dry-run=server', '--output=json']
  await until(async () => (await space.kubectl(rehearse)).includes('proxy'), 'the webhook')
  const { code, stderr } = await project.reeval(['run', 'denied'], space.options())
  assert.equal(code, 2, stderr)
  assert.match(stderr, /the cluster adds the container proxy/)

  // As one that was installed after the run began.
  rehearsalsToo = false
  added = { path: '/spec/volumes', value: [{ name: 'sockets', hostPath: { path: '/run' } }] }
  assert.match(await refusal(space), /the cluster adds the volume sockets/)
  await space.empties()
})

test('Pod Security restricted is refused, with its own words', needsCluster, async () => {
  const space = await sandboxes('restricted')
  const { code, stderr } = await project.reeval(['run'], space.options())
  assert.equal(code, 2)
  assert.match(stderr, /takes no sandbox in namespace .*violates PodSecurity "restricted/)
})
