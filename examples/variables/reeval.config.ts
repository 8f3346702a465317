import { defineConfig } from 'reeval'
import { fakeHarness } from 'reeval/harness'

export default defineConfig({
  harness: fakeHarness({
    script: [[{ exec: 'printenv REGION > deployed.txt || rm deployed.txt' }]],
  }),
  env: { REGION: 'eu-west' },
  // Say that these evals share one staging account: only one attempt may use it at a time.
  concurrencyGroups: { staging: 1 },
})
