import { defineConfig } from 'reeval'
import { fakeHarness } from 'reeval/harness'

export default defineConfig({
  harness: fakeHarness({
    script: [
      [
        { write: { 'largest.mjs': 'export const largest = (numbers) => Math.max(...numbers)\n' } },
        { exec: 'node check.mjs' },
      ],
    ],
  }),
})
