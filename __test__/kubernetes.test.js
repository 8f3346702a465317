// The options of kubernetes(), and what is refused before any pod starts. The API server is a mock
// here; __test__/cluster/ has a real one.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import fs from 'node:fs'
import http from 'node:http'
import path from 'node:path'
import { json } from 'node:stream/consumers'
import { after, test } from 'node:test'
import { assertLine, planned, refused } from './support/plans.js'
import { config, project, scratch } from './support/project.js'

const onCluster = (options = '') =>
  project({
    'reeval.config.ts': config(`sandbox: kubernetes({ image: 'a.test/b', ...{ ${options} } })`),
    'evals/a.eval.ts': `import { evaluate } from 'reeval'
      evaluate('a', async (c) => { await c.exec('true') })`,
  })

/** `answer` may give a request's status, body and headers. Any other succeeds. */
async function apiServer(answer = () => {}) {
  const requests = []
  const server = http.createServer(async (request, response) => {
    const body = request.method === 'POST' ? await json(request) : undefined
    const seen = { url: request.url, body, at: performance.now() }
    requests.push(seen)
    const [status, content, headers] = answer(seen) ?? [200, { gitVersion: 'v1.34.0' }]
    response.writeHead(status, headers).end(JSON.stringify(content))
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  after(() => server.close())
  return { url: `http://127.0.0.1:${server.address().port}`, requests, close: () => server.close() }
}

const kubeconfig = (server) => `apiVersion: v1
kind: Config
current-context: main
clusters:
  - name: only
    cluster:
      server: ${server}
contexts:
  - name: main
    context: { cluster: only, namespace: of-main }
  - name: staging
    context: { cluster: only }
`

/** The options of a run whose kubeconfig has `text`, or is missing. */
function using(text) {
  const KUBECONFIG = path.join(scratch(), 'kubeconfig')
  if (text) fs.writeFileSync(KUBECONFIG, text)
  return { env: { KUBECONFIG } }
}

test('every bad option is named at once', async () => {
  const said = await refused(
    onCluster(`image: undefined, namespace: 'My Team', context: '', cpus: 0, memory: 512,
      nodeSelector: { 'a b': 'c', pool: 'x y' }, runtimeClass: 'gVisor', imagePullSecrets: ['a', '']`),
    ['--dry-run'],
    using(),
  )
  const fields = `image namespace context cpus memory nodeSelector nodeSelector.pool runtimeClass
    imagePullSecrets[1]`
  for (const field of fields.split(/\s+/)) assert.ok(said.includes(`sandbox.${field}: `), field)

  const misspelt = await refused(onCluster("namepsace: 'a', pids: 5"), ['--dry-run'], using())
  assert.match(misspelt, /sandbox.namepsace: .*Did you mean "namespace"/)
  assert.match(misspelt, /sandbox.pids: /)
})

test('a dry run names the image and the concurrency, and creates nothing', async () => {
  const api = await apiServer()
  const options = using(kubeconfig(api.url))
  const { output } = await onCluster().reeval(['run', '--dry-run'], options)
  assert.match(output, /a\.test\/b:base-[0-9a-f]{16}, which the cluster pulls/)
  assert.equal((await planned(onCluster(), [], options)).concurrency, 32)
  assert.equal((await planned(onCluster('maxConcurrent: 500'), [], options)).concurrency, 500)
  for (const { url, body } of api.requests) assert.ok(!body || url.includes('dryRun=All'), url)
})

test('the namespace is the option’s, else the context’s, however the kubeconfig was saved', async () => {
  const api = await apiServer()
  const options = using(`\uFEFF${kubeconfig(api.url).replaceAll('\n', '\r\n')}`)
  options.env.KUBECONFIG = [`${scratch()}/absent`, options.env.KUBECONFIG].join(path.delimiter)
  for (const [given, namespace] of [
    ['', 'of-main'],
    ["context: 'staging'", 'default'],
    ["namespace: 'named'", 'named'],
  ]) {
    const { output } = await onCluster(given).reeval(['doctor'], options)
    assertLine(output, '✓ kubernetes', `v1.34.0 at ${api.url}`, `namespace ${namespace}`)
    assert.ok(api.requests.at(-1).url.includes(`/namespaces/${namespace}/pods`))
  }
})

test('a cluster that cannot be used is refused with the cause', async () => {
  const dead = await apiServer()
  dead.close()
  const stranger = await apiServer(() => [401, { code: 401, message: 'Unauthorized' }])
  const message = 'pods is forbidden: User "a" cannot create resource "pods"'
  const strict = await apiServer(({ body }) => body && [403, { code: 403, message }])
  for (const [given, text, cause] of [
    ['', undefined, /found no kubeconfig at .*kubeconfig\n.*Set KUBECONFIG/],
    ['', 'users: [{ user: { token: canary }', /the kubeconfig .* cannot be used/],
    ["context: 'stagin'", kubeconfig(dead.url), /no context "stagin"\n.*Did you mean "staging"/],
    ['', kubeconfig(dead.url).replace('current-context: main', ''), /one of: main, staging/],
    ['', kubeconfig(dead.url), /cannot be used: .*refused/],
    ['', kubeconfig(stranger.url), /does not accept these credentials/],
    ['', kubeconfig(strict.url), /takes no sandbox in namespace of-main: .*cannot create/],
  ]) {
    const said = await refused(onCluster(given), [], using(text))
    assert.match(said, cause)
    assert.doesNotMatch(said, /canary/)
  }
})

test('a request that is throttled is not sent again before Retry-After', async () => {
  let throttled
  const api = await apiServer((request) => {
    if (!request.body || throttled) return
    throttled = request
    return [429, 'Too many requests', { 'retry-after': '2' }]
  })
  await planned(onCluster(), [], using(kubeconfig(api.url)))
  assert.ok(api.requests.at(-1).at - throttled.at >= 2000)
})

test('--local needs no cluster', async () => {
  const { passed } = await onCluster().run(['--local'], using())
  passed('a')
})
