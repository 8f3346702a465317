// The cluster that scripts/cluster starts, as a test sees it:
//
//   const net = await clusterNetwork()
//   const space = await namespace()
//   const p = project({ 'reeval.config.ts': ... kubernetes({ image: REPOSITORY }) ... })
//   await push(p)
//   await p.run([], net.options({ env: { KUBECONFIG: space.kubeconfig } }))
import assert from 'node:assert/strict'
import { execFile, execFileSync } from 'node:child_process'
import { randomBytes, randomInt } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import { after } from 'node:test'
import { promisify } from 'node:util'
import { network } from './network.js'
import { checkout, scratch } from './project.js'

const exec = promisify(execFile)
const script = path.join(checkout, 'scripts/cluster')
const state = path.join(process.env.REEVAL_CLUSTER_DIR ?? '', 'state')
const nodePid = () => fs.readFileSync(path.join(state, 'node.pid'), 'utf8').trim()

export const hasCluster = Boolean(process.env.REEVAL_CLUSTER_DIR)

/** Options for a test that needs the cluster. */
export const needsCluster = { skip: !hasCluster && 'needs the cluster of scripts/cluster' }

export const API = 'https://10.96.0.1'
/** The administrator's. Like the API, it works only in a `clusterNetwork()`. */
export const adminKubeconfig = path.join(state, 'kubeconfig')

/** Both the engine and the node reach this registry, which takes any repository's name. */
export const REGISTRY = 'localhost:5000'
export const REPOSITORY = `${REGISTRY}/sandbox`
export const BUSYBOX = `${REGISTRY}/busybox`
/** Serves the node the same images, for a login. */
export const PRIVATE_REGISTRY = { server: 'localhost:5001', username: 'reeval', password: 'reeval' }

/** Runs kubectl as the administrator, and returns its output. `input` is text or an object. */
export async function kubectl(args, input = '') {
  const running = exec(script, ['run', 'kubectl', ...args], { maxBuffer: 64 << 20 })
  running.child.stdin.on('error', () => {})
  running.child.stdin.end(typeof input === 'string' ? input : JSON.stringify(input))
  return (await running).stdout.trim()
}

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

/**
 * A `network()` with a cable to the node: programs in it reach the API, and ordinary pods reach it.
 * Pods find its own `address` always, and its other mocks (192.0.2.x, 10.9.9.x) until the next is made.
 */
export async function clusterNetwork() {
  const net = await network()
  const [high, low] = [randomInt(256), randomInt(256)]
  const [nodeEnd, address, cable] = [
    `10.201.${high}.${low}`,
    `10.202.${high}.${low}`,
    `test${high}-${low}`,
  ]
  const ip = ([program, ...prefix], lines) =>
    execFileSync(program, [...prefix, 'ip', '-batch', '-'], {
      input: lines.join('\n'),
      env: { ...process.env, PATH: `${process.env.PATH}:/usr/sbin:/sbin` },
    })
  ip(net.prefix, [
    `link add node type veth peer name ${cable} netns ${nodePid()}`,
    `addr add ${address} peer ${nodeEnd} dev node`,
    'link set node up',
    ...['10.96.0.1', '10.244.0.0/16'].map((to) => `route add ${to} via ${nodeEnd}`),
  ])
  ip(
    [script, 'run'],
    [
      `addr add ${nodeEnd} peer ${address} dev ${cable}`,
      `link set ${cable} up`,
      ...['192.0.2.0/24', '10.9.9.0/24'].map((to) => `route replace ${to} via ${address}`),
    ],
  )
  const options = ({ env, ...rest } = {}) =>
    net.options({ ...rest, env: { KUBECONFIG: adminKubeconfig, ...env } })
  return { ...net, address, options }
}

/** Signals the node's `kubelet`, `containerd` or `apiserver`. One that ends is started again. */
export async function signalNode(program, signal = 'KILL') {
  const namespaces = `/proc/${nodePid()}/ns`
  const enter = [`--mount=${namespaces}/mnt`, `--pid=${namespaces}/pid_for_children`]
  await exec('nsenter', [...enter, 'sh', '-c', `kill -${signal} $(cat /run/${program}.pid)`])
}
