// Checks on what a body passes to the SDK. Options in files are checked by the planner.
import { inspect } from 'node:util'
import { MisuseError } from './errors.js'
import { isPlainObject, toJson } from './json.js'
import { addon } from './native.js'

/** A value in one short line, for a message. */
export function show(value: unknown): string {
  const options = { depth: 2, breakLength: Infinity, compact: true, maxStringLength: 200 }
  const { toAsymmetricMatcher, asymmetricMatch } = Object(value)
  if (typeof asymmetricMatch === 'function')
    return String(toAsymmetricMatcher?.call(value) ?? value)
  return cut(inspect(value, options), 400)
}

export function cut(text: string, length: number): string {
  return text.length > length ? `${text.slice(0, length - 1)}…` : text
}

function editDistance(a: string, b: string): number {
  let row = Array.from({ length: b.length + 1 }, (_, index) => index)
  for (let i = 0; i < a.length; i++) {
    const next = [i + 1]
    for (let j = 0; j < b.length; j++) {
      const replace = (row[j] ?? 0) + (a[i] === b[j] ? 0 : 1)
      next.push(Math.min(replace, (row[j + 1] ?? 0) + 1, (next[j] ?? 0) + 1))
    }
    row = next
  }
  return row[b.length] ?? 0
}

/** The valid name that `name` may be a misspelling of. */
export function nearest(name: string, valid: Iterable<string>): string | undefined {
  const [best] = [...valid]
    .map((other) => ({ other, distance: editDistance(name.toLowerCase(), other.toLowerCase()) }))
    .sort((a, b) => a.distance - b.distance)
  return best && best.distance <= Math.max(2, name.length / 3) ? best.other : undefined
}

/** A sentence that offers the nearest valid name, or else lists them. */
export function suggest(name: string, valid: Iterable<string>): string {
  const names = [...new Set(valid)]
  if (names.length === 0) return 'There are none.'
  const near = nearest(name, names)
  return near === undefined
    ? `Use one of: ${cut(names.join(', '), 400)}.`
    : `Did you mean '${near}'?`
}

export function check(ok: unknown, what: string, wanted: string, got: unknown): asserts ok {
  if (!ok) throw new TypeError(`${what} must be ${wanted}, got ${show(got)}`)
}

/** For what no agent can have supplied, so that its failure is an error of the eval. */
export function checkUse(ok: unknown, what: string, wanted: string, got: unknown): asserts ok {
  if (!ok) throw new MisuseError(`${what} must be ${wanted}, got ${show(got)}`)
}

export function checkText(what: string, value: unknown): asserts value is string {
  check(typeof value === 'string' && value.trim() !== '', what, 'a non-empty string', value)
}

/** Refuses anything but an object with some of these keys. */
export function checkKeys(what: string, options: unknown, keys: readonly string[]): void {
  checkUse(isPlainObject(options), `the options of ${what}`, 'an object', options)
  const unknown = Object.keys(options).find((key) => !keys.includes(key))
  if (unknown !== undefined) {
    throw new MisuseError(`${what} has no option '${unknown}'. ${suggest(unknown, keys)}`)
  }
}

/** Refuses options after a call's last parameter. The index and list that `map` adds are let by. */
export function checkNoOptions(what: string, [extra]: unknown[]): void {
  if (isPlainObject(extra)) throw new MisuseError(`${what} takes no options, got ${show(extra)}`)
}

export function checkCount(what: string, value: unknown): asserts value is number {
  check(Number.isInteger(value) && Number(value) >= 0, what, 'a whole number from 0', value)
}

export function checkPort(what: string, port: unknown): asserts port is number {
  const ok = Number.isInteger(port) && Number(port) >= 1 && Number(port) <= 65535
  check(ok, what, 'a port from 1 to 65535', port)
}

export function milliseconds(what: string, duration: unknown): number {
  const ms = addon.durationMs(toJson(duration ?? null))
  check(ms != null, what, "a duration above zero, such as 500 or '30s'", duration)
  return ms
}
