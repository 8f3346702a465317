// `c`: what a body can ask of its attempt.
import { check, checkKeys, checkNoOptions, checkPort, checkText, checkUse } from '../arguments.js'
import { AttemptOver } from '../errors.js'
import type { Background, ExecResult } from '../generated/calls.js'
import type { RequestLog } from '../generated/egress.js'
import { deepFreeze, depthOf, isPlainObject, type JSONValue } from '../json.js'
import { lazy, load } from '../lazy.js'
import { addon } from '../native.js'
import type { Attempt } from './attempt.js'
import { hostTest } from './hosts.js'
import { contexts, origins, turnFacts } from './subjects.js'
import { lazyDiff } from './turn-diff.js'
import type { AttemptContext, ExecCall, Turn } from './types.js'
import { watched } from './watched.js'

const capturing = lazy<typeof import('../capture/capture.js')>(() => load('./capture/capture.js'))
const judging = lazy<typeof import('../judging/judge.js')>(() => load('./judging/judge.js'))

/** The agent's sandbox. */
const MAIN = 'main'
const MAX_OBSERVATIONS = 50
const MAX_OBSERVATION_BYTES = 4096
/** JSON readers refuse a whole document in which any part is very deep. */
const MAX_OBSERVATION_DEPTH = 32

type TurnData = Omit<Turn, 'exec' | 'readFile' | 'diff'> & {
  diff: number
  changed: string[]
  offeredTools?: string[] | null
}

function toBytes(what: string, data: unknown): Buffer {
  check(typeof data === 'string' || data instanceof Uint8Array, what, 'text or bytes', data)
  // A copy, since the core reads it on another thread.
  return Buffer.from(data as string)
}

function killer(attempt: Attempt, { process }: Background): () => Promise<void> {
  // Often not awaited, and teardown ends the process anyway.
  return () => attempt.call<void>({ call: 'kill', process }).catch(() => {})
}

async function exec(attempt: Attempt, command: string, given: ExecCall) {
  check(typeof command === 'string', 'c.exec: the command', 'a string', command)
  checkUse(isPlainObject(given as unknown), 'c.exec: the options', 'an object', given)
  const { stdin, ...options } = given
  const bytes = stdin === undefined ? undefined : toBytes('c.exec: stdin', stdin)
  const answer = await attempt.call<ExecResult | Background>(
    { call: 'exec', sandbox: MAIN, command, options },
    bytes,
  )
  if ('process' in answer) return { kill: killer(attempt, answer) }
  origins.set(answer, command)
  return answer
}

export async function readBytes(attempt: Attempt, path: string): Promise<Buffer | undefined> {
  return (await attempt.exchange({ call: 'readFile', sandbox: MAIN, path })).bytes
}

async function readFile(attempt: Attempt, path: string, options: { binary?: boolean }) {
  checkText('c.readFile: the path', path)
  checkKeys('c.readFile', options, ['binary'])
  const bytes = await readBytes(attempt, path)
  if (!bytes) attempt.missingFile = path
  return (options.binary ? bytes : bytes?.toString()) ?? null
}

async function send(
  attempt: Attempt,
  c: AttemptContext,
  prompt: string,
  extra: unknown[],
): Promise<Turn> {
  checkText('c.send: the prompt', prompt)
  checkNoOptions('c.send', extra)
  const {
    changed,
    offeredTools,
    diff: number,
    ...data
  } = await attempt.call<TurnData>({ call: 'send', prompt })
  const diff = addon.turnDiff(attempt.token, number)
  if (!diff) throw new AttemptOver('the attempt is over')
  const methods = { exec: { value: c.exec }, readFile: { value: c.readFile } }
  const turn = Object.freeze(
    Object.defineProperties({ ...deepFreeze(data), diff: lazyDiff(diff) }, methods),
  ) as Turn
  turnFacts.set(turn, { attempt, diff, changed, offeredTools: offeredTools ?? [] })
  attempt.turns.push(turn)
  return turn
}

/** Lets assertions tell a turn that has ended from one that nobody awaited. */
function trackSend(attempt: Attempt, work: Promise<Turn>): Promise<Turn> {
  const ended = work.finally(() => {
    made.underWay = false
  })
  const turn = watched(attempt.cancellable('c.send', ended))
  const made = { turn, underWay: true, justMade: true }
  queueMicrotask(() => {
    made.justMade = false
  })
  attempt.sends.push(made)
  return turn
}

function observe(attempt: Attempt, name: string, given: JSONValue): void {
  checkText('c.observe: the name', name)
  const json = JSON.stringify(given)
  check(json !== undefined, 'c.observe: the value', 'JSON', given)
  const { observed } = attempt
  if (Buffer.byteLength(json) > MAX_OBSERVATION_BYTES) {
    throw new RangeError(`c.observe: '${name}' is over 4 KB as JSON. Record a summary of it.`)
  }
  if (!observed.has(name) && observed.size === MAX_OBSERVATIONS) {
    throw new RangeError(`c.observe: an attempt may record ${MAX_OBSERVATIONS} names`)
  }
  const value = JSON.parse(json)
  if (depthOf(value) > MAX_OBSERVATION_DEPTH) {
    throw new RangeError(
      `c.observe: '${name}' is nested over ${MAX_OBSERVATION_DEPTH} deep. Record a summary of it.`,
    )
  }
  observed.add(name)
  attempt.note({ note: 'observation', name, value })
}

async function requests(attempt: Attempt, pattern?: string | RegExp): Promise<RequestLog[]> {
  const all = await attempt.call<RequestLog[]>({ call: 'requests' })
  if (pattern === undefined) return all
  const isWanted = hostTest(pattern)
  const urlMatches = (url: string) => pattern instanceof RegExp && url.search(pattern) >= 0
  return all.filter((request) => isWanted(request) || urlMatches(request.url))
}

/** A call that the attempt waits for, so that a forgotten `await` loses no judgement. */
function finishedBeforeTeardown<T>(attempt: Attempt, work: Promise<T>): Promise<T> {
  attempt.pending.add({ done: work })
  return work
}

export function createContext(attempt: Attempt): AttemptContext {
  const c: AttemptContext = {
    attempt: attempt.info,
    signal: attempt.controller.signal,
    get turns() {
      return Object.freeze([...attempt.turns])
    },
    send: (prompt, ...extra) => trackSend(attempt, send(attempt, c, prompt, extra)),
    exec: ((command: string, options: ExecCall = {}) => {
      const result = attempt.cancellable('c.exec', exec(attempt, command, options))
      origins.set(result, command)
      return result
    }) as AttemptContext['exec'],
    readFile: ((path: string, options = {}) => {
      // `paths.map(c.readFile)` passes an index.
      const given = typeof options === 'number' ? {} : options
      return attempt.cancellable('c.readFile', readFile(attempt, path, given))
    }) as AttemptContext['readFile'],
    async writeFile(path, data, ...extra) {
      checkNoOptions('c.writeFile', extra)
      checkText('c.writeFile: the path', path)
      await attempt.call(
        { call: 'writeFile', sandbox: MAIN, path },
        toBytes('c.writeFile: the data', data),
      )
    },
    async serve(command, port, ...extra) {
      checkNoOptions('c.serve', extra)
      checkText('c.serve: the command', command)
      if (port !== undefined) checkPort('c.serve: the second argument', port)
      const server = await attempt.call<Background>({
        call: 'serve',
        sandbox: MAIN,
        command,
        port: port ?? null,
      })
      return { port: Number(server.port), kill: killer(attempt, server) }
    },
    capture: (target, options = {}) =>
      attempt.cancellable('c.capture', capturing().capture(attempt, target, options)),
    judge: (question, options = {}) =>
      finishedBeforeTeardown(attempt, judging().judge(attempt, question, options)),
    egress: () => attempt.call({ call: 'egress' }),
    requests: (pattern) => requests(attempt, pattern),
    observe: (name, value) => observe(attempt, name, value),
    defer(cleanUp) {
      checkUse(typeof cleanUp === 'function', 'c.defer: the argument', 'a function', cleanUp)
      // A body that outlived its timeout may still make things that need cleaning up.
      if (attempt.stage === 'ended') queueMicrotask(cleanUp)
      else attempt.deferred.push(cleanUp)
    },
  }
  contexts.set(c, attempt)
  return c
}
