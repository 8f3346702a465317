// A pod's only way out is the gateway, on a cluster that accepts a NetworkPolicy and ignores it.
import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import fs from 'node:fs'
import path from 'node:path'
import { before, describe, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'
import { BUSYBOX, needsCluster } from '../support/cluster.js'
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

/** Stands in for a network plugin: the node drops the packets of the pods that `selector` finds. */
function enforce(space, selector) {
  const script = path.join(checkout, 'scripts/cluster')
  const rule = (verb, address) =>
    promisify(execFile)(script, [
      'run',
      'iptables',
      '-w',
      verb,
      'FORWARD',
      '-s',
      address,
      '-j',
      'DROP',
    ])
  const dropped = new Set()
  let enforcing = true
  const loop = (async () => {
    for (; enforcing; await sleep(200)) {
      for (const { status } of (await space.get('pods', `--selector=${selector}`)).items) {
        if (!status.podIP || dropped.has(status.podIP)) continue
        dropped.add(status.podIP)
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

  test('a second policy that opens every pod is found out', async () => {
    await space.apply({
      apiVersion: 'networking.k8s.io/v1',
      kind: 'NetworkPolicy',
      metadata: { name: 'dns' },
      spec: { podSelector: {}, policyTypes: ['Egress'], egress: [{ ports: [{ port: 53 }] }] },
    })
    assert.match(await refusal(space), /the NetworkPolicy dns allows them some egress/)
  })
})

test('Pod Security restricted is refused, with its own words', needsCluster, async () => {
  const space = await sandboxes('restricted')
  const { code, stderr } = await project.reeval(['run'], space.options())
  assert.equal(code, 2)
  assert.match(stderr, /takes no sandbox in namespace .*violates PodSecurity "restricted/)
})
