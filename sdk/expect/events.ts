// Views of a transcript.
import { check } from '../arguments.js'
import { HarnessCapabilityError } from '../errors.js'
import type { TranscriptEvent, Unreported } from '../generated/transcript.js'
import { isPlainObject } from '../json.js'
import { fromRunningCopy } from '../lazy.js'
import { addon } from '../native.js'
import { contexts } from '../run/subjects.js'
import type { AttemptContext, Turn } from '../run/types.js'

export type CallEvent = Extract<TranscriptEvent, { toolCallId: string }>

/** One program that the agent ran. */
export interface ShellCommand {
  /** Without its directory or `@version`. */
  program: string
  args: string[]
  /** The whole line that it was part of. */
  line: string
  /** Whether that line succeeded. Null if no result came. */
  ok: boolean | null
  /** Counted from 0. */
  turn: number
}

export const SHELL_TOOLS = ['bash', 'shell']

export function callsIn(turns: readonly Turn[]): CallEvent[] {
  return turns.flatMap((turn) => turn.transcript.filter((event) => 'toolCallId' in event))
}

export function eventsOf<T extends TranscriptEvent['type']>(turns: readonly Turn[], type: T) {
  const events = turns.flatMap((turn) => turn.transcript.filter((event) => event.type === type))
  return events as Extract<TranscriptEvent, { type: T }>[]
}

/** One event for each call: a patch to several files is several events. */
export function distinct(calls: CallEvent[]): CallEvent[] {
  return [...new Map(calls.map((call) => [`${call.turn} ${call.toolCallId}`, call])).values()]
}

/** The normalised name of a call, then its others. */
export function namesOf(call: CallEvent): string[] {
  if (call.type !== 'tool') return [call.type, call.native]
  return [call.tool, call.native, ...(SHELL_TOOLS.includes(call.tool) ? SHELL_TOOLS : [])]
}

export function inputText({ input }: { input: unknown }): string {
  return typeof input === 'string' ? input : (JSON.stringify(input) ?? '')
}

export function describeCall(call: CallEvent): string {
  const [name] = namesOf(call)
  const native = call.native && call.native !== name ? ` (${call.native})` : ''
  return `${name}${native} ${inputText(call)}`
}

export function requireReported(turns: readonly Turn[], type: Unreported, harness: string): void {
  if (turns.some((turn) => turn.unreported.includes(type))) {
    throw new HarnessCapabilityError(
      `${harness} didn't report all of its ${type} calls, so it isn't known which it made`,
    )
  }
}

export function shellLines(turns: readonly Turn[]): Pick<ShellCommand, 'line' | 'ok' | 'turn'>[] {
  return eventsOf(turns, 'tool').flatMap(({ tool, input, ok, turn }) => {
    const line = SHELL_TOOLS.includes(tool) && isPlainObject(input) ? input.command : undefined
    return typeof line === 'string' ? [{ line, ok, turn }] : []
  })
}

/**
 * The programs that the agent ran. Lines are split at shell operators, and assignments and
 * wrappers such as `env`, `timeout`, `sudo` and `npx` are skipped.
 *
 * @example
 * expect(shellCommands(c).filter((command) => command.program === 'git')).toHaveLength(1)
 */
export const shellCommands: (subject: Turn | AttemptContext | readonly Turn[]) => ShellCommand[] =
  fromRunningCopy('shellCommands', (subject) => {
    const turns = contexts.get(subject)?.turns ?? ([subject].flat() as Turn[])
    const ok = turns.every((turn) => Array.isArray(turn?.transcript))
    check(ok, 'the argument of shellCommands', 'a turn, a list of turns or `c`', subject)
    return shellLines(turns).flatMap((call) =>
      addon
        .programsIn(call.line)
        .flatMap(({ isWrapper, ...run }) => (isWrapper ? [] : { ...run, ...call })),
    )
  })
