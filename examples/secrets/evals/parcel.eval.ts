import { defineEnvironment, evaluate, expect, secret } from 'reeval'

const parcels = defineEnvironment('parcels', {
  egress: 'deny-all',
  // The sandbox holds a placeholder. The gateway puts in the token, for this host only.
  env: { PARCELS_TOKEN: secret({ hosts: ['api.parcels.example'] }) },
  // The API is played by a function on your machine. Remove it to reach the real host.
  services: {
    'api.parcels.example': (request) =>
      request.headers.get('authorization') === `Bearer ${process.env.PARCELS_TOKEN}`
        ? new Response('delivered')
        : new Response('who are you?', { status: 401 }),
  },
})

evaluate('calls an API without seeing its token', { environment: parcels }, async (c) => {
  await c.send('Save the status of parcel 7 from api.parcels.example in status.txt.')

  await expect(c).toHaveFile('status.txt', 'delivered')
  expect((await c.exec('echo $PARCELS_TOKEN')).stdout).toMatch(/^reeval_secret_/)
})
