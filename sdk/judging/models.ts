// Asking a model, through the AI SDK's provider interface.
import type { LanguageModelV3, LanguageModelV3CallOptions } from '@ai-sdk/provider'
import { cut } from '../arguments.js'
import { type CallControl, callProvider, UnusableAnswer } from './retry.js'
import { type Routing, routedModel } from './routes.js'
import type { DecisionModel, JudgeModel, LanguageModel, Model } from './types.js'

export interface Image {
  name: string
  png: Buffer
}

/** Asks for a JSON object with exactly these fields. */
export interface Prompt<T> {
  system: string
  parts: (string | Image)[]
  fields: Record<string, object>
  /** Undefined if the object will not do. */
  read(answer: Record<string, unknown>): T | undefined
  maxOutputTokens?: number
}

export interface ModelSettings extends CallControl, Routing {
  providerOptions?: Record<string, Record<string, unknown>> | null
}

export interface Answered<T> {
  value: T
  resolvedModel?: string
  tokens: number
}

/** Models count tokens in their own ways. This errs on the high side. */
export const CHARACTERS_PER_TOKEN = 3
/** From the end of an answer, in the search for its JSON. */
const BRACES_TRIED = 100

export function modelName(model: Model | JudgeModel): string {
  if (typeof model === 'string') return model
  return 'kind' in model ? 'fake' : `${providerOf(model)}/${model.modelId}`
}

export function providerOf(model: string | LanguageModel | DecisionModel): string {
  return String(typeof model === 'string' ? model : model.provider).replace(/[./].*/s, '')
}

export async function resolveModel(
  model: string | LanguageModel | DecisionModel,
  routing: Routing,
) {
  return typeof model === 'string' ? routedModel(model, routing) : model
}

function callOptions(model: LanguageModel, prompt: Prompt<unknown>) {
  const content = prompt.parts.flatMap((part): object[] => {
    if (typeof part === 'string') return [{ type: 'text', text: part }]
    const base64 = part.png.toString('base64')
    const data = model.specificationVersion >= 'v4' ? { type: 'data', data: base64 } : base64
    return [
      { type: 'text', text: `Screenshot "${part.name}":` },
      { type: 'file', mediaType: 'image/png', data },
    ]
  })
  const required = Object.keys(prompt.fields)
  const schema = {
    type: 'object',
    properties: prompt.fields,
    required,
    additionalProperties: false,
  }
  const system = `${prompt.system}\nReply with one JSON object that fits this schema, and nothing else: ${JSON.stringify(schema)}`
  return {
    prompt: [
      { role: 'system', content: system },
      { role: 'user', content },
    ],
    responseFormat: { type: 'json', name: 'answer', schema },
    maxOutputTokens: prompt.maxOutputTokens,
  } as LanguageModelV3CallOptions
}

function placesFromEnd(text: string, character: string): number[] {
  const places = Array.from(text.matchAll(new RegExp(`[${character}]`, 'g')), ({ index }) => index)
  return places.reverse().slice(0, BRACES_TRIED)
}

/**
 * Structured output is one object. A model that lacks it writes prose or a code fence as well, and
 * may quote the agent there, so its answer is the last object that has one of the fields.
 */
function lastObject(text: string, fields: string[]): Record<string, unknown> | undefined {
  const starts = [...placesFromEnd(text, '{'), text.indexOf('{')]
  for (const end of placesFromEnd(text, '}')) {
    for (const start of starts.filter((start) => start >= 0 && start < end)) {
      try {
        const parsed: Record<string, unknown> = JSON.parse(text.slice(start, end + 1))
        if (fields.some((field) => field in parsed)) return parsed
      } catch {}
    }
  }
  return undefined
}

function readAnswer<T>(text: string, prompt: Prompt<T>): T {
  const answer = lastObject(text, Object.keys(prompt.fields))
  const value = answer && prompt.read(answer)
  if (value === undefined)
    throw new UnusableAnswer(`the model's answer was unusable: ${cut(text, 200)}`)
  return value
}

export async function generate<T>(
  given: string | LanguageModel,
  prompt: Prompt<T>,
  settings: ModelSettings,
): Promise<Answered<T>> {
  const model = await resolveModel(given, settings)
  if (!('doGenerate' in model)) throw new Error(`${modelName(given)} isn't a language model`)
  const options = callOptions(model, prompt)
  const providerOptions = (settings.providerOptions ?? undefined) as typeof options.providerOptions
  return callProvider(providerOf(given), settings, async (abortSignal) => {
    const call = { ...options, providerOptions, abortSignal }
    const { content, usage, response } = await (model as LanguageModelV3).doGenerate(call)
    const text = content.map((part) => (part.type === 'text' ? part.text : '')).join('')
    const counts = [usage?.inputTokens, usage?.outputTokens].map((count) =>
      Number(count?.total ?? count),
    )
    const tokens = counts.reduce((sum, count) => sum + (count || 0), 0)
    return { value: readAnswer(text, prompt), resolvedModel: response?.modelId, tokens }
  })
}
