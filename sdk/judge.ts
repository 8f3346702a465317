import { descriptor } from './author/descriptor.js'
import type { FakeAnalysisModel, FakeJudgeModel } from './judging/types.js'

export type { FakeAnalysisModel, FakeJudgeModel, JudgeState } from './judging/types.js'

/** The score at which a verdict passes, unless `threshold` is set. */
export const DEFAULT_THRESHOLD = 0.8

/** A model that is made to give probabilities. It needs `TYPESAFE_AI_API_KEY`, or a router. */
export const RECOMMENDED_JUDGE_MODEL = 'typesafe-ai/jev-1.14.0'

/**
 * A judge that calls no model. It scores 1 unless told otherwise.
 *
 * @example
 * judge: { model: fakeJudge({ score: (state) => (state.diff?.includes('TODO') ? 0 : 1) }) }
 */
export function fakeJudge(options?: Omit<FakeJudgeModel, 'kind'>): FakeJudgeModel {
  return descriptor({ kind: 'fake-judge' }, options)
}

/**
 * Answers questions without a model.
 *
 * @example
 * analysis: { model: fakeAnalysis({ vote: 'tie', answer: 'Yes.' }) }
 */
export function fakeAnalysis(options?: Omit<FakeAnalysisModel, 'kind'>): FakeAnalysisModel {
  return descriptor({ kind: 'fake-analysis' }, options)
}
