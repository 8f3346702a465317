import { setTimeout as sleep } from 'node:timers/promises'
import { AttemptOver, isInfraError, MisuseError } from '../errors.js'
import { current } from '../run/current.js'
import { AssertionError } from './assertion.js'

export interface Polling {
  probe: (context: { signal: AbortSignal }) => unknown
  intervalMs: number
  timeoutMs: number
}

/** Tries `assertOn` with each value of the probe until it holds, or fails with its last error. */
export async function poll(
  { probe, intervalMs, timeoutMs }: Polling,
  assertOn: (value: unknown) => unknown,
): Promise<void> {
  const over = current.getStore()?.controller.signal
  const deadline = new AbortController()
  const timer = setTimeout(() => deadline.abort(), timeoutMs)
  const signal = over ? AbortSignal.any([over, deadline.signal]) : deadline.signal
  const stopped = new Promise<false>((resolve) =>
    signal.addEventListener('abort', () => resolve(false)),
  )
  const tryOnce = async () => {
    await assertOn(await probe({ signal }))
    return true
  }

  let last: unknown = new AssertionError(`expect.poll's first try took over ${timeoutMs} ms`)
  try {
    while (!signal.aborted) {
      try {
        if (await Promise.race([stopped, tryOnce()])) return
      } catch (error) {
        if (error instanceof AttemptOver || error instanceof MisuseError || isInfraError(error)) {
          throw error
        }
        last = error
      }
      await sleep(intervalMs, undefined, { signal }).catch(() => {})
    }
  } finally {
    clearTimeout(timer)
  }
  over?.throwIfAborted()
  throw last
}
