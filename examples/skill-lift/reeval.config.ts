import { defineConfig } from 'reeval'
import { fakeHarness } from 'reeval/harness'

export default defineConfig({
  // A stand-in that follows the house style only when it has a skill.
  harness: fakeHarness({
    files: { 'NOTES.md': 'fixed the login bug\n' },
    withSkill: { files: { 'NOTES.md': '## Fixed\n\n- Signing in works with a long password.\n' } },
  }),
})
