// An `expect(…)` that reaches no matcher checks nothing, and says so when the body ends.
import type { Attempt, Pending } from '../run/attempt.js'
import { failureAt } from '../run/failure.js'
import { authorPlace, lineAt } from '../stack.js'

/** `matcher` has been read and not yet called. Returns what to call when the chain goes on. */
export function awaitMatcher(attempt: Attempt, matcher?: string): () => void {
  const origin = new Error()
  const entry: Pending = {
    failure() {
      const place = authorPlace(origin.stack)
      if (matcher === undefined) {
        const message =
          'expect(…) has no matcher, so it checks nothing. Add one, as in .toBe(true).'
        return failureAt('misuse', message, place)
      }
      // A matcher is also left uncalled when its argument throws, which a body may catch.
      const uncalled = new RegExp(`\\.${matcher}\\b(?!\\s*[(<])`)
      // Compiling moves the dot that starts a line to the end of the line before.
      const lines = place && [place, { ...place, line: place.line + 1 }].map(lineAt)
      if (!lines?.some((line) => uncalled.test(line))) return undefined
      return failureAt('misuse', `${matcher} was never called. Write ${matcher}(…).`, place)
    },
  }
  attempt.pending.add(entry)
  return () => attempt.pending.delete(entry)
}
