// Calls to a provider: so many at once, and tried again when it is busy or down.
import { setTimeout as sleep } from 'node:timers/promises'
import { cut } from '../arguments.js'
import { messageOf } from '../errors.js'

const TRIES = 6
const FIRST_WAIT_MS = 2000
const LONGEST_WAIT_MS = 30_000
const LONGEST_TRY_MS = 180_000
const TRANSIENT_STATUSES = [408, 409, 425, 429]

/** The model answered, but not in the form that was asked for. */
export class UnusableAnswer extends Error {}

export interface CallControl {
  signal?: AbortSignal
  /** Calls at once to this provider. */
  maxConcurrent?: number | null
  onRetry?(problem: string): void
}

interface ProviderError {
  statusCode?: number
  isRetryable?: boolean
  responseHeaders?: Record<string, string>
  cause?: ProviderError
}

const providers = new Map<string, { active: number; waiting: (() => void)[] }>()

async function inTurn<T>(provider: string, cap: number, work: () => Promise<T>): Promise<T> {
  const line = providers.get(provider) ?? { active: 0, waiting: [] }
  providers.set(provider, line)
  while (line.active >= cap) await new Promise<void>((resolve) => line.waiting.push(resolve))
  line.active++
  try {
    return await work()
  } finally {
    line.active--
    // All of them, since each may have a cap of its own.
    for (const wake of line.waiting.splice(0)) wake()
  }
}

/** Providers word it in many ways, and OpenAI answers 429 to a request that no minute can hold. */
export function mayBeTooLong(error: unknown): boolean {
  const { statusCode = 0 } = (error ?? {}) as ProviderError
  if (statusCode === 429) return /request too large/i.test(messageOf(error))
  return [400, 413, 422].includes(statusCode)
}

export function isTransient(error: unknown): boolean {
  if (mayBeTooLong(error)) return false
  const { statusCode, isRetryable, cause } = (error ?? {}) as ProviderError
  if (statusCode && statusCode >= 400)
    return statusCode >= 500 || TRANSIENT_STATUSES.includes(statusCode)
  const timedOut = error instanceof Error && error.name === 'TimeoutError'
  // `fetch` reports every network failure as a TypeError with a cause.
  const network = (error instanceof TypeError || statusCode !== undefined) && cause !== undefined
  return error instanceof UnusableAnswer || timedOut || network || isRetryable === true
}

export function describeProviderError(error: unknown): string {
  const { statusCode, cause } = (error ?? {}) as ProviderError
  const detail = error instanceof TypeError && cause ? `: ${messageOf(cause)}` : ''
  return cut(`${statusCode ? `HTTP ${statusCode}: ` : ''}${messageOf(error)}${detail}`, 600)
}

function waitAfter(error: unknown, failures: number): number {
  if (error instanceof UnusableAnswer) return 0
  const { responseHeaders, cause } = error as ProviderError
  const asked = Number((responseHeaders ?? cause?.responseHeaders)?.['retry-after']) * 1000
  return Math.min(asked >= 0 ? asked : FIRST_WAIT_MS * 2 ** (failures - 1), LONGEST_WAIT_MS)
}

export async function callProvider<T>(
  provider: string,
  { signal, maxConcurrent, onRetry }: CallControl,
  call: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  for (let tries = 1; ; tries++) {
    try {
      return await inTurn(provider, maxConcurrent ?? Infinity, async () => {
        signal?.throwIfAborted()
        // Not `AbortSignal.timeout`, which Node may collect before it fires once it is combined.
        const deadline = new AbortController()
        const silence = new DOMException('no answer came in three minutes', 'TimeoutError')
        const timer = setTimeout(() => deadline.abort(silence), LONGEST_TRY_MS)
        const either = signal ? AbortSignal.any([signal, deadline.signal]) : deadline.signal
        return call(either).finally(() => clearTimeout(timer))
      })
    } catch (error) {
      signal?.throwIfAborted()
      if (tries === TRIES || !isTransient(error)) throw error
      onRetry?.(describeProviderError(error))
      await sleep(waitAfter(error, tries), undefined, { signal }).catch(() => {})
    }
  }
}
