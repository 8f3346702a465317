// The egress policy, as real clients meet it in each sandbox that enforces one.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import path from 'node:path'
import { after, before, describe, test } from 'node:test'
import { needsNetwork, network } from './support/network.js'
import { assertIncludes, casesProject, sandboxes, targets } from './support/network-cases.js'
import { scratch } from './support/project.js'

const allow = (...hosts) => ({ allow: hosts })

const cases = {
  unlisted: {
    egress: allow('a.test'),
    script: `curl -s http://b.test/; echo
      status https://b.test/
      direct curl -s http://b.test/; echo
      direct curl -s https://b.test/; echo
      curl -s https://A.Test./`,
  },
  lookups: {
    egress: 'deny-all',
    script: 'getent hosts x.b.test >/dev/null; status https://y.b.test/; status http://z.b.test/',
  },
  hellos: {
    egress: allow('a.test'),
    script: 'probe hello a.test b.test; probe hello a.test a.test; probe splitHello a.test',
  },
  keptAlive: { egress: allow('a.test'), script: 'probe keptAlive http://a.test/ http://b.test/' },
  wildcard: {
    egress: allow('*.a.test'),
    script: `for host in x.a.test a.test xa.test x.a.test.b.test 0xc0000202 0300.0.2.2 3221225986; do
      probe keptAlive http://$host/; done`,
  },
  ports: {
    egress: allow('ports.test:8443'),
    script: `status https://ports.test:8443/; status https://ports.test:9443/
      direct curl -s https://ports.test:8443/; echo; direct curl -s https://ports.test/`,
  },
  moving: {
    egress: allow('moves.test', 'moves-inspected.test'),
    environment: `env: { T: secret.fromEnv('TOKEN', { hosts: ['moves-inspected.test'] }) }`,
    script: `for host in moves moves-inspected; do
      curl -s https://$host.test/; curl -s https://$host.test/; done`,
  },
  address: {
    egress: allow('a.test'),
    script: 'probe raw 192.0.2.2 80 hello; probe raw 127.0.0.1 7002 hello',
  },
  raw: {
    egress: allow('db.test:7001', 'a.test', '10.9.9.7:7001'),
    script: `probe raw db.test 7001; probe raw 10.9.9.7 7001
      probe raw a.test 7001 'SSH-2.0-x\n'; probe raw b.test 7001`,
  },
  spellings: {
    egress: allow('localhost:7004', 'a.test'),
    script: `for host in localhost 127.0.0.1 0.0.0.0 shop.localhost; do curl -s http://$host:7004/; echo; done
      curl -s -H 'Host: b.test' http://localhost:7004/; echo
      curl -s -H 'Host: a.test:80' http://a.test/signed`,
  },
  unusual: {
    egress: allow('a.test', 'echo.test'),
    script: `probe halfClosed https://a.test/
      curl -s -X GET -H 'Transfer-Encoding: chunked' -d query http://echo.test/`,
  },
  early: {
    egress: { allow: ['full.test'], inspect: true },
    script: `head -c 3000000 /dev/zero > big
      for host in full full full b b b; do direct curl -s -o /dev/null -w '%{http_code}\\n' \\
        --http2 --data-binary @big https://$host.test/; done`,
  },
  wordy: {
    egress: { allow: ['wordy.test'], inspect: true },
    script: 'curl -s --http2 https://wordy.test/; curl -s --http1.1 https://wordy.test/',
  },
  inside: {
    egress: allow('inside.test', 'listed.test', '10.9.9.6', '*.corp.test', 'loop.test', 'nx.test'),
    script: `for host in listed.test inside.test x.corp.test loop.test nx.test; do
      curl -s http://$host/; echo; done`,
  },
  inspect: {
    egress: { allow: ['a.test'], inspect: true },
    script: `curl -s --http1.1 -H 'Host: b.test' https://a.test/fronted; echo
      curl -s --http2 -H 'Host: b.test' https://a.test/fronted; echo
      curl -s -H 'Authorization: Bearer x' -H 'X-Trace: 7' 'https://a.test/path?q=1'`,
  },
  untrusted: {
    egress: { allow: ['forged.test'], inspect: true },
    script: 'curl -s https://forged.test/',
  },
  phases: {
    egress: { setup: allow('setup.test', 'a.test'), agent: allow('a.test') },
    setup: [
      `curl -s https://a.test/
      (curl -sN https://setup.test/endless > held; echo $? > ended) >/dev/null 2>&1 &
      until [ -s held ]; do sleep 0.05; done`,
    ],
    options: `harness: fakeHarness({ script: [[{ exec: 'curl -s https://a.test/' }]] })`,
    before: `await c.send('go')`,
    script: 'until [ -s ended ]; do sleep 0.05; done; cat ended; status https://setup.test/',
  },
}

// A local sandbox keeps the machine's network under 'proxy', so this is for containers.
const open = {
  egress: 'proxy',
  script: `curl -s https://a.test/; echo; curl -s http://inside.test/; echo
    probe keptAlive http://127.0.0.1:7002/; probe raw a.test 443 'SSH-2.0-x\n'`,
}

async function startMocks(net) {
  const mocks = { a: await net.http('a.test'), b: await net.http('b.test') }
  assert.equal(mocks.a.address, '192.0.2.2', 'the cases spell this address')
  await net.http('x.a.test')
  mocks.ports = await net.http('ports.test', undefined, { secure: [443, 8443, 9443] })
  for (const name of ['moves.test', 'moves-inspected.test']) {
    const second = await net.http(name, (_, response) => response.end('second\n'), {
      at: `new-${name}`,
    })
    await net.http(name, (_, response) => {
      net.point(name, second.address)
      response.end('first\n')
    })
  }
  const greet = (socket) => socket.write('the server speaks first')
  for (const name of ['db.test', '10.9.9.7']) await net.tcp(name, 7001, greet)
  mocks.unlisted = await Promise.all([
    net.tcp('a.test', 7001, greet),
    net.tcp('b.test', 7001, greet),
    net.tcp('localhost', 7002, greet),
  ])
  net.point('inside.test', '10.9.9.5')
  net.point('loop.test', '127.0.0.1')
  for (const name of ['listed.test', 'x.corp.test']) net.point(name, '10.9.9.6')
  mocks.listed = await net.http('listed.test')
  mocks.unlisted.push(await net.http('inside.test'), await net.http('loop.test'))
  mocks.forged = await net.http('forged.test', undefined, { certificate: net.ca.leaf('o.test') })
  const tellHost = ({ headers }, response) => response.end(headers.host)
  await net.http('localhost', tellHost, { plain: [7004], secure: [] })
  await net.http('echo.test', (request, response) => request.pipe(response))
  await net.http('full.test', (_, response) => response.writeHead(413).end('too large'))
  await net.http('wordy.test', (_, response) => {
    response.setHeader('set-cookie', Array(120).fill(`a=${'b'.repeat(300)}`))
    response.end('wordy.test')
  })
  await net.http('setup.test', (_, response) => response.write('more to come\n'))
  return mocks
}

for (const [sandbox, options] of sandboxes) {
  describe(`egress in ${sandbox}()`, options, () => {
    let net, mocks, run
    before(async () => {
      net = await network()
      mocks = await startMocks(net)
      const all = sandbox === 'docker' ? { ...cases, open } : cases
      const env = { TOKEN: 'q7Hx2LmW94kd' }
      run = await casesProject(`${sandbox}()`, all).run(net.options({ env }))
    })
    after(() => net.close())

    test('an unlisted host is refused by HTTP, by CONNECT and with no proxy', () => {
      const { lines, egress } = run.seen('unlisted')
      const reason = "b.test isn't in the allowlist"
      const refusal = `blocked by the reeval egress policy: ${reason}`
      assert.deepEqual(lines, [refusal, '403 000', refusal, refusal, 'a.test'])
      assert.deepEqual(
        egress.blocked,
        [80, 443].map((port) => ({
          host: 'b.test',
          port,
          connections: 2,
          reason,
          phases: ['checks'],
        })),
      )
      assert.equal(mocks.b.connections, 0)
    })

    test('the record and -v tell what was reached and refused', () => {
      const { egress } = run.seen('unlisted')
      assert.deepEqual([egress.policy, egress.allowed], [{ allow: ['a.test'] }, ['a.test']])
      assert.deepEqual(targets(egress.contacted), ['a.test:443'])
      assert.ok(egress.contacted[0].sent > 500 && egress.contacted[0].received > 500)
      assert.match(
        run.output,
        /gateway +CONNECT b\.test:443 → 403 · blocked: b\.test isn't in the allowlist · ↑0 B ↓0 B · \d+ms · no key substituted/,
      )
    })

    test('no resolver is asked for a refused name', () => {
      const { lines, egress } = run.seen('lookups')
      assert.deepEqual(lines, ['403 000', '000 403'])
      assert.ok(egress.lookedUp.includes('x.b.test'), egress.lookedUp.join())
      assert.equal(egress.blocked[0].reason, 'the policy denies all egress')
      assert.deepEqual(
        [...new Set(net.lookups)],
        ['nx.test'],
        'the one allowed name with no address',
      )
    })

    test('a TLS hello must name the host of its tunnel, however it is split', () => {
      const { lines, egress } = run.seen('hellos')
      assert.deepEqual(lines, ['ECONNRESET', 'a.test', 'true server hello'])
      assert.deepEqual(
        egress.blocked.map(({ host, reason }) => [host, reason]),
        [['b.test', 'the TLS hello names b.test, but the connection is to a.test']],
      )
    })

    test('each request on a kept-alive connection is judged', () => {
      assert.deepEqual(run.seen('keptAlive').lines, ['200, 403 reused'])
    })

    test('a wildcard matches subdomains and nothing like them', () => {
      const { lines, egress } = run.seen('wildcard')
      assert.deepEqual(lines, ['200', ...Array(6).fill('403')])
      assert.deepEqual(
        egress.blocked.map(({ host, connections }) => `${host} ${connections}`),
        ['a.test 1', 'xa.test 1', 'x.a.test.b.test 1', '192.0.2.2 3'],
      )
    })

    test('a pattern with a port allows that port only', () => {
      const refusal = "blocked by the reeval egress policy: ports.test:443 isn't in the allowlist"
      assert.deepEqual(run.seen('ports').lines, ['200 200', '403 000', 'ports.test', refusal])
      assert.equal(mocks.ports.connections, 2)
    })

    test('the next connection follows a host that moves', () => {
      assert.deepEqual(run.seen('moving').lines, ['first', 'second', 'first', 'second'])
    })

    test('dialling an address or an unlisted local port fails at once', () => {
      assert.deepEqual(run.seen('address').lines, ['ENETUNREACH', 'ECONNREFUSED'])
    })

    test('only a listed host:port takes other protocols', () => {
      const { lines, egress } = run.seen('raw')
      assert.deepEqual(lines.slice(0, 2), Array(2).fill('the server speaks first'))
      for (const line of lines.slice(2)) assert.match(line, /^(closed|ECONNRESET)$/)
      assert.deepEqual(targets(egress.contacted), ['db.test:7001', '10.9.9.7:7001'])
      assert.deepEqual(targets(egress.blocked), ['a.test:7001', 'b.test:7001'])
      for (const mock of mocks.unlisted) assert.equal(mock.connections, 0)
    })

    test('a server gets the Host that the client wrote, and may have signed', () => {
      const { lines } = run.seen('spellings')
      assert.deepEqual(
        lines.slice(0, 4),
        ['localhost', '127.0.0.1', '0.0.0.0', 'shop.localhost'].map((host) => `${host}:7004`),
      )
      assertIncludes(lines[4], 'names b.test, but the connection is to localhost')
      assert.equal(mocks.a.requests.find(({ url }) => url === '/signed').headers.host, 'a.test:80')
    })

    test("BusyBox's way to ask is answered, and a GET keeps its chunked body", () => {
      assert.deepEqual(run.seen('unusual').lines, ['HTTP/1.1 200 OK', 'query'])
    })

    test('an answer that comes before the end of an upload reaches the client', () => {
      assert.deepEqual(run.seen('early').lines, ['413', '413', '413', '403', '403', '403'])
    })

    test('a response with 120 headers and 36 KB of them passes a decrypted host', () => {
      assert.equal(run.seen('wordy').output, 'wordy.test'.repeat(2))
    })

    test('a private address needs both its name and itself listed', () => {
      const { lines, egress } = run.seen('inside')
      assert.equal(lines[0], 'listed.test')
      assertIncludes(lines[1], '10.9.9.5 is a private or reserved address')
      assertIncludes(lines[2], 'x.corp.test resolves to a private address')
      assertIncludes(lines[3], '127.0.0.1 is a loopback or link-local address')
      assertIncludes(lines[4], "can't resolve nx.test")
      assert.deepEqual(targets(egress.contacted), ['listed.test:80'])
      assert.deepEqual(targets(egress.unresolved), ['nx.test:80'])
      assert.equal(egress.blocked.length, 3)
      assert.equal(mocks.listed.requests.length, 1)
    })

    test('inspect checks each Host and records each URL', () => {
      const { lines, requests } = run.seen('inspect')
      for (const line of lines.slice(0, 2)) assertIncludes(line, 'names b.test, but the connection')
      assert.ok(!mocks.a.requests.some(({ url }) => url === '/fronted'))
      const { method, url, status, phase, headers } = requests.at(-1)
      assert.deepEqual(
        [method, url, status, phase],
        ['GET', 'https://a.test/path?q=1', 200, 'checks'],
      )
      assert.deepEqual([headers.authorization, headers['x-trace']], ['[REDACTED]', '7'])
    })

    test("a decrypted host's own certificate is verified", () => {
      assert.match(run.seen('untrusted').output, /can't reach forged\.test:443: .*certificate/)
      assert.deepEqual(mocks.forged.requests, [])
    })

    test('each phase has its policy, and a connection left open by setup is closed', () => {
      const { lines, egress } = run.seen('phases')
      assert.notEqual(lines[0], '0')
      assert.equal(lines[1], '403 000')
      const phases = (entries) => entries.map(({ host, phases }) => `${host} ${phases}`)
      assert.deepEqual(phases(egress.contacted), ['a.test setup,agent', 'setup.test setup'])
      assert.deepEqual(phases(egress.blocked), ['setup.test checks'])
    })

    if (sandbox === 'docker') {
      test("'proxy' reaches public hosts by HTTP and TLS, and nothing else", () => {
        const { lines, egress } = run.seen('open')
        assert.deepEqual([lines[0], lines[2], egress.allowed], ['a.test', '403', null])
        assert.deepEqual(targets(egress.blocked), [
          'inside.test:80',
          '127.0.0.1:7002',
          'a.test:443',
        ])
      })
    }
  })
}

test("SSL_CERT_FILE adds to the system's roots", needsNetwork, async (t) => {
  const [net, other] = await Promise.all([network(), network()])
  t.after(() => [net, other].map(({ close }) => close()))
  await net.http('a.test')
  await net.http('b.test', undefined, { certificate: other.ca.leaf('b.test') })
  const system = scratch()
  fs.copyFileSync(other.ca.file, path.join(system, 'ca-certificates.crt'))
  const prefix = ['sh', '-c', 'mount --bind "$0" /etc/ssl/certs && exec "$@"', system]
  const both = {
    egress: { allow: ['a.test', 'b.test'], inspect: true },
    script: 'curl -s https://a.test/ https://b.test/',
  }
  const run = await casesProject('local()', { both }).run(net.options({ prefix }))
  assert.equal(run.seen('both').output, 'a.testb.test')
})
