import { descriptor, withId } from './author/descriptor.js'
import type { AcpOptions, FakeHarnessOptions, HarnessOptions } from './author/given.js'

export type { AcpOptions, FakeHarnessOptions } from './author/given.js'
export type { Step } from './generated/harness.js'

export type HarnessKind = NonNullable<FakeHarnessOptions['layout']>
export type AgentOptions = Omit<HarnessOptions, 'params'>
export type CursorOptions = Omit<HarnessOptions, 'script'>

/** An agent, as plain data. */
export type HarnessDescriptor =
  | ({ kind: HarnessKind } & HarnessOptions)
  | ({ kind: 'acp' } & AcpOptions)
  | ({ kind: 'fake' } & FakeHarnessOptions)

type Factory<K, O> = (options: O) => O & { kind: K; readonly id: string }

function factory<K extends HarnessDescriptor['kind'], O extends object = AgentOptions>(
  kind: K,
): Factory<K, O> {
  return (options) => withId(descriptor({ kind }, options))
}

/** Cursor's agent. It needs `CURSOR_API_KEY`. */
export const cursor: Factory<'cursor', CursorOptions> = factory('cursor')

/**
 * Claude Code. It needs `ANTHROPIC_API_KEY`, unless `script` answers for the model.
 *
 * @example
 * claudeCode({ model: 'claude-sonnet-5', script: [[{ exec: 'npm i zod' }, { reply: 'Done.' }]] })
 */
export const claudeCode: Factory<'claude-code', AgentOptions> = factory('claude-code')

/** Codex. It needs `OPENAI_API_KEY`, unless `script` answers for the model. */
export const codex: Factory<'codex', AgentOptions> = factory('codex')

/** Antigravity. It needs `GEMINI_API_KEY`. */
export const antigravity: Factory<'antigravity', AgentOptions> = factory('antigravity')

/** OpenCode, on a `provider/model`. It needs that provider's key. */
export const opencode: Factory<'opencode', AgentOptions> = factory('opencode')

/** Goose, on a Gemini model. It needs `GOOGLE_GENERATIVE_AI_API_KEY`. */
export const goose: Factory<'goose', AgentOptions> = factory('goose')

/** pi, on a Gemini model. It needs `GOOGLE_GENERATIVE_AI_API_KEY`. */
export const pi: Factory<'pi', AgentOptions> = factory('pi')

/** fx. It needs `AI_GATEWAY_API_KEY` for a `provider/model`, else `OPENAI_API_KEY`. */
export const fx: Factory<'fx', Omit<AgentOptions, 'effort'>> = factory('fx')

/** Grok Build. It needs `XAI_API_KEY`. */
export const grokBuild: Factory<'grok-build', AgentOptions> = factory('grok-build')

/**
 * Any agent that speaks the Agent Client Protocol.
 *
 * @example
 * acp({ id: 'acme', model: 'acme-1', install: '@acme/agent@1.2.3', command: 'acme --acp' })
 */
export const acp: Factory<'acp', AcpOptions> = factory('acp')

/**
 * A stand-in agent that needs no program, model or key.
 *
 * @example
 * fakeHarness({ script: [[{ write: { 'a.js': '1' } }, { exec: 'node a.js' }]] })
 */
export function fakeHarness(
  options: FakeHarnessOptions = {},
): FakeHarnessOptions & { kind: 'fake'; readonly id: string } {
  return withId(descriptor({ kind: 'fake' }, options))
}
