// `services` functions, and a body's view of the attempt's traffic.
import assert from 'node:assert/strict'
import { evals } from './support/evals.js'
import { needsNetwork, network } from './support/network.js'

const { passes, fails, gives } = evals({
  testOptions: needsNetwork,
  settings: `sandbox: local(), egress: 'deny-all'`,
  async prepare() {
    const net = await network()
    await net.http('a.test')
    return net.options()
  },
  prelude: `
let served = 0
const serving = (serve) => ({ environment: defineEnvironment('served-' + served++, { services: { 'api.test': serve } }) })
const curl = async (c, args, options) => (await c.exec('curl -sS -m 60 ' + args, options)).stdout
const hungUp = new Set()
`,
})

passes(
  'a function gets the request and its attempt, and gives the response',
  () =>
    serving(async (request, { attempt }) => {
      const { method, url } = request
      const seen = [method, url, request.headers.get('x-in'), await request.text(), attempt.id]
      const headers = [
        ['set-cookie', 'a=1'],
        ['set-cookie', 'b=2'],
      ]
      return method === 'DELETE'
        ? new Response(null, { status: 204 })
        : Response.json(seen, { status: 201, headers })
    }),
  async (c) => {
    const answer = await curl(c, "-i -H 'x-in: 1' -d é 'https://api.test/a?b=1'")
    assert.match(answer, / 201.*set-cookie: a=1\r\nset-cookie: b=2/is)
    assert.ok(
      answer.endsWith(JSON.stringify(['POST', 'https://api.test/a?b=1', '1', 'é', c.attempt.id])),
      answer,
    )
    assert.match(await curl(c, 'http://api.test/'), /^\["GET","http:\/\/api.test\/",null,""/)
    assert.equal(await curl(c, "-X DELETE -w '%{http_code}' https://api.test/"), '204')
  },
)

passes(
  'both bodies stream: each piece is sent only once the one before has come back',
  () => serving((request) => new Response(request.body)),
  async (c) => {
    await c.writeFile(
      'talk.cjs',
      `const request = require('http').request('http://api.test/', { method: 'POST' }, (response) => {
        let n = 0
        response.on('data', (piece) => (console.log(String(piece)), ++n < 3 ? request.write('p' + n) : request.end()))
      })
      request.write('p0')`,
    )
    assert.equal((await c.exec('node talk.cjs', { timeout: '1m' })).stdout, 'p0\np1\np2\n')
    await c.exec('head -c 5000000 /dev/urandom > big')
    await expect(c.exec('curl -sS --data-binary @big https://api.test/ | cmp - big')).toSucceed()
  },
)

passes(
  'a client that hangs up cancels the response and aborts the request',
  () =>
    serving((request) => {
      request.signal.onabort = () => hungUp.add('signal')
      const pull = async (stream) => stream.enqueue(await sleep(5, Buffer.from('tick\n')))
      return new Response(new ReadableStream({ pull, cancel: () => hungUp.add('stream') }))
    }),
  async (c) => {
    assert.equal(await curl(c, '-N https://api.test/ | head -n 1'), 'tick\n')
    await expect.poll(() => hungUp.size, { timeout: '1m' }).toBe(2)
  },
)

gives(
  'a function that throws gives the client 502, and is reported with its line',
  [
    () => serving(() => assert.fail('the mock broke')),
    async (c) =>
      assert.equal(await curl(c, "-o /dev/null -w '%{http_code}' https://api.test/"), '502'),
  ],
  ({ outcome }, _, { output }) => {
    assert.equal(outcome, 'pass')
    assert.match(output, /the mock broke \(evals\/all\.eval\.ts:\d+/)
  },
)

fails(
  'a check that fails because a function threw is scored',
  /502/,
  () => serving(() => assert.fail('the request was bad')),
  async (c) => {
    await c.send('Go.')
    await expect(c.exec('curl -fsS https://api.test/')).toSucceed()
  },
)

passes(
  'the record so far, its requests and its matchers agree',
  () => ({ ...serving(() => new Response('ok')), egress: { allow: ['a.test'] } }),
  async (c) => {
    await curl(c, "-H 'authorization: Bearer abcdef123456' https://api.test/users")
    await expect(c).toHaveContacted('api.test')
    await expect(c, 'an automatic host does not count').not.toHaveContacted()
    await expect(c).not.toHaveBeenBlocked()

    await curl(c, 'http://a.test/plain; curl https://x.b.test/')
    for (const pattern of [undefined, 'a.test', 'a.test:80', /^a\.test$/])
      await expect(c).toHaveContacted(pattern)
    for (const pattern of ['a.test:443', '*.a.test', 'x.b.test'])
      await expect(c).not.toHaveContacted(pattern)
    for (const pattern of [undefined, '*.b.test', /:443$/])
      await expect(c).toHaveBeenBlocked(pattern)
    await expect(c).not.toHaveBeenBlocked('a.test')
    assert.throws(() => expect(c).not.toHaveContacted('https://a.test'), /https/)

    const { contacted, blocked } = await c.egress()
    assert.deepEqual(contacted.map(({ host }) => host).sort(), ['a.test', 'api.test'])
    assert.deepEqual([blocked[0].host, blocked[0].phases], ['x.b.test', ['checks']])
    const [request, ...others] = await c.requests('api.test')
    expect(request).toMatchObject({
      method: 'GET',
      url: 'https://api.test/users',
      status: 200,
      phase: 'checks',
    })
    assert.ok(others.length === 0 && !request.headers.authorization.includes('abcdef'))
    assert.equal((await c.requests(/\/plain$/)).length, 1)
    assert.equal((await c.requests()).length, 2)
  },
)

fails(
  'a failure lists the hosts',
  /no host to have been blocked\nblocked:\n {2}b\.test:443/,
  async (c) => {
    await curl(c, 'https://b.test/')
    await expect(c).not.toHaveBeenBlocked()
  },
)

passes(
  'a partial record proves a contact, and never its absence',
  () => ({ egress: 'proxy' }),
  async (c) => {
    await curl(c, 'http://a.test/')
    await expect(c).toHaveContacted('a.test')
    await assert.rejects(expect(c).not.toHaveContacted('b.test'), HarnessCapabilityError)
  },
)

fails('a list of requests that was cut is not given', /^c\.requests: .* missing/, async (c) => {
  const headers = Array.from({ length: 30 }, (_, n) => `-H x-${n}:${'y'.repeat(2000)}`).join(' ')
  await curl(c, `${headers} 'http://b.test/[1-300]'`)
  await c.requests()
})

passes(
  'a dial to an unlisted port counts as blocked, and a look-up of an allowed or own name does not',
  () => ({ egress: { allow: ['a.test'] } }),
  async (c) => {
    await c.exec('getent hosts a.test "$(hostname)"')
    await expect(c).not.toHaveBeenBlocked()
    await expect(c.exec('bash -c ": > /dev/tcp/db.test/5432"')).not.toSucceed()
    for (const pattern of [undefined, 'db.test', 'db.test:5432', /^db/])
      await expect(c).toHaveBeenBlocked(pattern)
    await expect(c).not.toHaveBeenBlocked('a.test')
    await assert.rejects(expect(c).not.toHaveBeenBlocked(), /db\.test \(looked up\)/)
  },
)
