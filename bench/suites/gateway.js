// The gateway beside other proxies. The peers' clients run with no sandbox; ours run inside one.
import { randomBytes } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import { Readable } from 'node:stream'
import { hasNetwork, network } from '../../__test__/support/network.js'
import { summarise } from '../figures.js'
import { faster } from '../goals.js'
import { startProxies } from '../peers/proxies.js'
import { project, run } from '../project.js'

const BLOCK = randomBytes(2 ** 20)

// `decrypted.test` has a secret, so the gateway swaps it in and scrubs every response.
const EVAL = `import fs from 'node:fs'
import { evaluate, expect, secret } from 'reeval'
const env = { TOKEN: secret({ hosts: ['decrypted.test'] }) }
evaluate('curl', { egress: { allow: ['tunnelled.test'] }, env }, async (c) => {
  const result = await c.exec(process.env.BENCH_COMMAND)
  expect(result).toSucceed()
  fs.writeFileSync('figures', result.stdout)
})
`

// curl prints its figure for a failed transfer too, and by default reports only the last one's fate.
const curl = (url, figure) =>
  `curl -sS --fail --fail-early --http1.1 -H "Authorization: Bearer $TOKEN" -o /dev/null -w '%{${figure}}\\n' '${url}'`

function serve(request, response) {
  const blocks = Number(request.url.match(/^\/megabytes\/(\d+)/)?.[1])
  if (!blocks) return response.end('ok')
  response.setHeader('content-length', blocks * BLOCK.length)
  Readable.from(Array(blocks).fill(BLOCK)).pipe(response)
}

export async function* rows({ quick }) {
  if (!hasNetwork) throw new Error('the gateway rows need network namespaces and openssl')
  const net = await network()
  for (const name of ['decrypted.test', 'tunnelled.test']) await net.http(name, serve)
  const peers = await startProxies(net)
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
  const ours = { 'reeval, local': inside(['--local']), 'reeval, Docker': inside([]) }
  const [mitmproxy, tinyproxy, squid] = [peers.mitmproxy, peers.tinyproxy, peers.squid].map(outside)
  const each = (clients, measure) =>
    Object.fromEntries(
      Object.entries(clients).map(([name, client]) => [name, () => measure(client)]),
    )

  const requests = curl(`https://decrypted.test/[1-${quick ? 50 : 2000}]`, 'time_total')
  const added = async (client) => 1000 * ((await client(requests)) - (await direct(requests)))
  const download = (host) => async (client) =>
    (await client(curl(`https://${host}/megabytes/${quick ? 16 : 1024}`, 'speed_download'))) / 1e6

  const forDocker = (goal) => ({ ...goal, of: 'reeval, Docker' })
  const forLocal = (goal) => ({ ...goal, of: 'reeval, local' })
  const speed = { unit: 'MB/s', higherIsBetter: true }

  yield {
    name: 'Time added to a decrypted request',
    unit: 'ms',
    goals: [forLocal(faster(3, 'mitmproxy')), forDocker(faster(3, 'mitmproxy'))],
    contenders: each({ ...ours, mitmproxy }, added),
  }
  yield {
    name: 'Decrypted download, scrubbed',
    ...speed,
    goals: [forLocal(faster(2, 'mitmproxy')), forDocker(faster(1, 'mitmproxy'))],
    contenders: each({ ...ours, mitmproxy, direct }, download('decrypted.test')),
  }
  yield {
    name: 'Tunnelled download',
    ...speed,
    goals: [forLocal(faster(0.8, 'direct')), forDocker(faster(1, 'tinyproxy'))],
    contenders: each({ ...ours, tinyproxy, squid, direct }, download('tunnelled.test')),
  }
  net.close()
}
