// `turn.diff`. The core keeps it, so a turn whose diff nobody reads costs no memory.
import { inspect } from 'node:util'
import type { TurnDiff } from '../../index.js'
import type { DiffFile } from '../generated/diff.js'
import { deepFreeze } from '../json.js'
import type { Turn } from './types.js'

/** Keeps only the latest value, which is the one that a loop asks for again. */
function latest<T>(read: (source: TurnDiff) => T): (source: TurnDiff) => T {
  let last: { source: TurnDiff; value: T } | undefined
  return (source) => {
    if (last?.source !== source) last = { source, value: read(source) }
    return last.value
  }
}

const patchOf = latest((source) => source.patch())
const filesOf = latest((source) => deepFreeze(JSON.parse(source.files()) as DiffFile[]))

export function lazyDiff(source: TurnDiff): Turn['diff'] {
  const diff = {
    get patch() {
      return patchOf(source)
    },
    get files() {
      return filesOf(source)
    },
  }
  return Object.freeze(Object.defineProperty(diff, inspect.custom, { value: () => ({ ...diff }) }))
}
