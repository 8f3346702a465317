import { defineConfig } from 'reeval'
import { fakeHarness } from 'reeval/harness'

export default defineConfig({
  harness: fakeHarness({
    files: {
      'leap.mjs': 'console.log(new Date(Date.UTC(process.argv[2], 1, 29)).getUTCMonth() === 1)\n',
    },
  }),
})
