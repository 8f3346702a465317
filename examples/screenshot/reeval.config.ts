import { defineConfig } from 'reeval'
import { fakeHarness } from 'reeval/harness'

const server = `import { createServer } from 'node:http'
createServer((_, response) => {
  response.setHeader('content-type', 'text/html')
  response.end('<h1>Opening soon</h1>')
}).listen(process.env.PORT)
`

export default defineConfig({
  harness: fakeHarness({ files: { 'server.mjs': server } }),
  egress: 'deny-all',
})
