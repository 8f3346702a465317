// Matchers on tool calls. A misspelt name must never make one pass.
import { isDeepStrictEqual } from 'node:util'
import { check, checkCount, checkKeys, checkText, show, suggest } from '../arguments.js'
import { isPlainObject } from '../json.js'
import type { Attempt } from '../run/attempt.js'
import { turnFacts } from '../run/subjects.js'
import type { Turn } from '../run/types.js'
import {
  type CallEvent,
  callsIn,
  describeCall,
  distinct,
  inputText,
  namesOf,
  requireReported,
  SHELL_TOOLS,
} from './events.js'
import {
  anyOf,
  type Call,
  type Finding,
  isText,
  listed,
  matches,
  turnsOf,
  Unanswerable,
} from './matcher.js'
import type { CallCount, Text, ToolInput } from './types.js'

const NORMALISED = [...SHELL_TOOLS, 'file-edit', 'web-search', 'web-fetch']
const SKILL_TOOLS = ['skill', 'Skill', 'load_skill']
/** Input fields that name what a call touches, as opposed to text that it writes. */
const TARGET_FIELD = /path|pattern|glob|command|url|^(file|filename|dir|directory)$/i

function checkToolName(attempt: Attempt, name: string): void {
  if (NORMALISED.includes(name) || attempt.request.toolNames.includes(name)) return
  const { turns } = attempt.evidence
  const offered = turns.flatMap((turn) => turnFacts.get(turn)?.offeredTools ?? [])
  const called = callsIn(turns).flatMap(namesOf)
  const valid = [...attempt.request.toolNames, ...offered, ...called, ...NORMALISED]
  // Any tool of a declared server will do, unless the agent said which ones that server has.
  const declared = attempt.request.mcpServers
    .map((server) => `mcp__${server}__`)
    .some((prefix) => name.startsWith(prefix) && !offered.some((tool) => tool.startsWith(prefix)))
  if (declared || valid.includes(name)) return
  const { harness } = attempt.info.cell
  throw new Unanswerable(`${harness} has no tool named '${name}'. ${suggest(name, valid)}`)
}

function hasNoTranscript({ status, transcript }: Turn): boolean {
  const framing = ['prompt', 'retry', 'error', 'turn-end']
  return status === 'error' && transcript.every((event) => framing.includes(event.type))
}

function transcribedCalls(call: Call): CallEvent[] {
  const { turns } = turnsOf(call)
  if (turns.length === 0) throw new Unanswerable('there is no transcript yet. Call c.send first.')
  if (turns.every(hasNoTranscript)) {
    throw new Unanswerable('there is no transcript: the agent failed before it reported anything')
  }
  return callsIn(turns)
}

/** The calls of a tool, by its normalised name or the agent's own. */
export function callsNamed(call: Call, name: Text): CallEvent[] {
  const { attempt, turns } = turnsOf(call)
  check(isText(name) && name !== '', `the tool of ${call.name}`, 'a name or a RegExp', name)
  const calls = transcribedCalls(call)
  const isNamed = (other: string) =>
    typeof name === 'string' ? other === name : matches(other, name)
  if (typeof name === 'string') checkToolName(attempt, name)
  const named = [...attempt.request.toolNames, ...NORMALISED].filter(isNamed)
  for (const kind of ['search', 'fetch'] as const) {
    if (named.some((tool) => new RegExp(`web.?${kind}`, 'i').test(tool))) {
      requireReported(turns, `web-${kind}`, attempt.info.cell.harness)
    }
  }
  return calls.filter((event) => namesOf(event).some(isNamed))
}

function fieldMatches(actual: unknown, wanted: unknown): boolean {
  const { asymmetricMatch } = Object(wanted)
  if (typeof asymmetricMatch === 'function') return asymmetricMatch.call(wanted, actual)
  if (actual === undefined) return wanted === undefined
  if (!isText(wanted)) return isDeepStrictEqual(actual, JSON.parse(JSON.stringify(wanted ?? null)))
  if (typeof actual === 'string') return matches(actual, wanted)
  return wanted instanceof RegExp && matches(JSON.stringify(actual), wanted)
}

function inputMatches(event: CallEvent, wanted?: ToolInput): boolean {
  if (wanted === undefined || isText(wanted)) return matches(inputText(event), wanted)
  const fields = isPlainObject(event.input) ? event.input : {}
  return Object.entries(wanted).every(([key, value]) => fieldMatches(fields[key], value))
}

function anyCall(call: Call, found: CallEvent[], what: string): Finding {
  return anyOf(found, callsIn(turnsOf(call).turns), 'calls', what, describeCall)
}

function calledWith(call: Call, calls: CallEvent[], name: Text, input?: ToolInput): Finding {
  const ok = input === undefined || isText(input) || isPlainObject(input)
  check(ok, `the input of ${call.name}`, 'a string, a RegExp or an object', input)
  const found = calls.filter((event) => inputMatches(event, input))
  const withInput = input === undefined ? '' : ` with ${show(input)}`
  return anyCall(call, found, `called ${show(name)}${withInput}`)
}

export function toHaveCalledTool(call: Call, name: Text, input?: ToolInput): Finding {
  return calledWith(call, callsNamed(call, name), name, input)
}

export function toHaveCalledMcp(
  call: Call,
  server: string,
  tool: Text,
  input?: ToolInput,
): Finding {
  const { turns } = turnsOf(call)
  checkText('the server of toHaveCalledMcp', server)
  check(isText(tool), 'the tool of toHaveCalledMcp', 'a name or a RegExp', tool)
  const prefix = `mcp__${server}__`
  const calls = callsIn(turns).filter((event) => {
    if (event.type !== 'tool' || !event.tool.startsWith(prefix)) return false
    const name = event.tool.slice(prefix.length)
    return typeof tool === 'string' ? name === tool : matches(name, tool)
  })
  // A server that only some arms have is simply not called in the others.
  const declared = turnsOf(call).attempt.request.mcpServers.includes(server)
  if (call.negated && declared && typeof tool === 'string') callsNamed(call, prefix + tool)
  return calledWith(call, calls, prefix + String(tool), input)
}

function loadsSkill(event: CallEvent, name: string): boolean {
  const input = isPlainObject(event.input) ? event.input : {}
  if (namesOf(event).some((tool) => SKILL_TOOLS.includes(tool))) {
    // A plugin's skill is `<plugin>:<name>`.
    const isIt = (id: unknown) => id === name || String(id).endsWith(`:${name}`)
    if ([input.id, input.name, input.skill].some(isIt)) return true
  }
  const targetsIt = (fields: Record<string, unknown>) =>
    Object.keys(fields).some(
      (key) => TARGET_FIELD.test(key) && String(fields[key]).includes(`skills/${name}/`),
    )
  return targetsIt(input) || targetsIt(event)
}

export function toHaveCalledSkill(call: Call, name: string): Finding {
  const { turns } = turnsOf(call)
  checkText('the argument of toHaveCalledSkill', name)
  const found = callsIn(turns).filter((event) => loadsSkill(event, name))
  return anyCall(call, found, `loaded the skill '${name}'`)
}

function boundsOf(count: CallCount): { min: number; max: number; words: string } {
  const given = typeof count === 'number' ? { exactly: count } : count
  const what = 'the count of toHaveCalledToolTimes'
  checkKeys('toHaveCalledToolTimes', given, ['exactly', 'min', 'max'])
  const { exactly, min, max } = given as Partial<Record<'exactly' | 'min' | 'max', number>>
  for (const bound of [exactly, min, max]) if (bound !== undefined) checkCount(what, bound)
  const isRange = min !== undefined || max !== undefined
  check(isRange !== (exactly !== undefined), what, 'a number, or else `min`, `max` or both', count)
  if (exactly !== undefined) return { min: exactly, max: exactly, words: `exactly ${exactly}` }
  check((min ?? 0) <= (max ?? Infinity), what, 'a range whose `min` is at most its `max`', count)
  const words = [
    min === undefined ? [] : `at least ${min}`,
    max === undefined ? [] : `at most ${max}`,
  ]
  return { min: min ?? 0, max: max ?? Infinity, words: words.flat().join(' and ') }
}

export function toHaveCalledToolTimes(call: Call, name: Text, count: CallCount): Finding {
  const { min, max, words } = boundsOf(count)
  const calls = distinct(callsNamed(call, name))
  return {
    holds: calls.length >= min && calls.length <= max,
    claim: (not) => `the calls of ${show(name)} ${not}to number ${words}, got ${calls.length}`,
    seen: () => listed('calls', calls, describeCall),
  }
}

export function toHaveBeenDenied(call: Call, name?: Text): Finding {
  const calls = name === undefined ? transcribedCalls(call) : callsNamed(call, name)
  const denied = distinct(calls.filter((event) => event.denied))
  const what = name === undefined ? 'a call' : `a call of ${show(name)}`
  return anyCall(call, denied, `been refused ${what} by its permissions`)
}
