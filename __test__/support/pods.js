// Projects whose sandbox is kubernetes(), run with the shipped role and no other right.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import path from 'node:path'
import { clusterNetwork, namespace, push, REPOSITORY } from './cluster.js'
import { checkout, config, project, until } from './project.js'

export const shipped = (name) =>
  fs.readFileSync(path.join(checkout, 'deploy/kubernetes', name), 'utf8')

/** The source of a sandbox that takes little of the node. `options` is source too. */
export const small = (options = '') =>
  `kubernetes({ image: '${REPOSITORY}', cpus: 0.05, memory: '512m', ...{ ${options} } })`

let network

/** A namespace at a Pod Security `level`. `options` are those of a run in it. */
export async function sandboxes(level = 'privileged') {
  network ??= clusterNetwork()
  const net = await network
  const space = await namespace({ labels: { 'pod-security.kubernetes.io/enforce': level } })
  const role = shipped('rbac.yaml').split('---\n').at(-1).replace('reeval-sandboxes', space.name)
  await space.apply(role)
  await space.kubectl(['create', 'serviceaccount', 'runner'])
  const binding = ['--role=reeval-runner', `--serviceaccount=${space.name}:runner`]
  await space.kubectl(['create', 'rolebinding', 'runner', ...binding])
  const KUBECONFIG = await space.kubeconfigFor('runner')
  const options = (env) => net.options({ env: { KUBECONFIG, ...env } })

  /** The one pod that is running and not on its way out. */
  const runningPod = () =>
    until(async () => {
      const pods = (await space.pods()).filter(
        ({ metadata, status }) => status.phase === 'Running' && !metadata.deletionTimestamp,
      )
      return pods.length === 1 && pods[0]
    }, 'one running pod')
  const empties = () => until(async () => (await space.pods()).length === 0, 'the pods to go')
  return { ...space, net, options, runningPod, empties }
}

const HEAD = `import fs from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { defineEnvironment, evaluate, expect, secret } from 'reeval'
import { codex } from 'reeval/harness'
import { kubernetes } from 'reeval/sandbox'
const say = async (c, command) => (await c.exec(command)).stdout.trim()
`

/** A project whose images have not been pushed. */
export const unpublished = (evals, sandbox = '', settings = '') =>
  project({
    'reeval.config.ts': config(`sandbox: ${small(sandbox)}, egress: 'deny-all', ${settings}`),
    'evals/a.eval.ts': HEAD + evals,
  })

export async function published(...parts) {
  const p = unpublished(...parts)
  await push(p)
  return p
}

/** Waits until a run that was started has printed `pattern`. */
export const prints = (run, pattern, timeoutMs) =>
  until(
    () => {
      if (pattern.test(run.seen.output)) return true
      assert.equal(run.child.exitCode, null, run.seen.output)
    },
    `${pattern}`,
    timeoutMs,
  )

/** The attempts of the first eval of a run that was started, which must pass. */
export async function attemptsOf(p, run) {
  const { code, output } = await run.done
  assert.equal(code, 0, output)
  return (await p.record()).evals[0].attempts
}
