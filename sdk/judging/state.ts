// What a judge or a question is shown.
import { cut, suggest } from '../arguments.js'
import { inputText } from '../expect/events.js'
import type { StateRequest } from '../generated/calls.js'
import type { Selection } from '../generated/options.js'
import type { PlannedState } from '../generated/planned.js'
import type { TranscriptEvent } from '../generated/transcript.js'
import { isPlainObject, type JSONValue, toJson } from '../json.js'
import { addon } from '../native.js'
import type { Evidence } from '../run/attempt.js'
import { turnFacts } from '../run/subjects.js'
import type { Turn } from '../run/types.js'
import type { Image } from './models.js'
import type { JudgeState } from './types.js'

const SHORT_OUTPUT = 300

export interface Focus {
  /** The turns up to the one that is asked about. */
  turns: readonly Turn[]
  /** Shown in place of that turn's final message. */
  output?: JSONValue
  contents?: JudgeState['contents']
}

function transcriptEntry(event: TranscriptEvent, detail: PlannedState['transcript']): JSONValue[] {
  const full = detail === 'full'
  if (!('toolCallId' in event)) {
    const { type } = event
    if (type === 'text' && detail !== 'tools') return [{ type, text: event.text }]
    if (type === 'reasoning' && full) return [{ type, text: event.text }]
    return type === 'error' && detail !== 'tools' ? [{ type, message: event.message }] : []
  }
  const { type, ok } = event
  if (type === 'file-edit') return [{ type, path: event.path, kind: event.kind, ok }]
  if (type === 'web-search') return [{ type, query: event.query, ok }]
  if (type === 'web-fetch') return [{ type, url: event.url, ok }]
  const call = { type, tool: event.tool, input: event.input as JSONValue, ok }
  if (detail === 'tools') return [call]
  const output = full ? event.output : cut(inputText({ input: event.output }), SHORT_OUTPUT)
  return [{ ...call, output: output as JSONValue }]
}

function turnState(keys: PlannedState, turn: Turn | undefined, output: JSONValue | undefined) {
  const events = keys.transcript ? turn?.transcript : undefined
  return {
    task: keys.task ? turn?.prompt : undefined,
    output: keys.output ? (output === undefined ? turn?.text : output) : undefined,
    transcript: events?.flatMap((event) => transcriptEntry(event, keys.transcript)),
  }
}

/** Throws for a name that is not there, so that a misspelling cannot hide evidence. */
function selected<T>(what: string, selection: Selection, entries: [string, T][]) {
  if (typeof selection === 'boolean') return selection ? entries : undefined
  const names = entries.map(([name]) => name)
  const missing = selection.find((name) => !names.includes(name))
  if (missing !== undefined) {
    throw new Error(
      `\`${what}\` names '${missing}', which this attempt lacks. ${suggest(missing, names)}`,
    )
  }
  return entries.filter(([name]) => selection.includes(name))
}

/** Drops what is off, and keeps the run's secrets from the provider. */
function cleaned(value: unknown): unknown {
  if (typeof value === 'string') return addon.redact(value)
  if (Array.isArray(value)) return value.map(cleaned)
  if (!isPlainObject(value)) return value
  const present = Object.entries(value).filter(([, inner]) => inner !== undefined)
  return Object.fromEntries(present.map(([key, inner]) => [addon.redact(key), cleaned(inner)]))
}

/** Gives the state cut to `room` bytes of JSON, by default to what a judge is given. */
export type StateWithin = (room?: number) => JudgeState

export function stateOf(evidence: Evidence, keys: PlannedState, focus: Focus): StateWithin {
  const { turns, output, contents } = focus
  const last = turns.at(-1)
  const shownOf = (turn?: Turn) => turnState(keys, turn, turn === last ? output : undefined)
  const nested = keys.turns === 'all' && last && (keys.task || keys.output || keys.transcript)
  const checks = evidence.checks.map((one): [string, typeof one] => [one.command, one])
  const observations = selected('observations', keys.observations, [...evidence.observations])
  const state = cleaned({
    ...(nested ? { turns: turns.map(shownOf) } : shownOf(last)),
    // The core fills these two in.
    files: last && keys.files ? [] : undefined,
    diff: last && keys.diff ? '' : undefined,
    contents,
    checks: selected('checks', keys.checks, checks)?.map(([, check]) => check),
    observations: observations && Object.fromEntries(observations),
  })
  const globs = Array.isArray(keys.diff) ? keys.diff : []
  const diff = last && turnFacts.get(last)?.diff
  return (room) =>
    JSON.parse(addon.stateForModel(toJson({ state, globs, room } satisfies StateRequest), diff))
}

export function imagesOf(evidence: Evidence, selection: Selection): Image[] {
  const captures = selected('artifacts', selection, [...evidence.captures]) ?? []
  return captures.map(([name, { png }]) => ({ name, png }))
}
