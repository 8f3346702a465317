// `services` functions: the gateway's request as a Request, and their Response back, both streamed.
import { check } from '../arguments.js'
import type { ServiceFunction } from '../author/environment.js'
import type { HostCall, ServiceResponse } from '../generated/calls.js'
import { heldAt } from '../load/data.js'
import { type Attempt, attempts } from './attempt.js'
import { within } from './body.js'
import { describeError } from './failure.js'

interface Exchange {
  attempt: Attempt
  hungUp: AbortController
  reader?: ReadableStreamDefaultReader<Uint8Array | string>
}

const exchanges = new Map<number, Exchange>()

function requestBody(attempt: Attempt, exchange: number): ReadableStream<Uint8Array> {
  return new ReadableStream(
    {
      async pull(controller) {
        const { bytes } = await attempt.exchange({ call: 'readRequest', exchange })
        if (bytes) controller.enqueue(bytes)
        else controller.close()
      },
    },
    { highWaterMark: 0 },
  )
}

/** Runs the author's code. The core hears of a throw with its place, and answers the client. */
async function asAuthor<T>(id: number, attempt: Attempt, work: () => T): Promise<Awaited<T>> {
  try {
    return await within(attempt, work)
  } catch (error) {
    exchanges.delete(id)
    const failure = describeError(error)
    if (failure.kind === 'infra') attempt.report(failure, 'service')
    const { message, at } = failure
    throw new Error(at ? `${message} (${at})` : message)
  }
}

export async function serve(call: HostCall & { call: 'service' }): Promise<ServiceResponse> {
  const { method, url, headers } = call
  const attempt = attempts.get(call.attempt)
  if (!attempt) throw new Error('the attempt is over')
  const exchange: Exchange = { attempt, hungUp: new AbortController() }
  exchanges.set(call.exchange, exchange)

  const response = await asAuthor(call.exchange, attempt, async () => {
    const hasBody = call.hasBody && method !== 'GET' && method !== 'HEAD'
    const body = hasBody ? requestBody(attempt, call.exchange) : null
    const { signal } = exchange.hungUp
    const request = new Request(url, { method, headers, body, signal, duplex: 'half' })
    const answer = await heldAt<ServiceFunction>(call.handle)(request, { attempt: attempt.info })
    check(answer?.headers?.[Symbol.iterator], 'what a service returns', 'a Response', answer)
    exchange.reader = answer.body?.getReader()
    return answer
  })
  if (exchange.hungUp.signal.aborted) exchange.reader?.cancel().catch(() => {})
  if (!exchange.reader) exchanges.delete(call.exchange)

  // `fetch` decodes a body and keeps the headers that described it encoded.
  const decoded = response.type !== 'default' && response.headers.has('content-encoding')
  const kept = [...response.headers].filter(
    ([name]) => !(decoded && (name === 'content-encoding' || name === 'content-length')),
  )
  return { status: response.status, headers: kept, hasBody: exchange.reader !== undefined }
}

export async function readResponse(id: number): Promise<Buffer | undefined> {
  const { attempt, reader } = exchanges.get(id) ?? {}
  if (!attempt || !reader) return undefined
  return asAuthor(id, attempt, async () => {
    const { done, value } = await reader.read()
    if (!done) return Buffer.from(value as string)
    exchanges.delete(id)
    return undefined
  })
}

export function cancel(id: number): void {
  const exchange = exchanges.get(id)
  if (!exchange) return
  exchanges.delete(id)
  within(exchange.attempt, () => {
    exchange.hungUp.abort()
    exchange.reader?.cancel().catch(() => {})
  })
}
