import { AsyncLocalStorage } from 'node:async_hooks'
import type { Attempt } from './attempt.js'

/** The attempt that the running code belongs to, through every promise and timer it starts. */
export const current = new AsyncLocalStorage<Attempt | undefined>()
