import { evaluate, expect } from 'reeval'

// Three attempts, each in a new sandbox. All three must pass.
evaluate('writes a slug tool', { runs: 3 }, async (c) => {
  const turn = await c.send('Write slug.mjs, which prints its argument as a URL slug.')
  expect(turn).toHaveChanged('slug.mjs')

  const { stdout } = await c.exec('node slug.mjs "Hello, World"')
  expect(stdout).toBe('hello-world\n')
})
