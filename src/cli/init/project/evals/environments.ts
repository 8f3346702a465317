import { defineEnvironment } from 'reeval'

// What the agent finds when it starts.
export const nodeProject = defineEnvironment('node-project', {
  files: { 'package.json': '{ "type": "module" }\n' },
  rules: 'Use only what comes with Node. Add no dependencies.',
})
