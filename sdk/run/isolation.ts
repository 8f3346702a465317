// All evals share one process. This keeps what one of them does to the process its own affair.
import { addon } from '../native.js'
import { current } from './current.js'
import { describeError } from './failure.js'

const NEWLINE = 0x0a
const LONGEST_HELD_LINE = 1 << 20

export const errorsOutsideAttempts: string[] = []

/** Each attempt's unfinished line. A secret written in two pieces is redacted only when whole. */
const unfinished = new Map<number | null, Buffer>()

function print(chunk: Buffer): void {
  const token = current.getStore()?.token ?? null
  const held = unfinished.get(token)
  const bytes = held ? Buffer.concat([held, chunk]) : chunk
  const end = bytes.length > LONGEST_HELD_LINE ? bytes.length : bytes.lastIndexOf(NEWLINE) + 1
  if (end > 0) addon.print(token, bytes.toString('utf8', 0, end))
  if (end < bytes.length) unfinished.set(token, bytes.subarray(end))
  else unfinished.delete(token)
}

/** Prints the unfinished line of an attempt or, by default, of code outside them all. */
export function flushOutput(token: number | null = null): void {
  const held = unfinished.get(token)
  unfinished.delete(token)
  if (held) addon.print(token, `${held.toString()}\n`)
}

function write(chunk: string | Uint8Array, ...rest: unknown[]): boolean {
  const encoding = typeof rest[0] === 'string' ? (rest[0] as BufferEncoding) : 'utf8'
  print(typeof chunk === 'string' ? Buffer.from(chunk, encoding) : Buffer.from(chunk))
  const done = rest.find((arg) => typeof arg === 'function')
  if (done) process.nextTick(done)
  return true
}

function onStrayError(error: unknown, how: string): void {
  const attempt = current.getStore()
  if (attempt?.strayError(error, how)) return
  const { message, at } = describeError(error)
  const whose = attempt ? `after ${attempt.info.id} had ended` : 'outside any eval'
  errorsOutsideAttempts.push(`${how} ${whose}: ${message}${at ? ` (${at})` : ''}`)
}

function exit(code?: number | string | null): never {
  const error = new Error(`process.exit(${code ?? ''}) was called. Throw an error instead.`)
  // Told now, since the caller may swallow the error.
  current.getStore()?.strayError(error)
  throw error
}

export function isolateEvalCode(): void {
  process.stdout.write = write
  process.stderr.write = write
  process.exit = exit
  process.on('uncaughtException', (error) => onStrayError(error, 'uncaught exception'))
  process.on('unhandledRejection', (error) => onStrayError(error, 'unhandled rejection'))
}
