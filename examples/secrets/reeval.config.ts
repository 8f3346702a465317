import { defineConfig } from 'reeval'
import { fakeHarness } from 'reeval/harness'

export default defineConfig({
  harness: fakeHarness({
    script: [
      [
        {
          exec: 'curl -sS -H "Authorization: Bearer $PARCELS_TOKEN" https://api.parcels.example/7 > status.txt',
        },
      ],
    ],
  }),
})
