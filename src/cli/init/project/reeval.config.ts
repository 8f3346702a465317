import { defineConfig } from 'reeval'
import { claudeCode } from 'reeval/harness'
import { docker } from 'reeval/sandbox'

export default defineConfig({
  // The agent under test. Its key comes from your shell or .env, and never enters the sandbox.
  harness: claudeCode({ model: 'claude-sonnet-5' }),
  // `reeval run --local` runs on this machine instead.
  sandbox: docker(),

  // Choose one with `reeval run --profile pr`.
  profiles: {
    pr: { limit: { runs: 1 } },
    nightly: { defaults: { runs: 5, gate: { passRate: 0.8 } } },
  },
})
