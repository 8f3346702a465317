import { evaluate, expect } from 'reeval'

evaluate('serves a holding page', async (c) => {
  await c.send('Write server.mjs, which serves an "Opening soon" page on $PORT.')

  // A browser on your machine opens the page, and the picture is kept with the run.
  const page = await c.capture(await c.serve('node server.mjs'), { name: 'home' })
  expect(page).toHaveStatus(200)
  expect(page).toHaveNoPageErrors()
})
