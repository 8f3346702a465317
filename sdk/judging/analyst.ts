// Puts one question to the analysis model, within the run's budget of tokens.
import { check, show } from '../arguments.js'
import type { PlannedQuestion, SdkOptions } from '../generated/planned.js'
import { isPlainObject } from '../json.js'
import { addon } from '../native.js'
import { CHARACTERS_PER_TOKEN, generate, type Image, type Prompt } from './models.js'
import { UNTRUSTED_STATE } from './score.js'
import type { StateWithin } from './state.js'
import type { FakeAnalysisModel, JudgeState, LanguageModel, Side } from './types.js'

export interface Exhibit {
  stateWithin: StateWithin
  images: Image[]
}

interface Shown {
  state: JudgeState
  images: Image[]
}

interface Vote {
  winner: Side
  reason?: string
}

interface Reply {
  choice?: string
  text?: string
}

const SIDES: unknown[] = ['A', 'B', 'tie']
const CALLS_AT_ONCE = 4
const TOKENS_PER_IMAGE = 1600

/** Tokens used, and set aside for calls under way. */
let committed = 0
const underWay = new Set<Promise<unknown>>()

function faked(fake: unknown, input: object): unknown {
  const value = typeof fake === 'function' ? fake(input) : fake
  if (isPlainObject(value) && 'error' in value) throw new Error(String(value.error))
  return value
}

export class Analyst {
  private readonly model: string | LanguageModel | FakeAnalysisModel

  constructor(
    private readonly asked: PlannedQuestion,
    private readonly options: SdkOptions,
  ) {
    this.model = asked.model as typeof this.model
  }

  /** The exhibits share the input limit equally, so neither side is cut more than the other. */
  private fitted({ stateWithin, images }: Exhibit, exhibits: number): Shown {
    const room = (this.options.analysis.maxInputTokens * CHARACTERS_PER_TOKEN) / exhibits
    return { state: stateWithin(Math.floor(room)), images }
  }

  private parts(exhibits: Record<string, Shown>): Prompt<unknown>['parts'] {
    const shown = Object.entries(exhibits).flatMap(([title, { state, images }]) => [
      `${title}:\n${JSON.stringify(state, null, 1)}`,
      ...images,
    ])
    return [...shown, `Question: ${addon.redact(this.asked.question)}`]
  }

  private async generate<T>(prompt: Prompt<T>): Promise<T> {
    const { analysis, routes } = this.options
    const { maxTokens, maxOutputTokens, instructions } = analysis
    const size = (part: string | Image) =>
      typeof part === 'string' ? part.length / CHARACTERS_PER_TOKEN : TOKENS_PER_IMAGE
    const input = prompt.parts.reduce((sum: number, part) => sum + size(part), 0)
    const most = input + maxOutputTokens
    while (underWay.size >= CALLS_AT_ONCE || (underWay.size > 0 && committed + most > maxTokens)) {
      await Promise.race(underWay)
    }
    if (committed + input > maxTokens) {
      throw new Error(`not asked: the run's questions would pass analysis.maxTokens (${maxTokens})`)
    }
    committed += most
    const system = [prompt.system, UNTRUSTED_STATE, instructions ?? []].flat().join('\n')
    const model = this.model as string | LanguageModel
    const answered = generate(model, { ...prompt, system, maxOutputTokens }, { routes })
    const settled: Promise<unknown> = answered
      .then(
        ({ tokens }) => tokens || most,
        () => 0,
      )
      .then((used) => {
        committed += used - most
        underWay.delete(settled)
      })
    underWay.add(settled)
    return (await answered).value
  }

  private get fake(): FakeAnalysisModel | undefined {
    return typeof this.model === 'object' && 'kind' in this.model ? this.model : undefined
  }

  private fakeInput(parts: Prompt<unknown>['parts']) {
    const prompt = parts.filter((part) => typeof part === 'string').join('\n\n')
    return { question: this.asked.question, prompt }
  }

  async vote(one: Exhibit, other: Exhibit): Promise<Vote> {
    const [a, b] = [this.fitted(one, 2), this.fitted(other, 2)]
    const parts = this.parts({ 'Attempt A': a, 'Attempt B': b })
    const read = ({ winner, reason }: Record<string, unknown>) =>
      SIDES.includes(winner) ? { winner: winner as Side, reason: reason?.toString() } : undefined
    if (!this.fake) {
      const system =
        'You compare two attempts by coding agents at one task. Reason briefly, then name the one that the question favours, or a tie. Their order means nothing.'
      const fields = { reason: { type: 'string' }, winner: { type: 'string', enum: SIDES } }
      return this.generate({ system, parts, fields, read })
    }
    const given = faked(this.fake.vote ?? 'tie', {
      ...this.fakeInput(parts),
      a: a.state,
      b: b.state,
    })
    const vote = read(isPlainObject(given) ? given : { winner: given })
    check(vote, "fakeAnalysis's vote", "'A', 'B' or 'tie'", given)
    return vote
  }

  async answer(whole: Exhibit): Promise<Reply> {
    const exhibit = this.fitted(whole, 1)
    const parts = this.parts({ Attempt: exhibit })
    const choices = this.asked.choices ?? undefined
    const read = ({ choice, text }: Record<string, unknown>): Reply | undefined => {
      if (!choices) return { text: String(text ?? '') }
      return choices.includes(choice as string)
        ? { choice: String(choice), text: text?.toString() }
        : undefined
    }
    if (!this.fake) {
      const system =
        "You answer a question about a coding agent's attempt at a task, in a few sentences."
      const fields = {
        text: { type: 'string' },
        ...(choices && { choice: { type: 'string', enum: choices } }),
      }
      return this.generate({ system, parts, fields, read })
    }
    const input = { ...this.fakeInput(parts), choices, attempt: exhibit.state }
    const given = faked(this.fake.answer ?? choices?.[0] ?? 'No answer was scripted.', input)
    const reply = read(isPlainObject(given) ? given : { [choices ? 'choice' : 'text']: given })
    check(reply, "fakeAnalysis's answer", `one of ${show(choices)}`, given)
    return reply
  }
}
