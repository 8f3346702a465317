import type { FakeInstructionsModel, PageAction } from './judging/types.js'

export type { FakeInstructionsModel, PageAction }

/**
 * Stands in for the vision model of a capture: for each instruction, what to do on the page.
 *
 * @example
 * await c.capture(server, {
 *   instructions: ['open the cart'],
 *   model: fakeInstructions({ 'open the cart': [{ click: 'text=Cart' }] }),
 * })
 */
export function fakeInstructions(actions: FakeInstructionsModel['actions']): FakeInstructionsModel {
  return { kind: 'fake-instructions', actions }
}
