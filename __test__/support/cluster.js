// The cluster that scripts/cluster starts, as a test sees it:
//
//   const net = await clusterNetwork()
//   const space = await namespace()
//   const p = project({ 'reeval.config.ts': ... kubernetes({ image: REPOSITORY }) ... })
//   await push(p)
//   await p.run([], net.options({ env: { KUBECONFIG: space.kubeconfig } }))
import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import { after } from 'node:test'
import { API, hasCluster, kubectl, REPOSITORY, state } from './cluster-node.js'
import { scratch } from './project.js'

export * from './cluster-node.js'

/** Options for a test that needs the cluster. */
export const needsCluster = { skip: !hasCluster && 'needs the cluster of scripts/cluster' }

/** Publishes a project's images. It runs on the machine's network, where agents are installed from. */
export async function push(project, repository = REPOSITORY, options = {}) {
  const pushed = await project.reeval(['image', 'build', '--push', repository], options)
  assert.equal(pushed.code, 0, pushed.output)
  return pushed
}

const namespaces = []
after(async () => {
  if (namespaces.length > 0) await kubectl(['delete', 'namespace', '--wait=false', ...namespaces])
})

/** A new namespace, removed when the test file ends. Its `kubeconfig` makes it the default. */
export async function namespace({ labels, name = `test-${randomBytes(4).toString('hex')}` } = {}) {
  const within = (args, input) => kubectl([`--namespace=${name}`, ...args], input)
  const apply = (object) => within(['apply', '--filename=-'], object)
  const get = async (...args) => JSON.parse(await within(['get', ...args, '--output=json']))
  const items = [
    { apiVersion: 'v1', kind: 'Namespace', metadata: { name, labels } },
    // The cluster would add it, but refuses pods until then.
    { apiVersion: 'v1', kind: 'ServiceAccount', metadata: { name: 'default' } },
  ]
  await within(['apply', '--server-side', '--filename=-'], {
    apiVersion: 'v1',
    kind: 'List',
    items,
  })
  namespaces.push(name)

  function kubeconfigOf(user) {
    const file = path.join(scratch(), 'kubeconfig')
    const cluster = { server: API, 'certificate-authority': path.join(state, 'ca.pem') }
    const settings = {
      apiVersion: 'v1',
      kind: 'Config',
      'current-context': 'test',
      contexts: [{ name: 'test', context: { cluster: 'test', user: 'test', namespace: name } }],
      clusters: [{ name: 'test', cluster }],
      users: [{ name: 'test', user }],
    }
    fs.writeFileSync(file, JSON.stringify(settings))
    return file
  }

  return {
    name,
    kubectl: within,
    apply,
    get,
    pods: async () => (await get('pods')).items,
    kubeconfig: kubeconfigOf({
      'client-certificate': path.join(state, 'admin.pem'),
      'client-key': path.join(state, 'admin.key'),
    }),
    /** A kubeconfig with the rights of one of its service accounts. */
    kubeconfigFor: async (account) =>
      kubeconfigOf({ token: await within(['create', 'token', account]) }),
  }
}
