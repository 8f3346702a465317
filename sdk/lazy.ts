import { createRequire } from 'node:module'

/** Loads a module at once, by its path from this folder. It is also faster than `import()`. */
export const load = createRequire(import.meta.url)

export function lazy<T>(make: () => T): () => T {
  let made: { value: T } | undefined
  return () => {
    made ??= { value: make() }
    return made.value
  }
}

/**
 * The first value given under this name in the process. A helper package can bring a second copy
 * of reeval, and its `evaluate` and `expect` must reach the copy that is running.
 */
export function fromRunningCopy<T>(name: string, value: T): T {
  const shared = globalThis as Record<symbol, unknown>
  const key = Symbol.for(`reeval.${name}`)
  shared[key] ??= value
  return shared[key] as T
}
