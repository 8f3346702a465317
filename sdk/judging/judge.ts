// `c.judge`.
import { checkText } from '../arguments.js'
import type { JSONValue } from '../json.js'
import { addon } from '../native.js'
import type { Attempt } from '../run/attempt.js'
import { origins } from '../run/subjects.js'
import type { Turn } from '../run/types.js'
import { isValue, type JudgeCall, judgeCall } from './call-options.js'
import { modelName } from './models.js'
import { describeProviderError, isTransient, mayBeTooLong } from './retry.js'
import { type Asked, fakeScore, modelScore, type Score } from './score.js'
import { type Focus, imagesOf, type StateWithin, stateOf } from './state.js'
import type { JudgeCallOptions, JudgeFailure, JudgeState, Verdict } from './types.js'

const SILENCE_MS = 30_000
/** In bytes. A refusal of a smaller state has some other cause than its length. */
const SMALLEST_REFUSED = 8000

function focusOf(turns: Turn[], { on, state }: JudgeCall): Focus {
  if (isValue(on)) {
    if (!state.output) throw new Error('c.judge: `on` gives a value, and `output: false` hides it')
    return { turns: [...turns], output: JSON.parse(JSON.stringify(on)) as JSONValue }
  }
  const index = on === undefined ? turns.length - 1 : turns.indexOf(on as Turn)
  if (index >= 0) return { turns: turns.slice(0, index + 1) }
  throw new Error(
    on === undefined
      ? 'c.judge has nothing to judge. Call c.send first, or pass a value as `on`.'
      : "c.judge: `on` isn't one of this attempt's turns. Pass the turn itself, not a copy.",
  )
}

async function readContents(attempt: Attempt, wanted: string[]) {
  if (wanted.length === 0) return undefined
  return attempt.call<JudgeState['contents']>({ call: 'readContents', wanted })
}

type Scored =
  (Score & { retries?: number }) | { error: string; permanent?: boolean; tooLong?: boolean }

async function scoreOf(attempt: Attempt, call: JudgeCall, asked: Asked): Promise<Scored> {
  const { model, maxConcurrent, providerOptions, gateway: pinned } = call
  if (typeof model === 'object' && 'kind' in model) return fakeScore(model, asked.state)
  const { signal } = attempt.controller
  const { routes } = attempt.options
  const startedAt = performance.now()
  const problems: string[] = []
  const onRetry = (problem: string) => problems.push(problem)
  try {
    const settings = { routes, pinned, maxConcurrent, providerOptions, signal, onRetry }
    return { ...(await modelScore(model, asked, settings)), retries: problems.length || undefined }
  } catch (error) {
    if (!signal.aborted) {
      const tries = problems.length > 0 ? ` (tried ${problems.length + 1} times)` : ''
      const [permanent, tooLong] = [!isTransient(error), mayBeTooLong(error)]
      return { error: describeProviderError(error) + tries, permanent, tooLong }
    }
    // An outage that outlasts the attempt is still an outage, and not the agent's timeout.
    const wasSilent = performance.now() - startedAt > SILENCE_MS
    const problem = problems.at(-1) ?? (wasSilent ? 'no answer came in time' : undefined)
    if (problem === undefined) throw signal.reason
    return { error: problem }
  }
}

/** No list of models has every context window, so the provider's refusal is the measure. */
async function scoreWhatFits(
  stateWithin: StateWithin,
  score: (state: JudgeState) => Promise<Scored>,
): Promise<[JudgeState, Scored]> {
  for (let room: number | undefined; ; ) {
    const state = stateWithin(room)
    const scored = await score(state)
    const size = Math.min(Buffer.byteLength(JSON.stringify(state)), room ?? Infinity)
    if (!('error' in scored && scored.tooLong) || size < SMALLEST_REFUSED) return [state, scored]
    room = Math.floor(size / 2)
  }
}

export async function judge(
  attempt: Attempt,
  question: string,
  options: JudgeCallOptions,
): Promise<Verdict | JudgeFailure> {
  checkText('c.judge: the question', question)
  const { evidence } = attempt
  const call = judgeCall(attempt.options.judge, options)
  const focus = focusOf(evidence.turns, call)
  const images = imagesOf(evidence, call.artifacts)
  const contents = await readContents(attempt, call.state.contents)
  const stateWithin = stateOf(evidence, call.state, { ...focus, contents })

  const startedAt = performance.now()
  const [state, scored] = await scoreWhatFits(stateWithin, (state) =>
    scoreOf(attempt, call, { question: addon.redact(question), state, images }),
  )
  const asked = { question, threshold: call.threshold, model: modelName(call.model) }
  if ('error' in scored) {
    const { error, permanent } = scored
    attempt.report({
      kind: 'infra',
      message: `the judge ${asked.model} failed: ${error}`,
      permanent,
    })
    const failure: JudgeFailure = { ...asked, verdict: 'error', score: null, error }
    origins.set(failure, question)
    return failure
  }

  const { retries, ...answer } = scored
  const { score, resolvedModel, reason } = answer
  const judgement = {
    ...asked,
    verdict: score >= call.threshold ? 'pass' : 'fail',
    score,
    resolvedModel,
  } as const
  const artifacts = [...evidence.captures.values()]
    .filter(({ capture }) => images.some(({ name }) => name === capture.name))
    .map(({ capture }) => ({ name: capture.name, ...capture.file, mediaType: 'image/png' }))
  const attached = artifacts.length > 0 ? { artifacts } : {}
  attempt.note({
    note: 'judgement',
    judgement: { ...judgement, reason, retries },
    input: { question, state, ...attached },
    durationMs: Math.round(performance.now() - startedAt),
  })
  const verdict: Verdict = { ...asked, verdict: judgement.verdict, ...answer, ...attached }
  origins.set(verdict, question)
  return verdict
}
