// An eval's `questions`, asked once its attempts have run. They never change an outcome.
import type { FinishedAttempt, HostCall } from '../generated/calls.js'
import type { Factor } from '../generated/options.js'
import type { PlannedQuestion } from '../generated/planned.js'
import type { Answer } from '../generated/record.js'
import { fromData } from '../load/data.js'
import { keptForQuestions } from '../run/attempt.js'
import { Analyst, type Exhibit } from './analyst.js'
import { modelName } from './models.js'
import { describeProviderError } from './retry.js'
import { imagesOf, stateOf } from './state.js'
import type { Model } from './types.js'

type Pair = [FinishedAttempt, FinishedAttempt]

function differOnlyIn(
  factor: Factor,
  [
    {
      info: { cell: a },
    },
    {
      info: { cell: b },
    },
  ]: Pair,
  hasVariants: boolean,
) {
  if (factor === 'harness') return a.environment === b.environment && a.harness !== b.harness
  // In a compare, each variant meets the control and not the other variants.
  return (
    a.harness === b.harness &&
    a.environment !== b.environment &&
    (!hasVariants || a.role !== b.role)
  )
}

/** Controls first, and the same order on every run. */
function byCell(
  { info: { cell: a } }: FinishedAttempt,
  { info: { cell: b } }: FinishedAttempt,
): number {
  return a.role.localeCompare(b.role) || a.key.localeCompare(b.key)
}

/** The nth passing attempt of one cell meets the nth of another, so each is used once for a pair of cells. */
function pairsOf(attempts: FinishedAttempt[], across: Factor[]): Pair[] {
  const cells = new Map<string, FinishedAttempt[]>()
  for (const attempt of attempts.toSorted((a, b) => byCell(a, b) || a.info.n - b.info.n)) {
    const { key } = attempt.info.cell
    const passing = cells.get(key) ?? []
    cells.set(key, passing)
    if (attempt.passed) passing.push(attempt)
  }
  const hasVariants = attempts.some(({ info }) => info.cell.role === 'variant')
  const lists = [...cells.values()]
  return lists
    .flatMap((left, index) => lists.slice(index + 1).map((right) => [left, right] as const))
    .flatMap(([left, right]) => left.slice(0, right.length).map((a, n) => [a, right[n]] as Pair))
    .filter((pair) => across.some((factor) => differOnlyIn(factor, pair, hasVariants)))
}

function keptOf({ attempt, info }: FinishedAttempt) {
  const kept = keptForQuestions.get(attempt)
  if (!kept) throw new Error(`${info.id} ended before its body ran`)
  return kept
}

function exhibit(attempt: FinishedAttempt, { state, artifacts }: PlannedQuestion): Exhibit {
  const { evidence } = keptOf(attempt)
  return {
    stateWithin: stateOf(evidence, state, { turns: evidence.turns }),
    images: imagesOf(evidence, artifacts),
  }
}

async function ask(
  question: PlannedQuestion,
  [first, second]: [FinishedAttempt] | Pair,
): Promise<Partial<Answer>> {
  const analyst = new Analyst(question, keptOf(first).options)
  const one = exhibit(first, question)
  if (!second) return analyst.answer(one)
  const other = exhibit(second, question)
  // Models favour a position, so a side wins only if it wins in both orders.
  const votes = await Promise.all([analyst.vote(one, other), analyst.vote(other, one)])
  const winner = { AB: first, BA: second }[votes.map((vote) => vote.winner).join('')]
  return { choice: winner?.info.id ?? 'tie', text: votes[0].reason }
}

export async function askQuestions(call: HostCall & { call: 'askQuestions' }): Promise<Answer[]> {
  const questions = fromData(call.questions) as PlannedQuestion[]
  const attempts = call.attempts.filter(({ attempt }) => keptForQuestions.has(attempt))
  const answers = questions.flatMap((question) => {
    const subjects: ([FinishedAttempt] | Pair)[] =
      question.across.length > 0 ? pairsOf(attempts, question.across) : attempts.map((one) => [one])
    return subjects.map(async (subject) => ({
      question: question.question,
      model: modelName(question.model as Model),
      attempts: subject.map(({ info }) => info.id),
      ...(await ask(question, subject).catch((error) => ({ error: describeProviderError(error) }))),
    }))
  })
  const settled = await Promise.all(answers)
  for (const { attempt } of attempts) keptForQuestions.delete(attempt)
  return settled
}
