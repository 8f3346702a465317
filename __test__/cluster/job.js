// deploy/kubernetes/ as it is shipped, but for the image's name.
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import { after, before, describe, test } from 'node:test'
import { setTimeout } from 'node:timers/promises'
import {
  clusterNetwork,
  kubectl,
  needsCluster,
  push,
  REGISTRY,
  REPOSITORY,
  state,
} from '../support/cluster.js'
import { baseImage, client } from '../support/engine.js'
import { checkout, project, scratch, until } from '../support/project.js'

const deploy = (name) => path.join(checkout, 'deploy/kubernetes', name)
const IMAGE = `${REGISTRY}/evals:${randomUUID()}`
const KEY = `canary-${randomUUID()}`
const inRunners = (...args) => kubectl(['--namespace=reeval-runners', ...args])
const podsIn = async (namespace) =>
  JSON.parse(await kubectl(['get', 'pods', `--namespace=${namespace}`, '--output=json'])).items

const FILES = {
  'reeval.config.ts': `import { defineConfig } from 'reeval'
    import { fakeHarness } from 'reeval/harness'
    import { kubernetes } from 'reeval/sandbox'
    const sandbox = kubernetes({ image: '${REPOSITORY}', namespace: 'reeval-sandboxes', cpus: 0.05, memory: '256m' })
    export default defineConfig({ harness: fakeHarness(), sandbox, egress: 'deny-all', runs: 3 })`,
  'evals/a.eval.ts': `import { evaluate, expect, secret } from 'reeval'
    const env = { ACME_KEY: secret({ hosts: ['acme.test'] }) }
    evaluate('holds no key', { env }, async (c) => {
      const { stdout } = await c.exec('env')
      expect(stdout).toContain('ACME_KEY=')
      expect(stdout).not.toContain(process.env.ACME_KEY)
    })
    evaluate('obeys the mock', async (c) => {
      await c.exec('true')
      expect(await (await fetch(process.env.MOCK)).text()).toBe('pass')
    })`,
}

/** An image of the project with reeval in its node_modules, as `npm ci` would leave it. */
async function pushRunnerImage() {
  const context = scratch()
  const place = (name) => path.join(context, 'project', name)
  const copy = (from, to) => fs.cpSync(from, place(to), { recursive: true })
  const listed = ['ls', '--omit=dev', '--all', '--parseable']
  const modules = path.join(fs.realpathSync(path.join(checkout, 'node_modules')), '..')
  for (const dir of execFileSync('npm', listed, { cwd: modules, encoding: 'utf8' })
    .trim()
    .split('\n')
    .slice(1)) {
    copy(dir, path.relative(modules, dir))
  }
  for (const name of ['package.json', 'dist', 'npm']) {
    copy(path.join(checkout, name), `node_modules/reeval/${name}`)
  }
  fs.mkdirSync(place('node_modules/.bin'))
  fs.symlinkSync('../reeval/dist/bin.js', place('node_modules/.bin/reeval'))
  fs.chmodSync(place('node_modules/reeval/dist/bin.js'), 0o755)
  fs.mkdirSync(place('evals'))
  for (const [name, text] of Object.entries({ ...FILES, 'package.json': '{ "type": "module" }' })) {
    fs.writeFileSync(place(name), text)
  }

  const { docker } = client()
  const container = await docker(['create', baseImage, 'true'])
  const load = `tar -c --owner=1000 --group=1000 project | docker cp - ${container}:/`
  execFileSync('sh', ['-c', load], { cwd: context })
  await docker(['commit', '--change=WORKDIR /project', container, IMAGE])
  await docker(['rm', container])
  await docker(['push', IMAGE])
  await docker(['rmi', IMAGE])
}

describe('the Indexed Job', needsCluster, () => {
  const volume = `results-${randomUUID()}`
  const results = path.join(state, 'lib', volume)
  let answer

  before(async () => {
    const net = await clusterNetwork()
    await net.http('mock.test', (_, response) => answer(response), { at: net.address })
    await push(project(FILES))
    await pushRunnerImage()

    // This cluster has no storage class, so the claim is given a folder of the node.
    fs.mkdirSync(results)
    fs.chmodSync(results, 0o777)
    const spec = {
      capacity: { storage: '50Gi' },
      accessModes: ['ReadWriteMany'],
      hostPath: { path: `/var/lib/${volume}` },
    }
    const folder = { apiVersion: 'v1', kind: 'PersistentVolume', metadata: { name: volume }, spec }
    await kubectl(['create', '--filename=-'], folder)
    await kubectl(['apply', '-f', deploy('rbac.yaml'), '-f', deploy('runners.yaml')])
    const keys = [`ACME_KEY=${KEY}`, `MOCK=http://${net.address}/`]
    await inRunners(
      'create',
      'secret',
      'generic',
      'keys',
      ...keys.map((key) => `--from-literal=${key}`),
    )
  })
  after(async () => {
    await kubectl(['delete', 'namespace', 'reeval-runners', 'reeval-sandboxes'])
    await kubectl(['delete', 'persistentvolume', volume])
  })

  async function startJob() {
    const manifest = fs.readFileSync(deploy('job.yaml'), 'utf8').replace(/(?<=image: ).*/, IMAGE)
    const name = path.basename(await kubectl(['create', '--filename=-', '--output=name'], manifest))
    const ending = async () => {
      await setTimeout(2000)
      const { status } = JSON.parse(await inRunners('get', 'job', name, '--output=json'))
      return status.conditions?.find(({ type }) => ['Complete', 'Failed'].includes(type))?.type
    }
    return async function finish() {
      const ended = await until(ending, 'the Job', 300_000)
      const logs = await inRunners('logs', `--selector=job-name=${name}`, '--tail=-1')
      const merged = path.join(results, name, 'merged')
      assert.ok(fs.existsSync(merged), logs)
      const [file] = fs.readdirSync(merged).filter((file) => file.endsWith('.json'))
      const { evals } = JSON.parse(fs.readFileSync(path.join(merged, file), 'utf8'))
      const outcomes = evals.map(({ attempts }) => attempts.map(({ outcome }) => outcome).join(' '))
      return {
        ended,
        logs,
        outcomes,
        junit: fs.readFileSync(path.join(results, name, 'junit.xml'), 'utf8'),
      }
    }
  }

  test('runs three shards and merges them, though a runner is evicted', async () => {
    const waiting = []
    answer = (response) => waiting.push(response)
    const finish = await startJob()
    await until(() => waiting.length === 3, 'an attempt in each shard', 300_000)

    const sandboxes = await podsIn('reeval-sandboxes')
    assert.ok(sandboxes.length >= 3)
    assert.doesNotMatch(JSON.stringify(sandboxes), new RegExp(KEY))
    assert.equal(await kubectl(['get', 'secrets', '--namespace=reeval-sandboxes']), '')

    const [{ metadata }] = await podsIn('reeval-runners')
    const eviction = {
      apiVersion: 'policy/v1',
      kind: 'Eviction',
      metadata: { name: metadata.name },
    }
    const url = `/api/v1/namespaces/reeval-runners/pods/${metadata.name}/eviction`
    await kubectl(['create', '--raw', url, '--filename=-'], eviction)
    await until(() => waiting.length === 4, 'the shard to start again', 300_000)
    for (const response of waiting) response.end('pass')

    const { ended, logs, outcomes, junit } = await finish()
    assert.equal(ended, 'Complete', logs)
    assert.deepEqual(outcomes, ['pass pass pass', 'pass pass pass'])
    assert.match(junit, /tests="2" .*failures="0"/)
    await until(async () => (await podsIn('reeval-sandboxes')).length === 0, 'the sandboxes to go')
  })

  test('fails with the merged run, and runs nothing twice', async () => {
    let calls = 0
    answer = (response) => response.end(`no ${++calls}`)
    const { ended, logs, outcomes } = await (await startJob())()
    assert.equal(ended, 'Failed', logs)
    assert.deepEqual(outcomes, ['pass pass pass', 'fail fail fail'])
    assert.equal(calls, 3)
  })

  test('gives its account no way to the keys', async () => {
    const as = '--as=system:serviceaccount:reeval-runners:runner'
    for (const action of ['get secrets', 'create pods', 'get pods --subresource=exec']) {
      await assert.rejects(inRunners('auth', 'can-i', as, ...action.split(' ')), { stdout: 'no\n' })
    }
  })
})
