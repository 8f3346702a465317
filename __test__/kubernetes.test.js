// The options of kubernetes(), and what is refused before any pod starts. The API server is a mock
// here; __test__/cluster/ has a real one.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import fs from 'node:fs'
import http from 'node:http'
import https from 'node:https'
import net from 'node:net'
import path from 'node:path'
import { pipeline } from 'node:stream'
import { json } from 'node:stream/consumers'
import { before, describe, test } from 'node:test'
import { certificateAuthority } from './support/network.js'
import { assertLine, planned, refused } from './support/plans.js'
import { config, project, scratch } from './support/project.js'

const onCluster = (options = '') =>
  project({
    'reeval.config.ts': config(`sandbox: kubernetes({ image: 'a.test/b', ...{ ${options} } })`),
    'evals/a.eval.ts': `import { evaluate } from 'reeval'
      evaluate('a', async (c) => { await c.exec('true') })`,
  })

/** `answer` may give a request's status, body and headers. Any other succeeds. */
async function apiServer(answer = () => {}, tls = undefined) {
  const requests = []
  const server = (tls ? https : http).createServer({ ...tls }, async (request, response) => {
    const body = request.method === 'POST' ? await json(request) : undefined
    const client = request.socket.getPeerCertificate?.().subject?.CN
    const seen = { url: request.url, headers: request.headers, client, body, at: performance.now() }
    requests.push(seen)
    const [status, content, headers] = answer(seen) ?? [200, { gitVersion: 'v1.34.0' }]
    response.writeHead(status, headers).end(JSON.stringify(content))
  })
  await once(server.listen(0, '127.0.0.1').unref(), 'listening')
  const url = `${tls ? 'https' : 'http'}://127.0.0.1:${server.address().port}`
  return { url, requests, close: () => server.close() }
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

describe('the way in to a cluster', () => {
  const dir = scratch()
  const base64 = (name) => fs.readFileSync(path.join(dir, name), 'base64')
  let api
  let user

  before(async () => {
    const ca = certificateAuthority(dir)
    const clients = { ca: fs.readFileSync(ca.file), requestCert: true, rejectUnauthorized: false }
    api = await apiServer(undefined, { ...ca.leaf('api.test'), ...clients })
    user = ca.leaf('user')
  })

  /** What a dry run says and sends with these entries, in a kubeconfig beside the certificates. */
  async function enter(user, cluster, command = planned) {
    const own = {
      server: api.url,
      'certificate-authority': 'ca.pem',
      'tls-server-name': 'api.test',
    }
    const settings = {
      'current-context': 'a',
      contexts: [{ name: 'a', context: { cluster: 'a', user: 'a' } }],
      clusters: [{ name: 'a', cluster: { ...own, ...cluster } }],
      users: [{ name: 'a', user }],
    }
    const KUBECONFIG = path.join(dir, 'kubeconfig')
    fs.writeFileSync(KUBECONFIG, `\uFEFF${JSON.stringify(settings)}`, 'utf16le')
    api.requests.length = 0
    const said = await command(onCluster(), [], { env: { KUBECONFIG } })
    return { said, sent: api.requests, ...api.requests.at(-1) }
  }

  /** A plugin that prints `status`, with the number of its calls in its token. */
  function plugin(status) {
    fs.writeFileSync(path.join(dir, 'calls'), '')
    const script = `#!/bin/sh
      echo "$KUBERNETES_EXEC_INFO" >> "$1/calls"
      printf '%s' "$PRINTED" | sed "s/COUNT/$(wc -l < "$1/calls")/"`
    fs.writeFileSync(path.join(dir, 'plugin'), script, { mode: 0o700 })
    const env = [{ name: 'PRINTED', value: JSON.stringify({ kind: 'ExecCredential', status }) }]
    const apiVersion = 'client.authentication.k8s.io/v1'
    return { exec: { apiVersion, command: './plugin', args: [dir], env, provideClusterInfo: true } }
  }

  test('is a client certificate, as files or as data', async () => {
    const files = { 'client-certificate': 'user.pem', 'client-key': 'user.key' }
    assert.equal((await enter(files)).client, 'user')
    const data = {
      'client-certificate-data': base64('user.pem'),
      'client-key-data': base64('user.key'),
    }
    const roots = { 'certificate-authority': '', 'certificate-authority-data': base64('ca.pem') }
    assert.equal((await enter(data, roots)).client, 'user')
  })

  test('is a token, which may act as another user', async () => {
    fs.writeFileSync(path.join(dir, 'token'), 'in-file\n')
    const { headers } = await enter({ tokenFile: 'token', as: 'b', 'as-groups': ['c', 'd'] })
    assert.equal(headers.authorization, 'Bearer in-file')
    assert.deepEqual([headers['impersonate-user'], headers['impersonate-group']], ['b', 'c, d'])
  })

  test('is a plugin, which is run again only once its answer has expired', async () => {
    const tokens = async (expirationTimestamp) => {
      const { sent } = await enter(plugin({ token: 'COUNT', expirationTimestamp }))
      return sent.map(({ headers }) => headers.authorization)
    }
    assert.deepEqual(await tokens('2100-01-01T00:00:00Z'), ['Bearer 1', 'Bearer 1'])
    assert.equal(JSON.parse(fs.readFileSync(`${dir}/calls`, 'utf8')).spec.cluster.server, api.url)
    assert.equal(new Set(await tokens('2000-01-01T00:00:00Z')).size, 2)
    const issued = { clientCertificateData: `${user.cert}`, clientKeyData: `${user.key}` }
    assert.equal((await enter(plugin(issued))).client, 'user')
  })

  test('is through the proxy that the kubeconfig names', async () => {
    const tunnels = []
    const proxy = http.createServer().on('connect', ({ url, headers }, socket) => {
      tunnels.push(`${url} ${headers['proxy-authorization']}`)
      socket.write('HTTP/1.1 200 OK\r\n\r\n')
      const server = net.connect(new URL(api.url).port, '127.0.0.1')
      pipeline(socket, server, socket, () => {})
    })
    await once(proxy.listen(0, '127.0.0.1').unref(), 'listening')
    const { sent } = await enter(
      {},
      { 'proxy-url': `http://a:b@127.0.0.1:${proxy.address().port}` },
    )
    assert.equal(sent.length, 2)
    assert.deepEqual(tunnels, Array(2).fill(`${new URL(api.url).host} Basic ${btoa('a:b')}`))
  })

  test('is closed to a server that is not verified, unless the kubeconfig says so', async () => {
    for (const cluster of [{ 'tls-server-name': 'other.test' }, { 'certificate-authority': '' }]) {
      const { said, sent } = await enter({ token: 'a' }, cluster, refused)
      assert.match(said, /cannot be used: .*certificate/)
      assert.deepEqual(sent, [])
      const { headers } = await enter(
        { token: 'a' },
        { ...cluster, 'insecure-skip-tls-verify': true },
      )
      assert.equal(headers.authorization, 'Bearer a')
    }
  })

  test('names credentials that cannot be had', async () => {
    for (const [user, cause] of [
      [{ exec: { command: 'false', args: null } }, /plugin false ended with exit status: 1/],
      [{ exec: { command: 'echo', args: ['canary'] } }, /plugin echo printed no ExecCredential/],
      [{ 'auth-provider': { name: 'oidc' } }, /`auth-provider`, which is not built in/],
      [{ 'as-groups': 'canary' }, /is not valid at line 1/],
    ]) {
      const { said } = await enter(user, {}, refused)
      assert.match(said, cause)
      assert.doesNotMatch(said, /canary/)
    }
  })
})

test('--local needs no cluster', async () => {
  const { passed } = await onCluster().run(['--local'], using())
  passed('a')
})
