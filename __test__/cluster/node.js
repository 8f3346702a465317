// What the other tests here take for granted of the cluster.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { BUSYBOX, clusterNetwork, namespace, needsCluster } from '../support/cluster.js'
import { until } from '../support/project.js'

test('a pod reaches a mock, even under a NetworkPolicy', needsCluster, async () => {
  const [net, space] = await Promise.all([clusterNetwork(), namespace()])
  const mock = await net.http('a.test', undefined, { at: net.address })
  await space.apply({
    apiVersion: 'networking.k8s.io/v1',
    kind: 'NetworkPolicy',
    metadata: { name: 'deny-all' },
    spec: { podSelector: {}, policyTypes: ['Ingress', 'Egress'] },
  })
  const command = ['wget', '-qO-', `http://${mock.address}/`]
  await space.kubectl(['run', 'plain', `--image=${BUSYBOX}`, '--restart=Never', '--', ...command])
  await until(async () => (await space.get('pod/plain')).status.phase === 'Succeeded', 'the pod')
  assert.equal(await space.kubectl(['logs', 'plain']), 'a.test')
})

test('Pod Security is enforced', needsCluster, async () => {
  const space = await namespace({ labels: { 'pod-security.kubernetes.io/enforce': 'baseline' } })
  const privileged = ['run', 'privileged', `--image=${BUSYBOX}`, '--privileged']
  await assert.rejects(space.kubectl(privileged), /violates PodSecurity "baseline/)
})
