// The node that scripts/cluster starts, for the tests and the benchmark.
import { execFile, execFileSync } from 'node:child_process'
import { randomInt } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { network } from './network.js'

const exec = promisify(execFile)
const script = fileURLToPath(new URL('../../scripts/cluster', import.meta.url))
const nodePid = () => fs.readFileSync(path.join(state, 'node.pid'), 'utf8').trim()

export const hasCluster = Boolean(process.env.REEVAL_CLUSTER_DIR)

/** Holds the node's certificates and logs. */
export const state = path.join(process.env.REEVAL_CLUSTER_DIR ?? '', 'state')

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
