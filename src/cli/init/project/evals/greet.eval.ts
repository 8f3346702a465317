import { evaluate, expect } from 'reeval'
import { fakeHarness } from 'reeval/harness'
import { nodeProject } from './environments'

// Plays the agent's part, so that this example needs no key.
const standIn = fakeHarness({
  files: { 'greet.js': "console.log('Hello, ' + process.argv[2] + '!')\n" },
})

evaluate(
  'greets by name',
  {
    environment: nodeProject,
    // Delete this line to test the agent in reeval.config.ts.
    harness: standIn,
  },
  async (c) => {
    await c.send('Write greet.js, so that `node greet.js Ada` prints "Hello, Ada!".')

    const result = await c.exec('node greet.js Grace')
    expect(result).toSucceed()
    expect(result.stdout).toBe('Hello, Grace!\n')
  },
)
