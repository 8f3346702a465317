import { defineEnvironment, evaluate, expect, skill } from 'reeval'

const plain = defineEnvironment('plain', {})
const withSkill = plain.extendEnvironment('with-skill', {
  skills: [skill.local('../skills/release-notes')],
})

// The baseline may fail: it is there to measure against. The run fails unless the skill surely
// adds 20 points to the pass rate.
evaluate(
  'follows the house style',
  { runs: 5, compare: { baseline: plain, variants: [withSkill], minLift: 0.2 } },
  async (c) => {
    await c.send('Write NOTES.md for a release that fixes sign-in with long passwords.')
    await expect(c).toHaveFile('NOTES.md', /^## Fixed$/m)
  },
)
