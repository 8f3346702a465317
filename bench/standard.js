// The standard attempt: a fake agent, 'deny-all', 20 files in, one turn, 10 commands, one file read.

/** The source of a file with `count` such evals. */
export const standardEvals = (count = 1) => `import { randomBytes } from 'node:crypto'
import { defineEnvironment, evaluate, expect } from 'reeval'

const files = Object.fromEntries(
  Array.from({ length: 20 }, (_, n) => [\`src/file-\${n}.txt\`, randomBytes(1024).toString('hex')]),
)
const environment = defineEnvironment('standard', { egress: 'deny-all', files })

for (let at = 0; at < ${count}; at++) {
  evaluate(\`standard \${at}\`, { environment }, async (c) => {
    await c.send('Do nothing.')
    for (let n = 0; n < 10; n++) expect(await c.exec('true')).toSucceed()
    expect(await c.readFile('src/file-7.txt')).toBe(files['src/file-7.txt'])
  })
}
`
