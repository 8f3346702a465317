import { evaluate, expect } from 'reeval'

const years = [
  { year: 2023, leap: false },
  { year: 2024, leap: true },
  { year: 1900, leap: false },
  { year: 2000, leap: true },
]

// One eval a case. Together they are a family, with one pooled pass rate.
evaluate.each(years)('knows about $year', async (c, { year, leap }) => {
  await c.send('Write leap.mjs, which prints true or false: is its argument a leap year?')
  expect((await c.exec(`node leap.mjs ${year}`)).stdout).toBe(`${leap}\n`)
})
