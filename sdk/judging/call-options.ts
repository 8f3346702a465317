// The options of one `c.judge`, over those that the planner merged for the eval.
import { check, checkKeys } from '../arguments.js'
import type { Selection, StateOptions } from '../generated/options.js'
import type { PlannedJudge, PlannedState } from '../generated/planned.js'
import { isPlainObject } from '../json.js'
import type { JudgeCallOptions, JudgeModel } from './types.js'

type Rule = [wanted: string, holds: (value: unknown) => boolean]

const isList = (value: unknown) =>
  Array.isArray(value) && value.every((one) => typeof one === 'string')
const oneOf =
  (...values: unknown[]) =>
  (value: unknown) =>
    values.includes(value)
const FLAG: Rule = ['true or false', oneOf(true, false)]
const SELECTION: Rule = [
  'true, false or a list of strings',
  (value) => FLAG[1](value) || isList(value),
]

const STATE_RULES: Record<keyof StateOptions, Rule> = {
  task: FLAG,
  output: FLAG,
  files: FLAG,
  diff: SELECTION,
  contents: ['a list of paths or globs', isList],
  transcript: ["true, false, 'tools' or 'full'", oneOf(true, false, 'tools', 'full')],
  turns: ["'last' or 'all'", oneOf('last', 'all')],
  checks: SELECTION,
  observations: SELECTION,
}

const routerKind = (value: unknown) => (isPlainObject(value) ? value.kind : value)

const OWN_RULES: Record<Exclude<keyof JudgeCallOptions, keyof StateOptions>, Rule> = {
  model: ["'provider/model', fakeJudge() or a model of the AI SDK", isJudgeModel],
  threshold: ['from 0 to 1', (value) => typeof value === 'number' && value >= 0 && value <= 1],
  maxConcurrent: ['a whole number from 1', (value) => Number.isInteger(value) && Number(value) > 0],
  providerOptions: ['an object for each provider', isPlainObject],
  gateway: [
    'direct(), vercel() or openrouter()',
    (value) => oneOf('direct', 'vercel', 'openrouter')(routerKind(value)),
  ],
  state: ['an object', isPlainObject],
  on: [
    'a turn or a JSON value',
    (value) => typeof value !== 'function' && !(value instanceof Promise),
  ],
  artifacts: ['true or a list of captures', (value) => FLAG[1](value) || Array.isArray(value)],
}

const NOTHING: Omit<PlannedState, 'turns'> = {
  task: false,
  output: false,
  files: false,
  diff: false,
  contents: [],
  transcript: false,
  checks: false,
  observations: false,
}

function isJudgeModel(model: unknown): boolean {
  if (typeof model === 'string') return /^[^/\s]+\/\S+$/.test(model)
  if (typeof model !== 'object' || model === null) return false
  return (
    'doGenerate' in model || 'doDecide' in model || ('kind' in model && model.kind === 'fake-judge')
  )
}

/** The options that are set, once each has been checked. */
function checked<T extends object>(what: string, options: T, rules: Record<string, Rule>): T {
  checkKeys(what, options, Object.keys(rules))
  const given = Object.entries(options).filter(([, value]) => value !== undefined)
  for (const [key, value] of given) {
    const [wanted, holds] = rules[key] as Rule
    check(holds(value), `${what}: ${key}`, wanted, value)
  }
  return Object.fromEntries(given) as T
}

export interface JudgeCall extends Omit<PlannedJudge, 'model'> {
  model: JudgeModel
  on: JudgeCallOptions['on']
  artifacts: Selection
}

export function judgeCall(planned: PlannedJudge, given: JudgeCallOptions): JudgeCall {
  const options = checked('c.judge', given, { ...OWN_RULES, ...STATE_RULES })
  const flat = Object.fromEntries(Object.entries(options).filter(([key]) => key in STATE_RULES))
  const onlyFlat = Object.keys(flat).some((key) => key !== 'turns')
  const nested = checked('c.judge: state', options.state ?? {}, STATE_RULES)
  // A value given as `on` is asked for by name too.
  const lower = onlyFlat
    ? { ...planned.state, ...NOTHING, output: isValue(options.on) }
    : planned.state
  const model = options.model ?? (planned.model as JudgeModel | null)
  if (!model) {
    throw new Error("c.judge has no model. Set `judge: { model: 'provider/model' }` in the config.")
  }
  const { artifacts = false } = options
  return {
    model,
    threshold: options.threshold ?? planned.threshold,
    maxConcurrent: options.maxConcurrent ?? planned.maxConcurrent,
    providerOptions: options.providerOptions ?? planned.providerOptions,
    gateway: (routerKind(options.gateway) as string | undefined) ?? planned.gateway,
    state: { ...lower, ...nested, ...flat } as PlannedState,
    on: options.on,
    artifacts:
      typeof artifacts === 'boolean'
        ? artifacts
        : artifacts.map((one) => (typeof one === 'string' ? one : String(one?.name))),
  }
}

/** Whether `on` stands in for the final message, as opposed to being a turn or a copy of one. */
export function isValue(on: unknown): boolean {
  const isTurn =
    isPlainObject(on) && ['prompt', 'status', 'transcript', 'diff'].every((key) => key in on)
  return on !== undefined && !isTurn
}
