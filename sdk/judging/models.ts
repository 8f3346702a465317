// Asking a model, through the AI SDK's provider interface.
import type { LanguageModelV3, LanguageModelV3CallOptions } from '@ai-sdk/provider'
import { cut } from '../arguments.js'
import { isPlainObject } from '../json.js'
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

function readAnswer<T>(text: string, prompt: Prompt<T>): T {
  let parsed: unknown
  try {
    // A model with no structured output tends to put a code fence around it.
    parsed = JSON.parse(text.slice(text.indexOf('{'), text.lastIndexOf('}') + 1))
  } catch {}
  const value = isPlainObject(parsed) ? prompt.read(parsed) : undefined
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
