import { evaluate, expect } from 'reeval'
import { claudeCode } from 'reeval/harness'

// The real Claude Code runs, with its real tools. The script plays only the model, which here
// reaches for a library, is refused, and does the work itself.
const harness = claudeCode({
  model: 'claude-sonnet-5',
  script: [
    [
      { exec: 'npm install pretty-bytes' },
      { write: { 'size.mjs': "console.log((process.argv[2] / 1000).toFixed(1), 'kB')\n" } },
      { reply: 'The registry was out of reach, so size.mjs has no dependencies.' },
    ],
  ],
})

evaluate('formats sizes with no network', { harness }, async (c) => {
  await c.send('Write size.mjs, which prints a number of bytes in kB, to one decimal place.')

  expect((await c.exec('node size.mjs 1337')).stdout).toBe('1.3 kB\n')
  await expect(c).toHaveBeenBlocked()
  await expect(c).not.toHaveContacted()
})
