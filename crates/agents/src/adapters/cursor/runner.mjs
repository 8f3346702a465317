// Runs one Cursor turn in the sandbox: the prompt comes on stdin, and the SDK's events go out as
// JSON lines. `--resume <id>` goes on with an earlier turn's agent.
import { readFileSync } from 'node:fs'
import { createRequire } from 'node:module'
import { text } from 'node:stream/consumers'

const { app, options } = JSON.parse(readFileSync(new URL('settings.json', import.meta.url), 'utf8'))
const print = (event) =>
  new Promise((written) => process.stdout.write(`${JSON.stringify(event)}\n`, written))

try {
  const { Agent, Cursor } = createRequire(app)('@cursor/sdk')
  // Its HTTP/2 client ignores the proxy, and would hide the status of a call from the gateway.
  Cursor.configure({ local: { useHttp1ForAgent: true } })
  const resumed = process.argv[3]
  const agent = await (resumed ? Agent.resume(resumed, options) : Agent.create(options))
  await print({ type: 'ready', agentId: agent.agentId })
  // An earlier turn that was killed would otherwise still count as running.
  const run = await agent.send(await text(process.stdin), { local: { force: true } })
  process.once('SIGINT', () => run.cancel())
  for await (const event of run.stream()) await print(event)
  await print({ type: 'result', ...(await run.wait()) })
  await agent[Symbol.asyncDispose]()
} catch ({ name, code, message, retryAfterMs }) {
  await print({ type: 'result', status: 'error', error: { name, code, message, retryAfterMs } })
}
process.exit()
