// Matchers on what `c.exec`, `c.judge` and `c.capture` return.
import { check } from '../arguments.js'
import type { ExecResult } from '../generated/calls.js'
import type { JudgeFailure, Verdict } from '../judging/types.js'
import { origins } from '../run/subjects.js'
import type { Capture } from '../run/types.js'
import {
  type Call,
  type Finding,
  lastLines,
  listed,
  Unanswerable,
  WrongSandbox,
  wrongSubject,
} from './matcher.js'

function succeeded(call: Call): Finding {
  const result = call.subject as ExecResult
  if (typeof result?.exitCode !== 'number') throw wrongSubject(call, 'the result of c.exec')
  const command = origins.has(result) ? `\`${origins.get(result)}\`` : 'the command'
  const ending = result.timedOut ? 'it timed out' : `it exited with ${result.exitCode}`
  const streams = (['stderr', 'stdout'] as const).filter((name) => result[name]?.trim())
  return {
    holds: result.exitCode === 0 && !result.timedOut,
    claim: (not) => `${command} ${not}to succeed, but ${ending}`,
    seen: () => streams.map((name) => lastLines(name, result[name])).join('\n'),
  }
}

export function toSucceed(call: Call): Finding | Promise<Finding> {
  if (!(call.subject instanceof Promise)) return succeeded(call)
  return call.subject.then((subject) => succeeded({ ...call, subject }))
}

export function toPass(call: Call): Finding {
  const verdict = call.subject as Verdict | JudgeFailure
  if (!['pass', 'fail', 'error'].includes(verdict?.verdict)) {
    throw wrongSubject(call, 'the verdict of c.judge')
  }
  if (verdict.verdict === 'error') {
    throw new Unanswerable(`the judge gave no verdict: ${verdict.error}`, 'infra')
  }
  const { question, score, threshold, reason } = verdict
  return {
    holds: verdict.verdict === 'pass',
    kind: 'judge',
    claim: (not) => `the judge ${not}to pass "${question}"`,
    seen: () =>
      `it scored ${score}, and the threshold is ${threshold}${reason ? `: ${reason}` : ''}`,
  }
}

function captureOf(call: Call): Capture {
  const capture = call.subject as Capture
  if (!capture?.file || !Array.isArray(capture.errors)) {
    throw wrongSubject(call, 'the result of c.capture')
  }
  if (capture.status === 0) {
    throw new WrongSandbox(`${call.name} needs a real page, and the fake sandbox opens none`)
  }
  return capture
}

export function toHaveStatus(call: Call, wanted: number | string): Finding {
  const { status, path } = captureOf(call)
  const ok = /^[1-5](\d\d|xx)$/.test(String(wanted))
  check(ok, 'the argument of toHaveStatus', "a status such as 200 or '2xx'", wanted)
  return {
    holds: String(status).startsWith(String(wanted).replace('xx', '')),
    claim: (not) => `${path} ${not}to have status ${wanted}, got ${status}`,
  }
}

export function toHaveNoPageErrors(call: Call): Finding {
  const { errors, path } = captureOf(call)
  return {
    holds: errors.length === 0,
    claim: (not) => `${path} to have ${not ? 'some' : 'no'} uncaught errors`,
    seen: () => listed('errors', errors),
  }
}
