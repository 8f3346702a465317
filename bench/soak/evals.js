// The soak's eval file: rounds of attempts that end in every way, each followed by a pause.
import { execFile } from 'node:child_process'
import fs from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'
import { defineEnvironment, evaluate, expect, InfraError, secret } from 'reeval'
import { fakeHarness } from 'reeval/harness'

const { attempts, rounds, workers, mark, leaks, image } = JSON.parse(process.env.SOAK)
const run = promisify(execFile)

/** A command that stays, by a name that the soak looks for. */
const LINGER = `sh -c 'sleep 600; :' ${mark}`

const environment = (name, options) => ({ environment: defineEnvironment(name, options) })
const withFiles = environment('files', { files: { 'a.txt': 'a\n' }, setup: ['touch b.txt'] })
const withService = environment('service', {
  services: { 'api.test': (request) => new Response(request.headers.get('token')) },
})
const agent = (...steps) => fakeHarness({ script: [steps] })
const triedOnce = new Set()

/** By name: the outcome that it must have, its options and its body. */
const KINDS = {
  'an edit': [
    'pass',
    { ...withFiles, harness: agent({ exec: 'echo b >> a.txt' }) },
    async (c) => {
      expect((await c.send('Edit.')).diff.patch).toContain('+b')
      expect(await c.readFile('a.txt')).toBe('a\nb\n')
    },
  ],
  'a secret and a blocked host': [
    'pass',
    { ...withService, env: { SOAK_TOKEN: secret({ hosts: ['api.test'] }) } },
    async (c) => {
      expect(await c.exec('curl -sSf -H "token: $SOAK_TOKEN" https://api.test/')).toSucceed()
      expect(await c.exec('curl -sSf https://blocked.test/')).not.toSucceed()
    },
  ],
  'processes left running': [
    'pass',
    {},
    async (c) => {
      await c.exec(`setsid ${LINGER} >/dev/null 2>&1 &`)
      await c.exec(LINGER, { background: true })
    },
  ],
  'a command out of time': [
    'pass',
    {},
    async (c) => expect((await c.exec(LINGER, { timeout: 20 })).timedOut).toBe(true),
  ],
  'a second try': [
    'pass',
    {},
    async (c, name) => {
      await c.exec('true')
      if (triedOnce.delete(name)) return
      triedOnce.add(name)
      throw new InfraError('not yet')
    },
  ],
  'an assertion on much output': [
    'fail',
    { snapshot: { when: 'failure' } },
    async (c) => expect(await c.exec('seq 100000; false')).toSucceed(),
  ],
  'a throw with a call under way': [
    'fail',
    {},
    async (c) => {
      await c.exec('true')
      await Promise.all([c.exec(LINGER), Promise.reject(new Error('thrown'))])
    },
  ],
  'a turn out of time': [
    'fail',
    { timeout: 300, harness: agent({ exec: LINGER }) },
    (c) => c.send('Stay.'),
  ],
  'a failed setup': [
    'infra_error',
    environment('broken', { setup: ['false'] }),
    (c) => c.exec('true'),
  ],
  'a killed container': [
    'infra_error',
    {},
    async (c) => {
      const id = (await c.exec('uname -n')).stdout.trim()
      await Promise.all([c.exec(LINGER), run('docker', ['kill', id])])
    },
  ],
}

/** What `--leak` leaves behind in each round, as a fault in reeval would. */
const kept = []
const LEAKS = {
  containers: () =>
    run('docker', ['create', `--label=ai.reeval.pid=${process.pid}`, image, 'true']),
  processes: () => execFile('sleep', ['600']).unref(),
  folders: () => fs.mkdtempSync(`${process.env.TMPDIR}/leak-`),
  descriptors: () => fs.openSync('/dev/null'),
  memory: () => kept.push(Buffer.alloc(64e6, 1)),
  outcomes: () => Promise.reject(new Error('a wrong outcome')),
}

/** Takes every worker, so that no attempt runs while the soak looks. */
function pause(round) {
  let [waiting, resume] = [0]
  const resumed = new Promise((resolve) => {
    resume = resolve
  })
  for (let worker = 0; worker < workers; worker++) {
    evaluate(`pass: pause ${round}.${worker}`, async () => {
      if (++waiting < workers) return resumed
      const leaked = await Promise.allSettled(leaks.map((name) => LEAKS[name]()))
      globalThis.gc()
      fs.writeFileSync('paused', '')
      while (fs.existsSync('paused')) await sleep(20)
      resume()
      expect(leaked.filter(({ status }) => status === 'rejected')).toEqual([])
    })
  }
}

const kinds = Object.entries(KINDS)
for (let round = 1, n = 0; round <= rounds; round++) {
  for (; n < (attempts * round) / rounds; n++) {
    const [kind, [outcome, options, body]] = kinds[n % kinds.length]
    const name = `${outcome}: ${kind} ${n}`
    evaluate(name, options, (c) => body(c, name))
  }
  pause(round)
}
