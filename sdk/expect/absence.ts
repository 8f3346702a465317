// Only a turn that has run to its end can show that the agent did not do something.
import { MisuseError } from '../errors.js'
import type { Attempt } from '../run/attempt.js'
import { failureAt } from '../run/failure.js'
import { contexts, origins } from '../run/subjects.js'
import { isWaitedFor } from '../run/watched.js'
import { authorPlace } from '../stack.js'
import { AssertionError, type AssertionSpec } from './assertion.js'
import { requireReported } from './events.js'
import { type Call, type Finding, turnsOf, Unanswerable } from './matcher.js'

const NOT_AWAITED = 'c.send was not awaited, so the agent had not finished. Put `await` before it.'

function requireTurnsOver({ subject, polled }: Call): void {
  const attempt = contexts.get(subject as object)
  if (!attempt) return
  const underWay = attempt.sends.filter((send) => send.underWay)
  // A slow agent can lose a race or outlast a poll, so those are scored.
  if (!polled && underWay.some((send) => !isWaitedFor(send.turn)))
    throw new MisuseError(NOT_AWAITED)
  if (underWay.length > 0)
    throw new Unanswerable('the turn is still under way. Await c.send first.')
  if (attempt.turns.length > 0) return
  const message = 'there is no transcript yet. Call c.send first.'
  throw attempt.sends.length === 0 ? new MisuseError(message) : new Unanswerable(message)
}

/** Throws if the finding rests on something missing from a record that is not whole. */
export function checkAbsence(call: Call, { absentFrom, holds, claim }: Finding): void {
  if (!absentFrom) return
  if (absentFrom !== 'egress') requireTurnsOver(call)
  const { attempt, turns } = turnsOf(call)
  if (absentFrom === 'calls') requireReported(turns, 'tool', attempt.info.cell.harness)
  if (holds === call.negated) return
  // The diff and the egress record are cumulative, so a later turn makes up for an earlier one.
  const needed = absentFrom === 'diff' || absentFrom === 'egress' ? turns.slice(-1) : turns
  const unfinished = needed.find((turn) => turn.status !== 'completed')
  if (!unfinished) return
  const error = unfinished.transcript.findLast((event) => event.type === 'error')
  const ending = error ? `ended in error: ${error.message}` : 'was cut short'
  throw new AssertionError(
    `expected ${claim(call.negated ? 'not ' : '')}\nan unfinished turn cannot show that, and the turn ${ending}`,
  )
}

/**
 * Catches a look at the sandbox that follows a forgotten `await`. A body may also look during a turn
 * on purpose, so most looks are at fault only if nothing has waited for that turn by the body's end.
 */
export function checkSendsAwaited(
  attempt: Attempt,
  { subject, negated, mode }: AssertionSpec,
): void {
  const isContext = contexts.has(subject as object)
  // `null` is how `c.readFile` gives a missing file.
  if (!isContext && !origins.has(subject as object) && subject !== null) return
  for (const { turn, underWay, justMade } of attempt.sends) {
    if (!underWay) continue
    if (justMade && isContext) throw new MisuseError(NOT_AWAITED)
    if (mode === 'track' || !(justMade || negated || subject === null)) continue
    const place = authorPlace()
    attempt.pending.add({
      failure: () => (isWaitedFor(turn) ? undefined : failureAt('misuse', NOT_AWAITED, place)),
    })
  }
}
