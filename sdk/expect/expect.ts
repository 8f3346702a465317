import { check, checkCount, checkKeys, checkUse, milliseconds } from '../arguments.js'
import { fromRunningCopy, lazy, load } from '../lazy.js'
import { current } from '../run/current.js'
import { failureAt } from '../run/failure.js'
import { authorPlace } from '../stack.js'
import type { Mode } from './assertion.js'
import type { Expectation } from './chain.js'
import { addMatchers, vitest } from './standard.js'
import type { ExpectStatic, PollOptions } from './types.js'

// A dry run asserts nothing, so it does not pay for the matchers.
const matchers = lazy<typeof import('./chain.js')>(() => load('./expect/chain.js'))

function begin(expectation: Expectation): unknown {
  const { label } = expectation
  check(label === undefined || typeof label === 'string', "expect's label", 'a string', label)
  return matchers().start({ ...expectation, label: label || undefined })
}

function inMode(mode: Mode) {
  const poll = (probe: () => unknown, options: PollOptions = {}) => {
    checkUse(typeof probe === 'function', "expect.poll's first argument", 'a function', probe)
    checkKeys('expect.poll', options, ['interval', 'timeout', 'message'])
    const { interval = 50, timeout = 1000, message } = options
    const intervalMs = interval === 0 ? 0 : milliseconds("expect.poll's interval", interval)
    const polling = { probe, intervalMs, timeoutMs: milliseconds("expect.poll's timeout", timeout) }
    return begin({ subject: undefined, mode, label: message, polling })
  }
  return Object.assign((subject: unknown, label?: string) => begin({ subject, mode, label }), {
    poll,
  })
}

function expectCount(wanted: string, holds: (count: number) => boolean): void {
  const attempt = current.getStore()
  if (!attempt) throw new Error('expect.assertions and expect.hasAssertions belong in a body')
  const place = authorPlace()
  attempt.checkAssertionCount = () =>
    holds(attempt.assertionCount)
      ? undefined
      : failureAt('assertion', `expected ${wanted}, got ${attempt.assertionCount}`, place)
}

const own = Object.assign(inMode('hard'), {
  require: inMode('hard'),
  soft: inMode('soft'),
  track: inMode('track'),
  assertions(count: number) {
    checkCount('the argument of expect.assertions', count)
    expectCount(`${count} assertion${count === 1 ? '' : 's'}`, (made) => made === count)
  },
  hasAssertions: () => expectCount('at least one assertion', (made) => made > 0),
  unreachable(message?: string): never {
    throw new Error(`expected ${message ? `"${message}" ` : ''}not to be reached`)
  },
  extend: addMatchers,
  addEqualityTesters: (testers: []) => vitest().addEqualityTesters(testers),
})

/**
 * Vitest's `expect`, with matchers for agents. Every assertion is recorded, under its label if it
 * has one. A failure ends the body.
 *
 * @example
 * const turn = await c.send('Add a LICENSE.')
 * expect.soft(turn).not.toHaveChanged('src')
 * await expect(c.exec('npm test'), 'tests pass').toSucceed()
 */
export const expect: ExpectStatic = fromRunningCopy(
  'expect',
  // The rest are Vitest's asymmetric matchers, such as `expect.any`, and those of `expect.extend`.
  new Proxy(own, {
    get: (target, key) =>
      typeof key === 'symbol' || key in target ? Reflect.get(target, key) : vitest().statics[key],
  }) as unknown as ExpectStatic,
)
