// One assertion, whatever its matcher: naming it, recording it, and what its failure does.
import { cut, show } from '../arguments.js'
import { AttemptOver, isInfraError } from '../errors.js'
import type { BodyErrorKind } from '../generated/calls.js'
import type { AssertionStatus } from '../generated/record.js'
import type { Attempt, Pending } from '../run/attempt.js'
import { current } from '../run/current.js'
import { described, errorText, failureAt } from '../run/failure.js'
import { contexts, origins, turnFacts } from '../run/subjects.js'
import { authorPlace, describePlace, type Place } from '../stack.js'
import { Unanswerable } from './matcher.js'

export type Mode = 'hard' | 'soft' | 'track'

const LONGEST_LABEL = 120

/** A matcher that did not hold. */
export class AssertionError extends Error {
  override name = 'AssertionError'

  constructor(
    message: string,
    readonly kind: BodyErrorKind = 'assertion',
  ) {
    super(message)
  }
}

export interface AssertionSpec {
  subject: unknown
  mode: Mode
  label?: string
  matcher: string
  negated: boolean
  args: unknown[]
}

function defaultLabel({ subject, matcher, negated, args }: AssertionSpec): string {
  const [first] = args
  const argument =
    args.length === 0 ? '' : ` ${typeof first === 'string' ? cut(first, 1000) : show(first)}`
  const name = origins.get(subject as object) ?? `${matcher}${argument}`
  return cut(`${negated ? 'not ' : ''}${name}`.replace(/\s+/g, ' ').trim(), LONGEST_LABEL)
}

function uniqueLabel({ labels }: Attempt, label: string): string {
  let uses = labels.get(label) ?? 0
  let unique: string
  do {
    uses++
    unique = uses === 1 ? label : `${label} #${uses}`
  } while (uses > 1 && labels.has(unique))
  labels.set(unique, 1).set(label, uses)
  return unique
}

function statusOf(error: unknown): AssertionStatus {
  return error instanceof AssertionError ? 'fail' : 'error'
}

/** A promise that notices being awaited. */
function watched(promise: Promise<void>, onAwait: () => void): Promise<void> {
  const pass =
    <K extends 'then' | 'catch' | 'finally'>(method: K) =>
    (...handlers: unknown[]) => {
      onAwait()
      return Reflect.apply(promise[method], promise, handlers)
    }
  const methods = (['then', 'catch', 'finally'] as const).map((name) => [name, pass(name)])
  return { ...Object.fromEntries(methods), [Symbol.toStringTag]: 'Promise' }
}

class Assertion {
  private readonly attempt: Attempt | undefined
  private readonly label: string
  private readonly place: Place | undefined = authorPlace()
  private startedAt: number | undefined

  constructor(private readonly spec: AssertionSpec) {
    const subject = spec.subject as object
    this.attempt = contexts.get(subject) ?? turnFacts.get(subject)?.attempt ?? current.getStore()
    const label = spec.label ?? defaultLabel(spec)
    // Named as it is made, so that racing assertions keep their names from run to run.
    this.label = this.attempt ? uniqueLabel(this.attempt, label) : label
    if (this.attempt && spec.mode !== 'track') this.attempt.assertionCount++
  }

  private record(status: AssertionStatus, message: string | null = null, frame?: string): void {
    const { mode, matcher, label } = this.spec
    const assertion = {
      label: this.label,
      labelled: label !== undefined,
      matcher,
      status,
      soft: mode !== 'hard',
      tracked: mode === 'track',
      at: this.place ? describePlace(this.place) : null,
      message,
      frame,
      durationMs: this.startedAt && Math.round(performance.now() - this.startedAt),
    }
    this.attempt?.note({ note: 'assertion', assertion })
  }

  private fail(error: unknown): void {
    if (error instanceof AttemptOver) throw error
    const { mode, label } = this.spec
    const isFinding = error instanceof AssertionError || error instanceof Unanswerable
    const kind = isFinding ? error.kind : isInfraError(error) ? 'infra' : 'assertion'
    const text = errorText(error)
    const failure = failureAt(kind, label === undefined ? text : `${label}: ${text}`, this.place)
    this.record(statusOf(error), text, failure.frame)

    if (this.attempt && mode === 'track' && !isInfraError(error)) return
    if (this.attempt && mode === 'soft' && isFinding) {
      this.attempt.report(failure)
      return
    }
    if (isFinding) error.message = failure.message
    if (error instanceof Error) described.set(error, failure)
    throw error
  }

  private later(outcome: Promise<unknown>): Promise<void> {
    this.startedAt = performance.now()
    const done = outcome.then(
      () => this.record('pass'),
      (error) => this.fail(error),
    )
    if (!this.attempt) return done
    const { pending } = this.attempt
    const entry: Pending = { done }
    let reason = ''
    done.catch((error) => {
      reason = `\n${errorText(error)}`
    })
    if (this.spec.mode !== 'track') {
      const { matcher } = this.spec
      entry.unawaited = () =>
        failureAt(
          'assertion',
          `${matcher} was not awaited. Put \`await\` before it.${reason}`,
          this.place,
        )
    }
    pending.add(entry)
    return watched(done, () => {
      entry.unawaited = undefined
    })
  }

  run(evaluate: () => unknown): Promise<void> | undefined {
    let outcome: unknown
    try {
      outcome = evaluate()
    } catch (error) {
      this.fail(error)
      return undefined
    }
    if (outcome instanceof Promise) return this.later(outcome)
    this.record('pass')
    return undefined
  }
}

/** `evaluate` throws, or returns a promise that rejects, if the assertion does not hold. */
export function assert(spec: AssertionSpec, evaluate: () => unknown): Promise<void> | undefined {
  return new Assertion(spec).run(evaluate)
}
