// Vitest's matchers. They take 20 ms to load, so they wait until one is used.
import { inspect, stripVTControlCharacters } from 'node:util'
import { cut } from '../arguments.js'
import { MisuseError } from '../errors.js'
import { lazy, load } from '../lazy.js'
import { isThenable } from './matcher.js'
import { checkOperands } from './operands.js'
import type { CustomMatcher } from './types.js'

/** A property that was read on the way to an assertion, and its arguments if it was called. */
export interface Step {
  key: string
  args?: unknown[]
}

/** Chai's words that assert nothing themselves. */
export const LINKS = new Set(
  `not to be been is and has have with that which at of same but does still also deep nested own
  ordered any all itself`.split(/\s+/),
)

/** Members of Chai's assertions that are not matchers. */
const INTERNAL = /^(_|constructor$|withTest$|withContext$)/

const DIFFED_LENGTH = 4000
const AS_LINES = { depth: 12, compact: false, sorted: true, maxArrayLength: 10_000 }

type Members = Record<string, (...args: unknown[]) => unknown>

type Library = typeof import('@vitest/expect')

interface Vitest {
  chai: Library['chai']
  statics: Members
  extend(matchers: object): void
  addEqualityTesters: Library['addCustomEqualityTesters']
}

export const vitest = lazy((): Vitest => {
  const library: Library = load('@vitest/expect')
  const { chai } = library
  chai.use(library.JestExtend)
  chai.use(library.JestChaiExpect)
  chai.use(library.ChaiStyleAssertions)
  chai.use(library.JestAsymmetricMatchers)
  const statics = chai.expect as unknown as Members
  const extend = (matchers: object) => statics.extend?.(statics, matchers)
  extend(library.customMatchers)
  return { chai, statics, extend, addEqualityTesters: library.addCustomEqualityTesters }
})

/** The matchers of `expect.extend`, which may take any subject. */
const added = new Set<string>()

function refusingNoAnswer(name: string, matcher: CustomMatcher): CustomMatcher {
  const checked = <T>(result: T): T => {
    if ('pass' in Object(result) && !isThenable(Object(result).pass)) return result
    throw new MisuseError(`${name} must return { pass, message }, with \`pass\` already awaited`)
  }
  return function (...args) {
    const result = matcher.apply(this, args)
    return isThenable(result) ? Promise.resolve(result).then(checked) : checked(result)
  }
}

export function addMatchers(matchers: Record<string, CustomMatcher>): void {
  for (const [name, matcher] of Object.entries(matchers)) {
    added.add(name)
    vitest().extend({ [name]: refusingNoAnswer(name, matcher) })
  }
}

export function standardNames(): string[] {
  return Object.getOwnPropertyNames(vitest().chai.Assertion.prototype)
}

/** Whether a name is called, as `toBe` is, or asserts on being read, as Chai's `true` does. */
export function standardKind(key: string): 'method' | 'property' | undefined {
  const { prototype } = vitest().chai.Assertion
  const found = Object.getOwnPropertyDescriptor(prototype, key)
  if (!found || INTERNAL.test(key)) return undefined
  const chainable = (prototype as unknown as { __methods: object }).__methods
  return found.get && !(key in chainable) ? 'property' : 'method'
}

/** Throws if the assertion fails. A matcher from `expect.extend` may return a promise. */
export function assertStandard(
  value: unknown,
  steps: Step[],
  promise?: string,
): Promise<unknown> | undefined {
  const { chai } = vitest()
  let reached: unknown = chai.expect(value)
  if (promise) chai.util.flag(reached as object, 'promise', promise)
  const isAdded = added.has(steps.at(-1)?.key ?? '')
  for (const { key, args } of isAdded ? steps : checkOperands(value, steps, Boolean(promise))) {
    const members = reached as Members
    reached = args ? members[key]?.(...args) : members[key]
  }
  return reached instanceof Promise ? reached : undefined
}

/** Diffing takes quadratic time, so large values are cut to the part around their first difference. */
function diffable(values: [unknown, unknown]): unknown[] {
  const [actual = '', expected = ''] = values.map((value) =>
    typeof value === 'string' ? value : inspect(value, AS_LINES),
  )
  if (actual.length + expected.length <= 2 * DIFFED_LENGTH) return values
  let at = 0
  while (at < actual.length && actual[at] === expected[at]) at++
  const before = Math.max(0, at - DIFFED_LENGTH / 20)
  const start = before > 0 ? Math.max(before, actual.lastIndexOf('\n', at - 1)) : 0
  return [actual, expected].map(
    (text) => (start > 0 ? '…' : '') + cut(text.slice(start), DIFFED_LENGTH),
  )
}

/** The message of a failed standard matcher, with a diff. Undefined for any other error. */
export function standardFailure(error: unknown): string | undefined {
  if (!(error instanceof Error)) return undefined
  if (error.name !== 'AssertionError' && !('__vitest_error_context__' in error)) return undefined
  const { actual, expected, showDiff } = error as Error & Record<string, unknown>
  const { printDiffOrStringify } = load('@vitest/utils/diff') as typeof import('@vitest/utils/diff')
  const comparable = showDiff ?? (actual !== undefined && expected !== undefined)
  const options = { expand: false, contextLines: 3 }
  const [received, wanted] = comparable ? diffable([actual, expected]) : []
  const diff = comparable ? printDiffOrStringify(received, wanted, options) : undefined
  const useful = diff && !diff.includes('no visual difference')
  return stripVTControlCharacters(useful ? `${error.message}\n\n${diff}` : error.message)
}
