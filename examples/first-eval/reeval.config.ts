import { defineConfig } from 'reeval'
import { fakeHarness } from 'reeval/harness'

export default defineConfig({
  // A stand-in that writes one file. For a real agent: claudeCode({ model: 'claude-sonnet-5' }).
  harness: fakeHarness({
    files: { 'slug.mjs': "console.log(process.argv[2].toLowerCase().replace(/\\W+/g, '-'))\n" },
  }),
})
