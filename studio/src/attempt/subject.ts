import type { Place } from '../links'
import type { Attempt, Cell, Eval, RunView } from '../types'

/** What each of an attempt's tabs is given. */
export type Subject = {
  run: RunView
  evaluation: Eval
  cell: Cell
  attempt: Attempt
  place: Place
  /** The row that the address points at. */
  row?: number
}
