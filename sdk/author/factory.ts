import { descriptor, withId } from './descriptor.js'
import type { HarnessOptions } from './given.js'

export type AgentOptions = Omit<HarnessOptions, 'params'>

export type Factory<K, O> = (options: O) => O & { kind: K; readonly id: string }

export function factory<K extends string, O extends object>(kind: K): Factory<K, O> {
  return (options) => withId(descriptor({ kind }, options))
}
