// Which server a runner talks to, by what way, and when it talks to none.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import http from 'node:http'
import https from 'node:https'
import path from 'node:path'
import { describe, test } from 'node:test'
import { needsNetwork, network } from './support/network.js'
import { gitIn, steered } from './support/results.js'
import { teamServer } from './support/team.js'
import { assertMirrors, digests, listener } from './support/uploads.js'

const server = await teamServer()
const ana = await server.key('ana')

describe('settings', { concurrency: 3 }, () => {
  test('with no key, or in a dry run, a listener at the address sees no connection', async (t) => {
    const { url, count } = await listener(t, (socket) => socket.destroy())
    const p = steered(['a'], 'runs: 2')
    const env = { REEVAL_URL: url, REEVAL_API_KEY: ' ' }
    const shards = [
      await p.run(['--shard', '1/2'], { env }),
      await p.run(['--shard', '2/2'], { env: { REEVAL_URL: url } }),
    ]
    const dry = ['run', '--dry-run', '--baseline', '20270101']
    const others = await Promise.all([
      p.reeval(['run', '--local', '--fail-on', 'regressed'], { env }),
      p.reeval(['merge', ...shards.map((it) => it.record.runId), '--fail-on', 'regressed'], {
        env,
      }),
      p.reeval(['push'], { env }),
      p.reeval(dry, { env: { ...env, REEVAL_API_KEY: ana } }),
    ])
    assert.deepEqual([others.map(({ code }) => code), count()], [[0, 0, 2, 0], 0])
    assert.match(others[2].stderr, /push needs a team server/)

    await p.reeval(['push'], { env: { ...env, REEVAL_API_KEY: ana } })
    assert.notEqual(count(), 0)
  })

  test('a project is named after its repository, however that is reached', async () => {
    const p = steered(['a'])
    gitIn(p.dir)('remote', 'add', 'origin', 'git@git.test:Acme/Web.git')
    await p.reeval(['run'], { env: server.env(ana, '') })
    assertMirrors(server, 'acme.web', p)
  })

  test('a proxy may put the server under a path', async (t) => {
    const proxy = http.createServer((request, response) => {
      const target = server.url + request.url.replace(/^\/evals(?=\/)|^/, (it) => (it ? '' : '/no'))
      const headers = { ...request.headers, host: new URL(server.url).host }
      const passOn = (answer) => answer.pipe(response.writeHead(answer.statusCode, answer.headers))
      const onward = http.request(target, { method: request.method, headers }, passOn)
      request.pipe(onward.on('error', () => response.destroy()))
    })
    await once(proxy.listen(0, '127.0.0.1'), 'listening')
    t.after(() => proxy.close().closeAllConnections())
    const [p, url] = [steered(['a']), `http://127.0.0.1:${proxy.address().port}/evals/`]
    const { stderr } = await p.reeval(['run'], {
      env: { ...server.env(ana, 'under'), REEVAL_URL: url },
    })
    assert.ok(stderr.startsWith(`uploaded ${url}projects/under/#/runs/`), stderr)
    assertMirrors(server, 'under', p)
  })

  test('a bad setting stops the run before it starts, and is never quoted', async () => {
    const p = steered(['a'])
    for (const [env, message] of [
      [{ REEVAL_URL: ' ' }, /REEVAL_API_KEY is set, but REEVAL_URL is not/],
      [{ REEVAL_URL: 'https://me:hunter2@localhost' }, /REEVAL_URL has a user, a password/],
      [{ REEVAL_API_KEY: 'hunter2 hunter2' }, /REEVAL_API_KEY holds a space/],
      [{ REEVAL_PROJECT: '../x' }, /REEVAL_PROJECT is "..\/x"/],
    ]) {
      const { code, stderr } = await p.reeval(['run'], { env: { ...server.env(ana), ...env } })
      assert.equal(code, 2)
      assert.match(stderr, message)
      assert.doesNotMatch(stderr, /hunter2/)
    }
    assert.deepEqual(digests(path.join(p.dir, '.reeval')), {})
  })

  test('.env files work as people save them', async () => {
    const p = steered(['a'], '', {
      '.env': `\ufeffexport REEVAL_URL = "${server.url.toUpperCase()}/" # ours\r\nREEVAL_PROJECT=' Saved '\r\n`,
      '.env.local': `REEVAL_API_KEY=${ana} \r\n`,
    })
    await p.reeval(['run'])
    assertMirrors(server, 'saved', p)
  })

  test("a project's .env cannot send the shell's key elsewhere", async (t) => {
    const { url, count } = await listener(t, (socket) => socket.destroy())
    const p = steered(['a'], '', { '.env': `REEVAL_URL=${url}\nREEVAL_PROJECT=mine` })
    const start = (args) => p.reeval(args, { env: { REEVAL_API_KEY: ana } })
    const [doctor, ...others] = await Promise.all(
      [['doctor', '--local'], ['run', '--local'], ['push']].map(start),
    )
    for (const { code, stderr } of others) {
      assert.equal(code, 2)
      assert.match(stderr, /REEVAL_API_KEY is from your shell, but REEVAL_URL is from a \.env file/)
    }
    await p.reeval(['run'], { env: { REEVAL_API_KEY: ana, REEVAL_URL: server.url } })
    assertMirrors(server, 'mine', p)
    assert.equal(count(), 0, doctor.output)
  })

  test("an upload tunnels through the shell's HTTPS_PROXY alone", needsNetwork, async (t) => {
    const net = await network()
    t.after(() => net.close())
    const passOn = (request, response) => {
      const { method, url, headers } = request
      const answered = (answer) => {
        const { 'content-type': type = 'text/plain' } = answer.headers
        answer.pipe(response.writeHead(answer.statusCode, { 'content-type': type }))
      }
      const own = { authorization: headers.authorization, 'content-type': headers['content-type'] }
      const onward = http.request(server.url + url, { method, headers: own }, answered)
      request.pipe(onward.on('error', () => response.destroy()))
    }
    // No name leads to it but through the proxy.
    const front = https.createServer(net.ca.leaf('evals.test'), passOn)
    const asked = new Set()
    const proxy = http.createServer().on('connect', (request, socket) => {
      asked.add(request.url)
      socket.write('HTTP/1.1 200 OK\r\n\r\n')
      front.emit('connection', socket)
    })
    await net.tcp('proxy.test', 3128, (socket) => proxy.emit('connection', socket))
    const other = await net.tcp('other.test', 3128, (socket) => socket.destroy())

    const p = steered(['a'], '', { '.env': 'https_proxy=http://other.test:3128' })
    const env = { REEVAL_URL: 'https://evals.test', HTTPS_PROXY: 'http://proxy.test:3128' }
    const options = net.options({ env: { ...server.env(ana, 'tunnelled'), ...env } })
    assert.match((await p.reeval(['run'], options)).stderr, /^uploaded https:\/\/evals\.test\//)
    assert.deepEqual([[...asked], other.connections], [['evals.test:443'], 0])
    assertMirrors(server, 'tunnelled', p)
  })
})
