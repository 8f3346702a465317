// Taking samples and summing them up.

export function summarise(samples) {
  const sorted = samples.toSorted((a, b) => a - b)
  const middle = (sorted.length - 1) / 2
  const median = (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2
  return { median, least: sorted[0], most: sorted.at(-1) }
}

/** The milliseconds that `work` takes. */
export async function timed(work) {
  const start = performance.now()
  await work()
  return performance.now() - start
}

/** Three significant digits, or all that are before the point. */
export const figure = (value) =>
  Math.abs(value) >= 100 ? Math.round(value).toLocaleString('en') : value.toPrecision(3)

/** Takes the contenders in turn, so that a change in the machine's load falls on them all. */
export async function measure({ name: row, contenders, warmUp = true }, rounds) {
  const names = Object.keys(contenders)
  const samples = Object.fromEntries(names.map((name) => [name, []]))
  // This builds images and fills caches.
  if (warmUp === true) for (const name of names) await contenders[name]()
  else if (warmUp) await warmUp()
  for (let round = 0; round < rounds; round++) {
    for (const name of round % 2 ? names.toReversed() : names) {
      const sample = await contenders[name]()
      if (!Number.isFinite(sample)) throw new Error(`${name} gave ${sample} for "${row}"`)
      samples[name].push(sample)
    }
  }
  return names.map((name) => ({ name, ...summarise(samples[name]) }))
}
