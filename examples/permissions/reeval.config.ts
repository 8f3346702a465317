import { defineConfig } from 'reeval'
import { claudeCode } from 'reeval/harness'

export default defineConfig({
  // The real Claude Code enforces the permissions. The script plays only its model.
  harness: claudeCode({
    model: 'claude-sonnet-5',
    script: [[{ exec: 'mkdir build' }, { exec: 'rm notes.txt' }, { reply: 'I made build/.' }]],
  }),
  egress: 'deny-all',
})
