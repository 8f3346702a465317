// A capture's `instructions`: goals that a vision model, or a script, pursues on the page.
import type { Page } from 'playwright-core'
import { check, show, suggest } from '../arguments.js'
import { InfraError, SetupError } from '../errors.js'
import type { Move } from '../generated/judging.js'
import type { FakeInstructionsModel, Model, PageAction } from '../judging/types.js'
import { holdingDuring, modelToData } from '../load/data.js'
import type { Attempt } from '../run/attempt.js'

const MOST_STEPS = 15
const SETTLE_MS = 300

async function bySight(page: Page, goal: string, model: Model, attempt: Attempt) {
  const made: Move[] = []
  while (made.length < MOST_STEPS) {
    const screen = await page.screenshot()
    const move = await holdingDuring(() =>
      attempt.call<Move | { outage: string; transient: boolean }>(
        { call: 'nextMove', model: modelToData(model), goal, made },
        screen,
      ),
    )
    if ('outage' in move) throw new (move.transient ? InfraError : SetupError)(move.outage)
    const { action, x, y, text } = move
    if (action === 'done') return
    if (action === 'impossible') throw new Error(`couldn't ${goal}: ${text}`)
    if (action === 'click') await page.mouse.click(x, y)
    if (action === 'type') await page.keyboard.type(text)
    // An unknown key is the model's slip, and the next screenshot shows it that nothing happened.
    if (action === 'press') await page.keyboard.press(text).catch(() => {})
    if (action === 'scroll') await page.mouse.wheel(0, y)
    made.push(move)
    await page.waitForTimeout(SETTLE_MS)
  }
  throw new Error(`couldn't ${goal} in ${MOST_STEPS} actions`)
}

function perform(page: Page, action: PageAction): Promise<void> {
  if ('click' in action) return page.click(action.click)
  if ('fill' in action) return page.fill(action.fill, action.text)
  if ('press' in action) return page.keyboard.press(action.press)
  check(
    'scroll' in action,
    'an action of fakeInstructions',
    'a click, fill, press or scroll',
    action,
  )
  return page.evaluate(`scrollBy(0, ${Number(action.scroll)})`)
}

async function byScript(
  page: Page,
  goal: string,
  { actions }: FakeInstructionsModel,
): Promise<void> {
  const scripted = Object.hasOwn(actions, goal) ? actions[goal] : undefined
  if (!scripted) {
    throw new Error(
      `fakeInstructions has nothing for ${show(goal)}. ${suggest(goal, Object.keys(actions))}`,
    )
  }
  for (const action of scripted) await perform(page, action)
}

export function pursue(page: Page, goal: string, model: Model, attempt: Attempt): Promise<void> {
  if (typeof model === 'string' || !('kind' in model)) return bySight(page, goal, model, attempt)
  if (model.kind === 'fake-instructions') return byScript(page, goal, model)
  throw new Error(
    "fakeAnalysis() can't follow instructions. Give the capture a `model`, such as fakeInstructions().",
  )
}
