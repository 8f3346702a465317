// What each concurrent attempt costs the runner's process: the slope over several concurrencies.
// It uses the cluster of scripts/cluster if that is set, else Docker. docs/scale.md has the method.
import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import fs from 'node:fs'
import path from 'node:path'
import { setTimeout } from 'node:timers/promises'
import { clusterNetwork, hasCluster, REPOSITORY } from '../../__test__/support/cluster-node.js'
import { network } from '../../__test__/support/network.js'
import { figure } from '../figures.js'
import { project } from '../project.js'

export const onRequest = true

const EVENTS_A_CALL = 200
const SECONDS_A_CALL = 10
// Made at full speed before the measured calls, so that each attempt holds ten minutes of history.
const EARLIER_CALLS = 60
const MEASURED_CALLS = 2
const SECONDS = MEASURED_CALLS * SECONDS_A_CALL

// The test node has room for 80 pods, and two cores can carry the traffic of about 40 attempts.
const IDLE = hasCluster ? [5, 25, 50, 75] : [10, 100, 300]
const WORKING = [5, 20, 40]

const SANDBOX = hasCluster
  ? `kubernetes({ image: '${REPOSITORY}', cpus: 0.01, memory: '64m' })`
  : 'docker()'

const CONFIG = `import fs from 'node:fs'
import { defineConfig } from 'reeval'
import { acp } from 'reeval/harness'
import { docker, kubernetes } from 'reeval/sandbox'
const command = ['bash', '-c', fs.readFileSync('agent.sh', 'utf8')]
const key = { env: 'MODEL_KEY', hosts: ['model.test'] }
export default defineConfig({
  harness: acp({ id: 'light', model: 'm', command, key }),
  sandbox: ${SANDBOX},
  egress: 'deny-all',
  timeout: '30m',
  retries: 0,
  record: 'manual',
})
`

const EVAL = `import fs from 'node:fs'
import { setTimeout } from 'node:timers/promises'
import { evaluate, expect } from 'reeval'

const attempts = Number(process.env.BENCH_ATTEMPTS)
const cpuMs = () => (process.cpuUsage().user + process.cpuUsage().system) / 1000
const count = (folder) => fs.readdirSync('/proc/self/' + folder).length
const figures = {}
process.on('exit', () => {
  const megabytes = (process.resourceUsage().maxRSS * 1024) / 1e6
  fs.writeFileSync('figures', JSON.stringify({ ...figures, megabytes, otherMs: cpuMs() - figures.ms }))
})

// An attempt that ends early has failed, and the others must not wait for it.
let giveUp
const givenUp = new Promise((resolve) => (giveUp = resolve))

/** Holds every attempt until the last has come, and then calls \`note\`. */
function gate(note) {
  let waiting = 0
  let open
  const opened = new Promise((resolve) => (open = resolve))
  return () => {
    if (++waiting === attempts) open(note())
    return Promise.race([opened, givenUp])
  }
}
const begin = gate(() => {
  figures.ms = -cpuMs()
  setTimeout(${SECONDS * 500}).then(() => Object.assign(figures, { descriptors: count('fd'), threads: count('task') }))
})
const end = gate(() => (figures.ms += cpuMs()))

evaluate('idle', async (c) => {
  c.defer(giveUp)
  await c.send('fast 1')
  await begin()
  await setTimeout(${SECONDS * 1000})
  await end()
})

evaluate('working', async (c) => {
  c.defer(giveUp)
  await c.send('fast ${EARLIER_CALLS}')
  await begin()
  await setTimeout(Math.random() * 1000)
  const commands = async () => {
    for (let n = 0; n < ${SECONDS / 5}; n++) {
      const [{ stdout }] = await Promise.all([c.exec('head -c 4000 /tmp/request'), setTimeout(5000)])
      expect(stdout.length).toBe(4000)
    }
  }
  const [turn] = await Promise.all([c.send('paced ${MEASURED_CALLS}'), commands()])
  await end()
  expect(turn.transcript.filter(({ type }) => type === 'tool').length).toBe(${MEASURED_CALLS})
})
`

/** Answers in Anthropic's format, at a model's pace if the query asks for that. */
async function model(request, response) {
  await once(request.resume(), 'end')
  const send = (event) => response.write(`event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`)
  const [id, isPaced] = [randomUUID(), request.url.includes('paced')]
  response.writeHead(200, { 'content-type': 'text/event-stream' })
  send({ type: 'message_start', message: { id, model: 'm', usage: { input_tokens: 50_000 } } })
  send({ type: 'content_block_start', index: 0, content_block: { type: 'text', text: '' } })
  for (let n = 0; n < EVENTS_A_CALL; n++) {
    if (isPaced) await setTimeout((SECONDS_A_CALL * 1000) / EVENTS_A_CALL)
    const delta = { type: 'text_delta', text: `word no ${n} ` }
    send({ type: 'content_block_delta', index: 0, delta })
  }
  send({ type: 'content_block_stop', index: 0 })
  send({ type: 'message_delta', delta: { stop_reason: 'end_turn' }, usage: { output_tokens: 600 } })
  send({ type: 'message_stop', id })
  response.end()
}

/** By least squares. */
function slope(samples, key) {
  const mean = (of) => samples.reduce((sum, sample) => sum + of(sample), 0) / samples.length
  const [x, y] = [mean(({ attempts }) => attempts), mean((sample) => sample[key])]
  return (
    mean((sample) => (sample.attempts - x) * (sample[key] - y)) /
    mean(({ attempts }) => (attempts - x) ** 2)
  )
}

export async function* rows({ quick }) {
  const net = await (hasCluster ? clusterNetwork() : network())
  await net.http('model.test', model)
  const { dir, reeval } = project({
    'reeval.config.ts': CONFIG,
    'evals/scale.eval.ts': EVAL,
    'agent.sh': fs.readFileSync(new URL('../scale-agent.sh', import.meta.url)),
  })
  await reeval(['image', 'build', ...(hasCluster ? ['--push', REPOSITORY] : [])])

  async function sample(name, concurrencies) {
    const samples = []
    for (const attempts of concurrencies) {
      const env = { BENCH_ATTEMPTS: attempts, MODEL_KEY: randomUUID() }
      const args = ['run', name, `--runs=${attempts}`, `--concurrency=${attempts}`]
      await reeval(args, net.options({ env }))
      const figures = JSON.parse(fs.readFileSync(path.join(dir, 'figures'), 'utf8'))
      const { megabytes, ms, descriptors, threads } = figures
      const millicores = ms / SECONDS
      samples.push({ ...figures, attempts, millicores })
      const used = `${figure(megabytes)} MB, ${figure(millicores)} millicores`
      console.log(`${attempts} ${name}: ${used}, ${descriptors} descriptors, ${threads} threads`)
    }
    return samples
  }
  console.log(`\nIn ${SANDBOX}`)
  const idle = await sample('idle', quick ? [2, 6] : IDLE)
  const working = await sample('working', quick ? [2, 6] : WORKING)
  net.close()

  const row = (name, unit, key, kinds = { idle, working }) => ({
    name,
    unit,
    rounds: 1,
    warmUp: false,
    contenders: Object.fromEntries(
      Object.entries(kinds).map(([kind, samples]) => [
        `reeval, ${kind}`,
        () => slope(samples, key),
      ]),
    ),
  })
  yield row('Peak memory for each concurrent attempt', 'MB', 'megabytes')
  yield row('CPU for each concurrent attempt', 'millicores', 'millicores')
  yield row('Descriptors for each concurrent attempt', 'descriptors', 'descriptors')
  yield row('Threads for each concurrent attempt', 'threads', 'threads')
  yield row('CPU to start and to end an attempt', 'ms', 'otherMs', { idle })
}
