// How time and memory grow with a run's attempts, and memory with the bytes that pass through.
import { randomBytes } from 'node:crypto'
import { Readable } from 'node:stream'
import { network } from '../../__test__/support/network.js'
import { over, under, within } from '../goals.js'
import { project } from '../project.js'

const RUNS = 10
const BLOCK = randomBytes(1e6)

const FAKES = `import { evaluate, expect } from 'reeval'
import { fakeSandbox } from 'reeval/sandbox'
for (let n = 0; n < Number(process.env.EVALS); n++) {
  evaluate('case ' + n, { sandbox: fakeSandbox() }, async (c) => {
    await c.send('Do nothing.')
    expect(await c.exec('echo done')).toSucceed()
  })
}
`

// The secret makes the gateway decrypt and scrub the download, and the redactor scan the output.
const BYTES = `import { evaluate, expect, secret } from 'reeval'
const env = { TOKEN: secret({ hosts: ['decrypted.test'] }) }
const megabytes = Number(process.env.MEGABYTES)
evaluate('output', { egress: 'deny-all', env }, async (c) => {
  const result = await c.exec(\`yes "$(seq -s ' ' 30)" | head -c \${megabytes}000000\`)
  expect(result).toSucceed()
  expect(result.truncated ?? false).toBe(megabytes > 16)
})
evaluate('download', { egress: 'deny-all', env }, async (c) => {
  const url = \`https://decrypted.test/\${megabytes}\`
  const result = await c.exec(\`curl -sSf -o /dev/null -w '%{size_download}' \${url}\`)
  expect(Number(result.stdout)).toBe(megabytes * 1e6)
})
`

const counted = (count) => count.toLocaleString('en')

async function* attemptRows(many, few) {
  const { reeval, measured } = project({ 'evals/fakes.eval.ts': FAKES })
  const run = (evals, runs) => measured(['run', `--runs=${runs}`], { env: { EVALS: evals } })
  const peaks = { [many]: [], [few]: [] }
  // With Node's start left in, the short run would look slower than it is.
  const perAttempt = (count) => async () => {
    const [{ ms, megabytes }, start] = [await run(count / RUNS, RUNS), await run(1, 1)]
    peaks[count].push(megabytes)
    return (ms - start.ms) / (count - 1)
  }
  const short = `${counted(few)} attempts`
  const once = { rounds: 1, warmUp: false }
  await reeval(['run'], { env: { EVALS: 1 } })
  yield {
    name: `${counted(many)} fake attempts in one run, time for each`,
    unit: 'ms',
    ...once,
    contenders: { reeval: perAttempt(many), [short]: perAttempt(few) },
    goals: [within(1.2, short)],
  }
  yield {
    name: `${counted(many)} fake attempts in one run, most memory resident`,
    unit: 'MB',
    ...once,
    contenders: { reeval: () => peaks[many].pop(), [short]: () => peaks[few].pop() },
    goals: [under(400)],
  }
}

async function* byteRows(megabytes) {
  const net = await network()
  await net.http('decrypted.test', (request, response) => {
    Readable.from(Array(Number(request.url.slice(1))).fill(BLOCK)).pipe(response)
  })
  const { measured } = project({ 'evals/bytes.eval.ts': BYTES })
  const TOKEN = randomBytes(48).toString('base64url')
  const peak = (name, MEGABYTES) => async () => {
    const env = { TOKEN, MEGABYTES, HTTPS_PROXY: '', https_proxy: '' }
    return (await measured(['run', name], net.options({ env }))).megabytes
  }
  for (const [name, what] of Object.entries({ output: 'command output', download: 'download' })) {
    yield {
      name: `${counted(megabytes)} MB of ${what} in Docker, most memory resident`,
      unit: 'MB',
      rounds: 1,
      warmUp: peak(name, 1),
      contenders: { reeval: peak(name, megabytes), '1 MB': peak(name, 1) },
      goals: [over(64, '1 MB')],
    }
  }
  net.close()
}

export async function* rows({ quick }) {
  yield* attemptRows(...(quick ? [40, 20] : [10_000, 100]))
  yield* byteRows(quick ? 40 : 2000)
}
