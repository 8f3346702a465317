// Runs many Docker attempts in one run, and fails if anything is left over or memory grows.
//
// The run pauses after each round, because the end of its process would hide most leaks.
import { spawn } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import fs from 'node:fs'
import path from 'node:path'
import { text } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import { parseArgs } from 'node:util'
import { engine } from '../engine.js'
import { figure } from '../figures.js'
import { folder, project } from '../project.js'
import { holdings, release } from './holdings.js'

const CHECKS = ['containers', 'processes', 'folders', 'descriptors', 'memory', 'outcomes']
const WORKERS = 4
/** The record of each attempt stays in memory, and the heaps need some room to move. */
const GROWTH = { megabytes: 16, perAttempt: 0.005 }

const { values } = parseArgs({
  options: {
    attempts: { type: 'string', default: '2000' },
    rounds: { type: 'string', default: '5' },
    leak: { type: 'string', multiple: true, default: [] },
  },
})
const [attempts, rounds] = [values.attempts, values.rounds].map(Number)
const isCount = (count, least) => Number.isInteger(count) && count >= least
if (
  !isCount(rounds, 2) ||
  !isCount(attempts, rounds) ||
  values.leak.some((name) => !CHECKS.includes(name))
) {
  console.error(
    `usage: npm run soak -- [--attempts N] [--rounds N] [--leak ${CHECKS.join('|')}]...`,
  )
  process.exit(2)
}

/** How long teardowns in the background may take. A leak that is meant is not waited out. */
const settleMs = values.leak.length > 0 ? 2000 : 60_000

const CONFIG = `import { defineConfig } from 'reeval'
import { fakeHarness } from 'reeval/harness'
import { docker } from 'reeval/sandbox'
export default defineConfig({
  harness: fakeHarness(), sandbox: docker(), egress: 'deny-all', retries: 1, record: 'manual',
})
`

const { endpoint, image } = await engine()
const { dir, reeval } = project({
  'reeval.config.ts': CONFIG,
  'evals/soak.eval.ts': fs.readFileSync(new URL('evals.js', import.meta.url)),
})
const temporary = path.join(folder(), 'tmp')
fs.mkdirSync(temporary)
const mark = `soak-${randomUUID()}`
const settings = { attempts, rounds, workers: WORKERS, mark, leaks: values.leak, image }
const args = ['run', `--concurrency=${WORKERS}`, '--fail-on=never']
const child = spawn(process.execPath, ['--expose-gc', 'node_modules/reeval/dist/bin.js', ...args], {
  cwd: dir,
  stdio: ['ignore', 'ignore', 'pipe'],
  env: {
    ...process.env,
    DOCKER_HOST: endpoint,
    TMPDIR: temporary,
    SOAK: JSON.stringify(settings),
    SOAK_TOKEN: randomUUID(),
  },
})
const [ended, complaints] = [once(child, 'exit'), text(child.stderr)]
const subject = { pid: child.pid, mark, temporary, docker: ['docker', '--host', endpoint] }
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => child.kill(signal))

/** By check, the first thing that it found. */
const faults = new Map()
const fault = (check, what) => faults.has(check) || faults.set(check, what)
const listed = (things) => `${things.length} (${things.slice(-5).join(', ')})`

/** The checks that `now` fails. Descriptors that the first round opened may stay. */
function leftOver(now, first = now) {
  const allowed = { containers: 0, processes: 0, folders: 0, descriptors: first.descriptors.length }
  return Object.keys(allowed).filter((check) => now[check].length > allowed[check])
}

const seen = []
async function look(when, patienceMs) {
  const deadline = performance.now() + patienceMs
  let now = await holdings(subject)
  while (leftOver(now, seen[0]).length > 0 && performance.now() < deadline) {
    now = await sleep(100).then(() => holdings(subject))
  }
  // The connection that removed the last container closes just after it.
  if (patienceMs > 0) now = await sleep(200).then(() => holdings(subject))
  for (const check of leftOver(now, seen[0])) fault(check, `${listed(now[check])} ${when}`)
  const counts = CHECKS.flatMap((check) => (check in now ? `${now[check].length} ${check}` : []))
  console.log(`${when}: ${counts.join(', ')}, ${figure(now.megabytes)} MB`)
  return now
}

const paused = path.join(dir, 'paused')
while (child.exitCode === null && child.signalCode === null) {
  await sleep(50)
  if (!fs.existsSync(paused)) continue
  const done = Math.ceil((attempts * (seen.length + 1)) / rounds)
  seen.push({ done, ...(await look(`after ${done} attempts`, settleMs)) })
  fs.rmSync(paused)
}
await look('after the run', 0)
await release(subject)
if (seen.length < rounds || child.exitCode !== 0) {
  console.error(`the run ended early or badly (${(await ended).join('')}):\n${await complaints}`)
  process.exit(1)
}

const [first, last] = [seen[0], seen.at(-1)]
const growth = last.megabytes - first.megabytes
const limit = GROWTH.megabytes + GROWTH.perAttempt * (last.done - first.done)
console.log(
  `memory grew by ${figure(growth)} MB after the first round, and may by ${figure(limit)}`,
)
if (growth > limit) fault('memory', `it grew by ${figure(growth)} MB`)

const { evals, errors = [], summary } = JSON.parse(await reeval(['show', '--json']))
const wrong = evals.filter(({ name, attempts }) => !name.startsWith(`${attempts[0].outcome}:`))
const problems = [
  ...wrong.map(
    ({ name, attempts: [{ outcome, error }] }) => `"${name}" is ${outcome}: ${error?.message}`,
  ),
  ...errors,
]
console.log(
  `${summary.pass - rounds * WORKERS} passed, ${summary.fail} failed, ${summary.infraError} were infra errors`,
)
if (problems.length > 0) fault('outcomes', listed(problems))

console.log()
for (const check of CHECKS) {
  console.log(faults.has(check) ? `FAILED ${check}: ${faults.get(check)}` : `ok ${check}`)
}
process.exit(faults.size > 0 ? 1 : 0)
