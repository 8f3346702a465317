// The life of a body: run, abort, end.
import { createHook } from 'node:async_hooks'
import type { Body } from '../author/declare.js'
import { AttemptOver } from '../errors.js'
import type { BodyCall, BodyError } from '../generated/calls.js'
import { heldAt } from '../load/data.js'
import { addon } from '../native.js'
import { Attempt, atEndOfRun, attempts, keptForQuestions } from './attempt.js'
import { createContext } from './context.js'
import { current } from './current.js'
import { describeError } from './failure.js'
import { flushOutput } from './isolation.js'

let running = 0

/** Lets the core name an eval that blocks the event loop. */
function announce(): void {
  const token = current.getStore()?.token ?? 0
  if (token !== running) addon.setRunning(token)
  running = token
}
createHook({ before: announce }).enable()

export function within<T>(attempt: Attempt, work: () => T): T {
  return current.run(attempt, () => {
    announce()
    return work()
  })
}

/** Node reports a rejection that nothing handled only once the current tasks are done. */
function strayErrorsReported(): Promise<void> {
  return new Promise((resolve) => setImmediate(resolve))
}

async function finishAssertions(attempt: Attempt): Promise<void> {
  for (const pending of attempt.pending) {
    await pending.done.catch(() => {})
    attempt.pending.delete(pending)
    if (pending.unawaited) attempt.failures.push(pending.unawaited())
  }
}

/** Whatever follows an outage may be its effect, and an outage cannot excuse an earlier failure. */
function verdict(failures: BodyError[], thrown?: BodyError): BodyError | undefined {
  const [first] = failures
  if (first?.kind === 'infra') return first
  const outage = failures.find((failure) => failure.kind === 'infra')
  return outage ? first : (thrown ?? first)
}

export async function runBody(request: BodyCall): Promise<BodyError | undefined> {
  const attempt = new Attempt(request)
  attempts.set(attempt.token, attempt)
  let thrown: BodyError | undefined
  await new Promise<void>((resolve) => {
    attempt.onCrash = resolve
    within(attempt, async () => {
      try {
        await heldAt<Body>(request.body)(createContext(attempt), request.case)
      } catch (error) {
        thrown = describeError(error)
      }
      await finishAssertions(attempt)
      thrown ??= attempt.checkAssertionCount?.()
      resolve()
    })
  })
  await strayErrorsReported()
  // The core has stopped waiting, and will hear of an outage when it ends the attempt.
  if (attempt.controller.signal.aborted) return undefined
  const failure = verdict(attempt.failures.splice(0), thrown)
  attempt.failed ||= failure !== undefined
  return failure
}

export function abortBody(token: number, reason: string): void {
  const attempt = attempts.get(token)
  if (!attempt) return
  attempt.failed = true
  within(attempt, () => attempt.controller.abort(new AttemptOver(reason)))
}

export async function endAttempt(token: number): Promise<BodyError | undefined> {
  const attempt = attempts.get(token)
  if (!attempt) return undefined
  attempt.stage = 'ending'
  if (attempt.controller.signal.aborted) await strayErrorsReported()
  const { evidence, options, deferred, failures } = attempt
  if (attempt.request.keepForQuestions) keptForQuestions.set(token, { evidence, options })
  for (let cleanUp = deferred.pop(); cleanUp; cleanUp = deferred.pop()) {
    try {
      await within(attempt, cleanUp)
    } catch (error) {
      failures.push(describeError(error))
    }
    await strayErrorsReported()
  }
  if (attempt.underWay.size > 0 && !attempt.controller.signal.aborted) {
    for (const cutOff of attempt.underWay) cutOff()
    await strayErrorsReported()
  }
  flushOutput(token)
  attempt.stage = 'ended'
  attempt.failed ||= failures.length > 0
  attempts.delete(token)
  // Stops what a crashed body left running, if it listens.
  within(attempt, () => attempt.controller.abort(new AttemptOver('the attempt is over')))
  return failures[0]
}

export async function endRun(): Promise<void> {
  await Promise.allSettled(atEndOfRun.splice(0).map((close) => close()))
}
