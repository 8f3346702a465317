// The gateway beside other proxies. The peers' clients run with no sandbox; ours run inside one.
import { randomBytes } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import { Readable } from 'node:stream'
import { hasNetwork, network, program } from '../../__test__/support/network.js'
import { summarise } from '../figures.js'
import { folder, project, run } from '../project.js'

const BLOCK = randomBytes(2 ** 20)

// `decrypted.test` has a secret, so the gateway swaps it in and scrubs every response.
const EVAL = `import fs from 'node:fs'
import { evaluate, secret } from 'reeval'
const env = { TOKEN: secret({ hosts: ['decrypted.test'] }) }
evaluate('curl', { egress: { allow: ['tunnelled.test'] }, env }, async (c) => {
  fs.writeFileSync('figures', (await c.exec(process.env.BENCH_COMMAND)).stdout)
})
`

const curl = (url, figure) =>
  `curl -sS --fail --http1.1 -H "Authorization: Bearer $TOKEN" -o /dev/null -w '%{${figure}}\\n' '${url}'`

function serve(request, response) {
  const blocks = Number(request.url.match(/^\/megabytes\/(\d+)/)?.[1])
  if (!blocks) return response.end('ok')
  response.setHeader('content-length', blocks * BLOCK.length)
  Readable.from(Array(blocks).fill(BLOCK)).pipe(response)
}

/** Each peer that is installed, as the variables that send curl through it. */
async function startPeers(net) {
  const dir = folder({
    'tinyproxy.conf': 'Port 8002\nListen 127.0.0.1\nLogLevel Info\n',
  })
  const mitmproxy = ['mitmdump', '-p', '8001', '--flow-detail', '0', '--set', `confdir=${dir}`]
  mitmproxy.push('--set', `ssl_verify_upstream_trusted_ca=${net.ca.file}`)
  mitmproxy.push('--set', 'stream_large_bodies=1m')
  const starts = {
    mitmdump: () => net.daemon(mitmproxy, /listening/, { env: { PYTHONUNBUFFERED: '1' } }),
    tinyproxy: () => net.daemon(['tinyproxy', '-d', '-c', `${dir}/tinyproxy.conf`], /Accepting/),
    squid: () => net.squid('http_port 127.0.0.1:8003\nhttp_access allow all\naccess_log none'),
  }
  const peers = {}
  for (const [index, name] of Object.keys(starts).entries()) {
    if (!program(name)) {
      console.log(`\n${name} is not on the PATH, so its rows are left out`)
      continue
    }
    await starts[name]()
    peers[name] = { HTTPS_PROXY: `http://127.0.0.1:${8001 + index}` }
  }
  if (peers.mitmdump) peers.mitmdump.CURL_CA_BUNDLE = path.join(dir, 'mitmproxy-ca-cert.pem')
  return peers
}

export async function* rows({ quick }) {
  if (!hasNetwork) return console.log('\nthe gateway rows need network namespaces and openssl')
  const net = await network()
  for (const name of ['decrypted.test', 'tunnelled.test']) await net.http(name, serve)
  const peers = await startPeers(net)
  const suite = project({ 'evals/curl.eval.ts': EVAL })
  const TOKEN = randomBytes(48).toString('base64url')

  // A client takes a command, and gives the median of the figures that it printed.
  const median = (output) => summarise(output.trim().split('\n').map(Number)).median
  const outside = (env) => async (command) => {
    const all = { PATH: process.env.PATH, TOKEN, CURL_CA_BUNDLE: net.ca.file, ...env }
    return median(await run([...net.prefix, 'sh', '-c', command], { env: all }))
  }
  const inside = (flags) => async (BENCH_COMMAND) => {
    const unproxied = { HTTPS_PROXY: '', https_proxy: '' }
    await suite.reeval(
      ['run', ...flags],
      net.options({ env: { TOKEN, BENCH_COMMAND, ...unproxied } }),
    )
    return median(fs.readFileSync(path.join(suite.dir, 'figures'), 'utf8'))
  }
  const direct = outside({})
  const sandboxes = { 'reeval, local': inside(['--local']), 'reeval, Docker': inside([]) }
  const peer = (name, label = name) => (peers[name] ? { [label]: outside(peers[name]) } : {})
  const each = (clients, measure) =>
    Object.fromEntries(
      Object.entries(clients).map(([name, client]) => [name, () => measure(client)]),
    )

  const requests = curl(`https://decrypted.test/[1-${quick ? 50 : 2000}]`, 'time_total')
  const added = async (client) => 1000 * ((await client(requests)) - (await direct(requests)))
  const download = (host) => async (client) =>
    (await client(curl(`https://${host}/megabytes/${quick ? 16 : 1024}`, 'speed_download'))) / 1e6

  for (const [name, client] of Object.entries(sandboxes)) {
    const [ours, isLocal] = [{ [name]: client }, name.endsWith('local')]
    yield {
      name: 'Decrypted request on a kept-alive connection, time added',
      unit: 'ms',
      goal: '3x mitmproxy',
      contenders: each({ ...ours, ...peer('mitmdump', 'mitmproxy') }, added),
    }
    yield {
      name: 'Decrypted download, scrubbed',
      unit: 'MB/s',
      higherIsBetter: true,
      goal: isLocal ? '2x mitmproxy' : 'ahead of mitmproxy',
      contenders: each(
        { ...ours, ...peer('mitmdump', 'mitmproxy'), direct },
        download('decrypted.test'),
      ),
    }
    yield {
      name: 'Tunnelled download',
      unit: 'MB/s',
      higherIsBetter: true,
      goal: isLocal ? '80% of direct' : 'level with tinyproxy',
      contenders: each(
        { ...ours, ...peer('tinyproxy'), ...peer('squid'), direct },
        download('tunnelled.test'),
      ),
    }
  }
  net.close()
}
