// Brokered keys reach their hosts, and never the sandbox, the terminal or the record.
import assert from 'node:assert/strict'
import { createHash } from 'node:crypto'
import { once } from 'node:events'
import { after, before, describe, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import zlib from 'node:zlib'
import { network } from './support/network.js'
import { assertIncludes, casesProject, sandboxes } from './support/network-cases.js'

const KEY = 'Vq3x/Lk9+Zt7Wm2Rb8Hn5Jd4'
const PLACEHOLDER = /reeval_secret_[A-Za-z0-9]{32}/
const base64 = (text) => Buffer.from(text).toString('base64')
const FORMS = [
  KEY,
  KEY.toLowerCase(),
  encodeURIComponent(KEY),
  KEY.replace('/', '\\/'),
  Buffer.from(KEY).toString('hex'),
  ...['', 'a', 'ab'].map((lead) => base64(lead + KEY).slice(4, -4)),
]

function assertNoKey(text) {
  for (const form of FORMS)
    assert.ok(!text.includes(form), `${form} is in:\n${text.slice(0, 2000)}`)
}

const brokered = (options = '', more = '') => ({
  egress: 'deny-all',
  environment: `env: { TOKEN: secret({ hosts: ['a.test'], ${options} }) }, ${more}`,
})
const curl = 'curl -sS -H "Authorization: Bearer $TOKEN"'

const cases = {
  places: {
    ...brokered("in: ['header', 'query', 'body'], prefix: 'acme-'"),
    script: `echo "$TOKEN"
      ${curl} --http1.1 https://a.test/echo/1.1; ${curl} --http2 https://a.test/echo/2
      curl -sS -u "me:$TOKEN" https://a.test/echo/basic
      curl -sS "https://a.test/echo/query?key=$TOKEN"
      curl -sS -d "key=$TOKEN" https://a.test/echo/body
      direct ${curl} https://a.test/echo/direct`,
  },
  elsewhere: {
    ...brokered(),
    egress: { allow: ['b.test'], inspect: true },
    script: `${curl} -H 'Host: b.test' https://a.test/other-host; echo
      ${curl} http://a.test/echo/plain
      ${curl} --location-trusted https://a.test/redirect`,
  },
  echoes: {
    ...brokered(),
    script: `for path in split forms headers gzip deflate br unknown; do
      ${curl} --http1.1 -i https://a.test/leak/$path; echo; done
      ${curl} --http2 -i https://a.test/leak/headers`,
  },
  streams: {
    ...brokered("in: ['header', 'query']"),
    script: `probe events https://a.test/plain; probe events https://a.test/gzip
      probe upload https://a.test
      node --experimental-websocket --no-warnings probes.mjs websocket "wss://a.test/?key=$TOKEN"`,
  },
  reuse: {
    egress: 'deny-all',
    environment: "env: { TOKEN: secret({ hosts: ['reused.test'] }) }",
    script: 'curl -sS https://reused.test/ https://reused.test/ https://reused.test/',
  },
  checksOnly: {
    ...brokered("to: 'checks'"),
    setup: [`${curl} https://a.test/echo/setup; echo "$TOKEN" > left-behind`],
    options: `harness: fakeHarness({ script: [[{
      exec: 'curl -sS -H "Authorization: Bearer $(cat left-behind)" "https://a.test/echo/agent?own=$TOKEN"',
    }]] })`,
    before: "await c.send('go')",
    script: `${curl} https://a.test/echo/checks`,
  },
  services: {
    ...brokered(
      '',
      `services: {
        'a.test': (request) => Response.json({
          real: request.headers.get('authorization') === 'Bearer ' + process.env.TOKEN,
          echo: request.headers.get('authorization'),
        }),
        'origin.test': 'http://localhost:7003',
      }`,
    ),
    script: `${curl} https://a.test/; echo; curl -sS http://origin.test/x; curl -sS https://origin.test/y`,
  },
  unbrokered: {
    egress: 'deny-all',
    environment: 'env: { TOKEN: secret() }',
    setup: ['echo "$TOKEN"; echo "$TOKEN" | base64'],
    options: `harness: fakeHarness({ script: [[{ exec: 'echo "$TOKEN" | tee key.txt' }]] })`,
    before: "await c.send('go'); console.log('from the eval', process.env.TOKEN)",
    script: 'echo "$TOKEN"',
  },
}

/** Ways for a careless host to give the key back. */
const leaks = {
  async split(response) {
    response.write(`<${KEY.slice(0, 11)}`)
    await sleep(300)
    response.end(`${KEY.slice(11)}>`)
  },
  forms: (response) => response.end(`${FORMS.slice(0, 5).join(' ')} ${base64(`user:${KEY}`)}`),
  headers(response) {
    if (!response.stream) response.statusMessage = KEY
    response.writeHead(200, { 'x-key': KEY, trailer: 'x-late' }).write('body')
    response.addTrailers({ 'x-late': KEY })
    response.end()
  },
  gzip: (response) => compressed(response, 'gzip', zlib.gzipSync),
  deflate: (response) => compressed(response, 'deflate', zlib.deflateSync),
  br: (response) => compressed(response, 'br', zlib.brotliCompressSync),
  unknown: (response) => compressed(response, 'secret-sauce', (text) => text),
}

function compressed(response, coding, compress) {
  response.writeHead(200, { 'content-encoding': coding }).end(compress(`${coding} says ${KEY}`))
}

/** `/<coding>/events` sends its second event only when `/<coding>/events/next` is asked for. */
function eventStreams() {
  let stream, closed
  return async (request, response) => {
    const send = (text) => stream.write(`data: ${text}\n\n`) && stream.flush?.()
    if (request.url.endsWith('/next')) {
      send('two')
      return response.end()
    }
    if (request.url.endsWith('/closed')) return response.end(await closed.then(() => 'closed'))
    closed = once(response, 'close')
    stream = response.setHeader('content-type', 'text/event-stream')
    if (request.url.startsWith('/gzip')) {
      stream = zlib.createGzip()
      stream.pipe(response.setHeader('content-encoding', 'gzip'))
    }
    // It ends with most of the key's start, which a careless scrubber would hold back.
    send(`one ${KEY.slice(0, 6)}`)
  }
}

function answerWebSocket(request, socket) {
  const challenge = `${request.headers['sec-websocket-key']}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`
  socket.write(
    'HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n' +
      `Sec-WebSocket-Accept: ${createHash('sha1').update(challenge).digest('base64')}\r\n\r\n`,
  )
  const frame = (kind, text) => Buffer.concat([Buffer.from([kind, text.length]), Buffer.from(text)])
  socket.once('data', () => {
    socket.write(frame(0x01, `pong ${KEY.slice(0, 9)}`))
    socket.write(frame(0x80, KEY.slice(9)))
  })
}

async function startMocks(net) {
  const bodies = {}
  const events = eventStreams()
  async function answer(request, response) {
    const [, first, second] = request.url.split('/')
    if (first === 'leak') return leaks[second](response)
    if (second === 'events') return events(request, response)
    if (first === 'redirect') {
      return response
        .writeHead(307, { location: `https://b.test/?${encodeURIComponent(KEY)}` })
        .end()
    }
    if (first === 'upload') request.once('data', () => response.write('received '))
    const chunks = []
    await once(
      request.on('data', (chunk) => chunks.push(chunk)),
      'end',
    )
    const body = Buffer.concat(chunks)
    bodies[request.url] = body
    if (first === 'upload') return response.end(`${body.length}`)
    response.end(`${request.url} ${request.headers.authorization} ${body}\n`)
  }
  const origin = ({ url, headers }, response) =>
    response.end(`${headers['x-forwarded-proto']} ${headers['x-forwarded-host']} ${url}\n`)
  await net.http('localhost', origin, { plain: [7003], secure: [] })
  return {
    bodies,
    a: await net.http('a.test', answer, { upgrade: answerWebSocket }),
    b: await net.http('b.test'),
    reused: await net.http('reused.test'),
  }
}

for (const [sandbox, options] of sandboxes) {
  describe(`secrets in ${sandbox}()`, options, () => {
    let net, mocks, project, run
    before(async () => {
      net = await network()
      mocks = await startMocks(net)
      project = casesProject(`${sandbox}()`, cases)
      run = await project.run(net.options({ env: { TOKEN: KEY } }))
    })
    after(() => net.close())
    const received = (path) => mocks.a.requests.find(({ url }) => url.startsWith(path))

    test('the host gets the key in headers, Basic credentials, the query and the body', () => {
      const { lines, output } = run.seen('places')
      assert.match(lines[0], new RegExp(`^acme-${PLACEHOLDER.source}$`))
      for (const path of ['/echo/1.1', '/echo/2', '/echo/direct']) {
        assert.equal(received(path).headers.authorization, `Bearer ${KEY}`)
        assertIncludes(output, `${path} Bearer ${lines[0]}`)
      }
      assert.equal(received('/echo/2').httpVersion, '2.0')
      assert.equal(received('/echo/basic').headers.authorization, `Basic ${base64(`me:${KEY}`)}`)
      assert.equal(received('/echo/query').url, `/echo/query?key=${encodeURIComponent(KEY)}`)
      assert.equal(`${mocks.bodies['/echo/body']}`, `key=${encodeURIComponent(KEY)}`)
      assertNoKey(output)
      assert.match(
        run.output,
        /GET https:\/\/a\.test\/echo\/2 → 200 · allowed .* substituted TOKEN \(authorization\)/,
      )
    })

    test('no key goes to another Host, over plain HTTP or across a redirect', () => {
      const { lines, output } = run.seen('elsewhere')
      assertIncludes(lines[0], 'names b.test, but the connection is to a.test')
      assert.equal(received('/other-host'), undefined)
      assert.match(received('/echo/plain').headers.authorization, PLACEHOLDER)
      assert.match(mocks.b.requests[0].headers.authorization, PLACEHOLDER)
      assertNoKey(output + JSON.stringify(mocks.b.requests))
    })

    test('an echoed key comes back as its placeholder: split, encoded or compressed', () => {
      const { output } = run.seen('echoes')
      assertNoKey(output)
      for (const lead of ['<', 'x-key: ', 'x-late: ', 'gzip says ', 'deflate says ', 'br says ']) {
        assert.match(output, new RegExp(lead + PLACEHOLDER.source))
      }
      assertIncludes(output, "the response can't be checked for keys")
    })

    test('events, uploads and WebSockets stream through a brokered host', () => {
      const { output } = run.seen('streams')
      const events = `data: one ${KEY.slice(0, 6)}\n\ndata: two\n\nclosed\n`
      assert.equal(
        output.replace(PLACEHOLDER, 'placeholder'),
        `${events}${events}received ${1 + (8 << 20)}\npong placeholder\n`,
      )
      assert.equal(received('/?key').url, `/?key=${encodeURIComponent(KEY)}`)
    })

    test('the connection upstream is reused', () => {
      assert.equal(run.seen('reuse').output, 'reused.test'.repeat(3))
      assert.equal(mocks.reused.connections, 1)
    })

    test('a secret for checks is useless to the agent, even with its placeholder', () => {
      run.passed('checksOnly')
      for (const path of ['/echo/setup', '/echo/checks']) {
        assert.equal(received(path).headers.authorization, `Bearer ${KEY}`)
      }
      assert.equal(received('/echo/agent').url, '/echo/agent?own=')
      assert.match(received('/echo/agent').headers.authorization, PLACEHOLDER)
    })

    test('a service sees the key, and its answer is scrubbed', () => {
      const { lines } = run.seen('services')
      const { real, echo } = JSON.parse(lines[0])
      assert.equal(real, true)
      assert.match(echo, PLACEHOLDER)
      assert.deepEqual(lines.slice(1), ['http origin.test /x', 'https origin.test /y'])
      assert.deepEqual(net.lookups, [])
    })

    test('the key is in no output or file, even from a sandbox that was given it', async () => {
      assert.deepEqual(run.seen('unbrokered').lines, [KEY])
      assertIncludes(run.output, 'from the eval [REDACTED]')
      assertIncludes(project.written(), '+[REDACTED]')
      assertNoKey(run.output + project.written())
      for (const args of [[], ['--json'], ['--md']]) {
        assertNoKey((await project.reeval(['show', ...args])).output)
      }
    })
  })
}
