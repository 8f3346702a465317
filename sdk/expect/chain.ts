// What `expect(…)` returns: it gathers `.not`, `.resolves` and the like until a matcher is reached.
import { show, suggest } from '../arguments.js'
import { AttemptOver, isInfraError } from '../errors.js'
import { errorText } from '../run/failure.js'
import { AssertionError, assert, type Mode } from './assertion.js'
import * as egress from './egress-matchers.js'
import type { Finding, Matcher } from './matcher.js'
import { type Polling, poll } from './poll.js'
import * as results from './result-matchers.js'
import {
  assertStandard,
  LINKS,
  type Step,
  standardFailure,
  standardKind,
  standardNames,
} from './standard.js'
import * as tools from './tool-matchers.js'
import * as work from './work-matchers.js'

export interface Expectation {
  subject: unknown
  mode: Mode
  label?: string
  promise?: 'resolves' | 'rejects'
  polling?: Polling
}

const { callsNamed: _, ...toolMatchers } = tools
const OWN = new Map<string, Matcher>(
  Object.entries({ ...work, ...toolMatchers, ...egress, ...results }),
)

function isMatcherName(key: string): boolean {
  return /^to[A-Z]/.test(key)
}

function conclude(finding: Finding, negated: boolean): void {
  if (finding.holds !== negated) return
  const text = `expected ${finding.claim(negated ? 'not ' : '')}\n${finding.seen?.() ?? ''}`
  throw new AssertionError(text.trimEnd(), finding.kind)
}

function rethrowStandard(error: unknown): never {
  const message = standardFailure(error)
  throw message === undefined ? error : new AssertionError(message)
}

function settle({ subject, promise }: Expectation): Promise<unknown> {
  const given = promise === 'rejects' && typeof subject === 'function' ? subject() : subject
  if (typeof given?.then !== 'function') {
    throw new TypeError(`.${promise} needs a promise, got ${show(given)}`)
  }
  return Promise.resolve(given).then(
    (value) => {
      if (promise === 'resolves') return value
      throw new AssertionError(`expected the promise to reject, but it gave ${show(value)}`)
    },
    (error) => {
      if (error instanceof AttemptOver) throw error
      if (promise === 'rejects') return error
      if (isInfraError(error)) throw error
      throw new AssertionError(
        `expected the promise to resolve, but it rejected: ${errorText(error)}`,
      )
    },
  )
}

function run(expectation: Expectation, steps: Step[], { key, args = [] }: Step) {
  const { promise, polling } = expectation
  const negated = steps.some((step) => step.key === 'not')
  const own = OWN.get(key)
  const assertOn = (subject: unknown): unknown => {
    if (own) {
      // Its first parameter is the call. A surplus argument would be a check that is never made.
      const most = own.length - 1
      if (args.slice(most).some((arg) => arg !== undefined)) {
        const takes = ['no arguments', 'one argument'][most] ?? `${most} arguments`
        throw new TypeError(`${key} takes ${takes}, got ${args.map(show).join(', ')}`)
      }
      const finding = own({ subject, negated, name: key }, ...(args as never[]))
      if (finding instanceof Promise) return finding.then((found) => conclude(found, negated))
      return conclude(finding, negated)
    }
    try {
      return assertStandard(subject, steps, promise)?.catch(rethrowStandard)
    } catch (error) {
      return rethrowStandard(error)
    }
  }
  return assert({ ...expectation, matcher: key, negated, args }, () => {
    if (polling) return poll(polling, assertOn)
    return promise ? settle(expectation).then(assertOn) : assertOn(expectation.subject)
  })
}

function follow(expectation: Expectation, steps: Step[], key: string): unknown {
  if (key === 'resolves' || key === 'rejects') {
    if (expectation.polling)
      throw new TypeError(`expect.poll awaits its value, so it has no .${key}`)
    return chain({ ...expectation, promise: key }, steps)
  }
  const next = [...steps, { key }]
  const kind = LINKS.has(key) || OWN.has(key) ? 'method' : standardKind(key)
  if (kind === 'method') return chain(expectation, next)
  if (kind === 'property') return run(expectation, next, { key }) ?? chain(expectation, next)
  const names = [...OWN.keys(), ...standardNames().filter(isMatcherName)]
  throw new TypeError(`expect has no matcher '${key}'. ${suggest(key, names)}`)
}

export function chain(expectation: Expectation, steps: Step[] = []): unknown {
  return new Proxy(() => {}, {
    get: (_, key) =>
      typeof key === 'symbol' || key === 'then' ? undefined : follow(expectation, steps, key),
    apply(_, __, args) {
      const key = steps.at(-1)?.key
      if (key === undefined || LINKS.has(key)) throw new TypeError('expect(…) needs a matcher')
      const called = [...steps.slice(0, -1), { key, args }]
      const outcome = run(expectation, called, { key, args })
      // Chai's assertions go on, as in `.to.be.a('string').and.not.empty`.
      return outcome ?? (isMatcherName(key) ? undefined : chain(expectation, called))
    },
  })
}
