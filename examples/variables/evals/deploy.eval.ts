import { evaluate, expect, group } from 'reeval'

const prompt = 'Deploy to $REGION and note it in deployed.txt. If it is not set, stop.'

group('deploy', { concurrencyGroup: 'staging' }, () => {
  evaluate('uses the region', async (c) => {
    await c.send(prompt)
    await expect(c).toHaveFile('deployed.txt', 'eu-west')
  })

  // null takes the variable away, for this eval alone.
  evaluate('stops when there is no region', { env: { REGION: null } }, async (c) => {
    await c.send(prompt)
    await expect(c).not.toHaveFile('deployed.txt')
  })
})
