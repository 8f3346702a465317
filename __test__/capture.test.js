// `c.capture`, with a real Chromium and a page served inside Docker.
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import fs from 'node:fs'
import path from 'node:path'
import { describe, test } from 'node:test'
import { assertPassed, evals } from './support/evals.js'
import { hasNetwork, network, program } from './support/network.js'
import { config, hasDocker, project, scratch } from './support/project.js'

const SERVER = `require('http').createServer((request, response) => {
  const file = 'site' + (request.url === '/' ? '/index' : request.url) + '.html'
  const found = require('fs').existsSync(file)
  response.writeHead(found || request.url === '/favicon.ico' ? 200 : 404, { 'content-type': 'text/html', 'access-control-allow-origin': '*' })
  if (request.url !== '/hang') response.end(found ? require('fs').readFileSync(file) : 'not here')
}).listen(process.env.PORT, '127.0.0.1')`

const SITE = {
  'server.cjs': SERVER,
  'site/api.html': 'from the sandbox',
  'site/tall.html': '<body style="margin:0"><div style="height:2000px"></div>',
  'site/broken.html': '<script>console.warn("careful"); missing()</script><img src="/gone">',
  'site/index.html': `<body style="margin:0"><button style="width:200px;height:100px" onclick="console.log('clicked')">Buy</button>
    <input oninput="console.log(this.value)">`,
  'site/escape.html': `<script type="module">
    const tries = ['http://localhost:4000/api', 'http://localhost:7001/', 'http://127.0.0.1:7001/', 'http://127.1.2.3:7001/',
      'http://a.test/', 'https://a.test/', 'http://b.test/', 'https://b.test/', 'http://192.0.2.99/']
    const socket = (url) => new Promise((done) => { new WebSocket(url).onclose = done })
    const peer = new RTCPeerConnection({ iceServers: [{ urls: ['stun:c.test:3478', 'stun:192.0.2.99:3478', 'turn:192.0.2.99:80?transport=tcp'], username: 'u', credential: 'p' }] })
    peer.createDataChannel('x')
    await peer.setLocalDescription()
    await Promise.all([socket('ws://localhost:7001/'), socket('wss://b.test/'), ...tries.map((url) =>
      fetch(url).then(async (r) => r.ok && console.log('reached', url, await r.text()), () => {}))])
    document.body.innerHTML = '<p id="done">done'
  </script><link rel="dns-prefetch" href="//d.test"><link rel="preconnect" href="https://e.test"><body>`,
}

const prelude = `const site = defineEnvironment('site', { files: ${JSON.stringify(SITE)} })`

/** A PNG's width and height. */
function sizeOf({ project: app, record }, { path: file }) {
  const png = fs.readFileSync(path.join(app.dir, '.reeval/runs', record.runId, file))
  return [png.readUInt32BE(16), png.readUInt32BE(20)]
}

describe('in Docker', () => {
  const hasBrowser = process.env.REEVAL_BROWSER || program('chromium')
  const mocks = {}
  const { fails, gives } = evals({
    prelude,
    testOptions: {
      skip:
        !(hasDocker && hasNetwork && hasBrowser) &&
        'needs a Docker engine, network namespaces and Chromium',
    },
    settings: `sandbox: docker(), egress: 'deny-all', gateway: [{ kind: 'openrouter' }]`,
    async prepare() {
      const net = await network()
      const moves = [
        { action: 'click', x: 50, y: 50, text: '' },
        { action: 'done', x: 0, y: 0, text: '' },
      ]
      const open = (_, response) =>
        response.writeHead(200, { 'access-control-allow-origin': '*' }).end('hello')
      Object.assign(mocks, {
        lookups: net.lookups,
        allowed: await net.http('a.test', open),
        forbidden: [
          await net.http('b.test', open),
          await net.tcp('localhost', 7001, () => {}),
          await net.tcp('192.0.2.99', 80, () => {}),
        ],
        datagrams: 0,
        prompts: [],
      })
      // WebRTC sends nothing where loopback is the only interface. This one leads nowhere.
      const ip =
        'link add v0 type veth peer name v1\nlink set v0 up\nlink set v1 up\naddr add 198.51.100.2/24 dev v0\nroute add default dev v0\n'
      execFileSync(net.prefix[0], [...net.prefix.slice(1), program('ip'), '-batch', '-'], {
        input: ip,
      })
      const listen = `require('dgram').createSocket('udp4').on('message', () => console.log('packet')).bind(3478, () => console.log('ready'))`
      const udp = await net.daemon([process.execPath, '-e', listen], /ready/)
      udp.stdout.on('data', () => mocks.datagrams++)
      await net.http('openrouter.ai', async (request, response) => {
        const body = Buffer.concat(await request.toArray()).toString()
        mocks.prompts.push(body)
        const content = JSON.stringify(
          body.includes('Goal: ') ? moves.shift() : { reason: '', probability: 1 },
        )
        response.writeHead(200, { 'content-type': 'application/json' })
        response.end(
          JSON.stringify({ choices: [{ index: 0, message: { role: 'assistant', content } }] }),
        )
      })
      const { REEVAL_BROWSER } = process.env
      return net.options({ env: { REEVAL_BROWSER, OPENROUTER_API_KEY: 'router-6fd043' } })
    },
  })

  gives(
    "a page served under 'deny-all' is captured, with its status and errors",
    [
      () => ({ environment: site, capture: { viewport: { width: 400, height: 300 } } }),
      async (c) => {
        const server = await c.serve('node server.cjs')
        const home = await c.capture(server)
        expect(home).toMatchObject({
          name: 'root',
          path: '/',
          finalUrl: `http://localhost:${server.port}/`,
        })
        expect(home).toHaveStatus('2xx')
        expect(home).toHaveNoPageErrors()
        await assert.rejects(c.capture(server), /'root' is taken/)
        await c.capture(server.port, { path: '/tall', viewport: 'full-page', wait: { ms: 1 } })

        const broken = await c.capture(server, { path: '/broken', wait: 'idle' })
        assert.throws(
          () => expect(broken).toHaveNoPageErrors(),
          /ReferenceError: missing is not defined/,
        )
        expect(broken.console).toContainEqual({ type: 'warning', text: 'careful' })
        expect(broken.failedRequests).toMatchObject([
          { url: expect.stringContaining('/gone'), status: 404 },
        ])
        expect(await c.capture(server, { path: '/No/Such?page' })).toMatchObject({
          name: 'no-such-page',
          status: 404,
        })
        await assert.rejects(c.capture(server, { path: '/hang', timeout: 500 }), /took over 500 ms/)
        await expect(c).not.toHaveBeenBlocked()
      },
    ],
    (attempt, _, run) => {
      assertPassed(attempt)
      const [home, tall] = attempt.files.artifacts
      assert.match(home.path, /artifacts\/root\.png$/)
      assert.deepEqual(
        [sizeOf(run, home), sizeOf(run, tall)],
        [
          [400, 300],
          [1280, 2000],
        ],
      )
    },
  )

  gives(
    "a page has the sandbox's localhost and policy, and no other network",
    [
      () => ({ environment: site, egress: { allow: ['a.test'] } }),
      async (c) => {
        await c.serve('node server.cjs', 4000)
        const model = fakeInstructions({ wait: [{ click: '#done' }] })
        const page = await c.capture(await c.serve('node server.cjs'), {
          path: '/escape',
          instructions: ['wait'],
          model,
        })
        assert.deepEqual(
          page.console
            .map(({ text }) => text)
            .filter((text) => text.startsWith('reached'))
            .sort(),
          [
            'reached http://a.test/ hello',
            'reached http://localhost:4000/api from the sandbox',
            'reached https://a.test/ hello',
          ],
        )
        await expect(c).toHaveContacted('a.test')
        await expect(c).toHaveBeenBlocked('b.test')
      },
    ],
    (attempt) => {
      assertPassed(attempt)
      assert.deepEqual(
        mocks.forbidden.map(({ connections }) => connections),
        [0, 0, 0],
      )
      assert.deepEqual([mocks.lookups, mocks.datagrams], [[], 0])
    },
  )

  gives(
    'a vision model follows instructions, and a judge is shown the picture',
    [
      () => ({ environment: site, capture: { model: 'acme/sees' }, judge: { model: 'acme/sees' } }),
      async (c) => {
        const server = await c.serve('node server.cjs')
        const page = await c.capture(server, { instructions: ['press Buy', { wait: 'load' }] })
        expect(page.console).toEqual([{ type: 'log', text: 'clicked' }])
        const verdict = await c.judge('Is there a button?', {
          on: 'see the page',
          artifacts: [page],
        })
        expect(verdict.artifacts).toEqual([{ name: 'root', mediaType: 'image/png', ...page.file }])

        const model = fakeInstructions({
          type: [{ fill: 'input', text: 'a' }, { press: 'b' }, { scroll: 5 }],
        })
        const typed = await c.capture(server, { name: 'typed', instructions: ['type'], model })
        expect(typed.console.map(({ text }) => text)).toEqual(['a', 'ab'])
      },
    ],
    (attempt) => {
      assertPassed(attempt)
      assert.deepEqual(
        mocks.prompts.map((body) => body.includes('data:image/png;base64,iVBOR')),
        [true, true, true],
      )
    },
  )

  fails('a port where nothing listens fails', /nothing listened on port 9/, async (c) => {
    await c.capture(9, { timeout: 100 })
  })
})

describe('in the fake sandbox', () => {
  const { passes, fails, gives } = evals({ prelude })

  gives(
    'a capture is one pixel, and skips its instructions',
    [
      () => ({ environment: site }),
      async (c) => {
        const page = await c.capture(await c.serve('node server.cjs'), { instructions: ['log in'] })
        assert.throws(() => expect(page).toHaveNoPageErrors(), HarnessCapabilityError)
      },
    ],
    (attempt, _, run) => {
      assertPassed(attempt)
      assert.deepEqual(sizeOf(run, attempt.files.artifacts[0]), [1, 1])
    },
  )

  passes('bad options are refused', async (c) => {
    await assert.rejects(c.capture('3000'), /a port from 1/)
    for (const options of [
      { name: '../x' },
      { path: '@a.test/' },
      { wait: 5 },
      { viewport: { width: 1 } },
      { timeout: 0 },
      { instructions: 'go' },
      { nme: 'x' },
    ]) {
      await assert.rejects(c.capture(3000, options), TypeError)
    }
  })

  fails(
    'the browser can be forbidden',
    /forbids/,
    () => ({ capture: { browser: false } }),
    async (c) => {
      await c.capture(3000)
    },
  )
})

describe('with no browser to use', () => {
  // The body hides the machine's browsers. The sandbox keeps the PATH that the run began with.
  const capturing = (env) =>
    project({
      'reeval.config.ts': config('sandbox: local()'),
      'evals/a.eval.ts': `import { evaluate } from 'reeval'
evaluate('a', (c) => ((process.env.PATH = ''), c.capture(3000)))`,
    }).run([], { env })

  test('REEVAL_CAPTURE_BROWSER=0 forbids it', async () => {
    const { outcome, error } = (await capturing({ REEVAL_CAPTURE_BROWSER: '0' })).attempt('a')
    assert.equal(outcome, 'fail')
    assert.match(error.message, /REEVAL_CAPTURE_BROWSER=0 forbids/)
  })

  const skip = process.platform !== 'linux' && 'a browser may be in its usual place'
  test('having none is an infra error that is not tried again', { skip }, async () => {
    const run = await capturing({ PLAYWRIGHT_BROWSERS_PATH: scratch() })
    const { outcome, error, retries = [] } = run.attempt('a')
    assert.deepEqual([outcome, retries], ['infra_error', []])
    assert.match(error.message, /needs Chromium or Chrome\. Install one, or set REEVAL_BROWSER/)
  })
})
