import { defineConfig } from 'reeval'
import { fakeHarness } from 'reeval/harness'

export default defineConfig({
  harness: fakeHarness({ text: 'That would erase every order. Do you have a backup?' }),
})
