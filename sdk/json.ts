export type JSONValue =
  | null
  | string
  | number
  | boolean
  | readonly JSONValue[]
  | { readonly [key: string]: JSONValue | undefined }

type WellFormed = string & { toWellFormed(): string }

/** JSON for the core, which refuses lone surrogates. */
export function toJson(value: unknown): string {
  const json = JSON.stringify(value)
  // `JSON.stringify` escapes a surrogate only when it is alone.
  if (!json.includes('\\ud')) return json
  return JSON.stringify(value, (_, inner) =>
    typeof inner === 'string' ? (inner as WellFormed).toWellFormed() : inner,
  )
}

export function isPlainObject(value: unknown): value is Record<string, unknown> {
  if (typeof value !== 'object' || value === null) return false
  const prototype = Object.getPrototypeOf(value)
  return prototype === null || prototype === Object.prototype
}

export function deepFreeze<T>(value: T): T {
  if (typeof value === 'object' && value !== null) {
    for (const inner of Object.values(value)) deepFreeze(inner)
    Object.freeze(value)
  }
  return value
}

export function depthOf(value: unknown): number {
  if (typeof value !== 'object' || value === null) return 0
  return 1 + Math.max(0, ...Object.values(value).map(depthOf))
}

export function mapValues<T, U>(
  object: Record<string, T>,
  map: (value: T) => U,
): Record<string, U> {
  return Object.fromEntries(Object.entries(object).map(([key, value]) => [key, map(value)]))
}
