// From samples to the lines that the benchmark prints.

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

const figure = (value) => (Math.abs(value) >= 100 ? value.toFixed(0) : value.toPrecision(3))

function comparison(ours, theirs, { unit, higherIsBetter }) {
  const [low, high] = [ours.median, theirs.median].toSorted((a, b) => a - b)
  const ahead = ours.median > theirs.median === Boolean(higherIsBetter)
  const ratio = `${(high / low).toFixed(2)}x ${ahead ? 'faster' : 'slower'}`
  return `${ours.name} is ${ratio}, by ${figure(high - low)} ${unit}`
}

export function format(row, results) {
  const width = Math.max(...results.map(({ name }) => name.length))
  const lines = results.map((result, index) => {
    const median = `${figure(result.median)} ${row.unit}`.padStart(11)
    const spread = `(${figure(result.least)} to ${figure(result.most)})`.padEnd(18)
    const compared = index === 0 ? '' : comparison(results[0], result, row)
    return `  ${result.name.padEnd(width)} ${median} ${spread} ${compared}`.trimEnd()
  })
  return [row.goal ? `${row.name} [goal: ${row.goal}]` : row.name, ...lines].join('\n')
}
