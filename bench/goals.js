// The goals that a row can have. Each judges one of our medians, given all the row's medians.
import { figure } from './figures.js'

/** How many times as fast `ours` is. */
function speed(ours, theirs, { higherIsBetter }) {
  return higherIsBetter ? ours / theirs : theirs / ours
}

/** At least `times` as fast as the contender `beside`. */
export function faster(times, beside) {
  const share = times < 1 ? `${times * 100}% of` : 'level with'
  return {
    beside,
    text: () => `${times > 1 ? `${times}× as fast as` : share} ${beside}`,
    judge(ours, theirs, row) {
      const ratio = speed(ours, theirs, row)
      return { isMet: ratio >= times, result: `${figure(ratio)}×` }
    },
  }
}

/** At most `times` as slow as the contender `beside`. */
export const within = (times, beside) => ({
  beside,
  text: () => `within ${times}× of ${beside}`,
  judge(ours, theirs, row) {
    const ratio = 1 / speed(ours, theirs, row)
    return { isMet: ratio <= times, result: `${figure(ratio)}×` }
  },
})

/** At most `amount`, in the row's unit, over the contender `beside`. */
export const over = (amount, beside) => ({
  beside,
  text: ({ unit }) => `at most ${amount} ${unit} over ${beside}`,
  judge: (ours, theirs, { unit }) => ({
    isMet: ours - theirs <= amount,
    result: `${figure(ours - theirs)} ${unit}`,
  }),
})

/** Under `amount`, in the row's unit. */
export const under = (amount) => ({
  text: ({ unit }) => `under ${amount} ${unit}`,
  judge: (ours) => ({ isMet: ours < amount }),
})

/** A verdict on each goal of `row`. A goal is about the first contender, or the one named by `of`. */
export function judge(row, results) {
  function median(name) {
    const result = results.find((contender) => contender.name === name)
    if (!result) throw new Error(`a goal of "${row.name}" names ${name}, which was not measured`)
    return result.median
  }
  return (row.goals ?? []).map(({ of, beside, text, judge }) => ({
    goal: of ? `${of}: ${text(row)}` : text(row),
    ...judge(median(of ?? results[0].name), beside && median(beside), row),
  }))
}
