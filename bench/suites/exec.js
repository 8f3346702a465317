// One command in a running container, timed from the eval's side.
import fs from 'node:fs'
import path from 'node:path'
import { engine } from '../engine.js'
import { timed } from '../figures.js'
import { faster } from '../goals.js'
import { agentEval } from '../peers/agent-eval.js'
import { project } from '../project.js'

const source = (count) => `import fs from 'node:fs'
import { evaluate } from 'reeval'

evaluate('exec', { egress: 'deny-all' }, async (c) => {
  await c.exec('true') // This one starts the sandbox.
  const start = performance.now()
  for (let n = 0; n < ${count}; n++) {
    if ((await c.exec('true')).exitCode !== 0) throw new Error('the command failed')
  }
  fs.writeFileSync('figure', String((performance.now() - start) / ${count}))
})
`

export async function* rows({ quick }) {
  const [many, few] = quick ? [20, 3] : [1000, 30]
  const { withContainer } = await engine()
  const peer = await agentEval()
  const { dir, reeval } = project({ 'evals/exec.eval.ts': source(many) })
  const loop = (count) => ['sh', '-c', `for n in $(seq ${count}); do sh -c true; done`]

  yield {
    name: "One `c.exec('true')` in Docker",
    unit: 'ms',
    rounds: 3,
    goals: [faster(15, 'agent-eval')],
    contenders: {
      async reeval() {
        await reeval(['run'])
        return Number(fs.readFileSync(path.join(dir, 'figure'), 'utf8'))
      },
      'agent-eval': () => peer.commands(few),
      // Always many, so that the time of the exec around the loop cancels out.
      'sh, from inside': () =>
        withContainer(async (exec) => {
          return ((await timed(() => exec(loop(1000)))) - (await timed(() => exec(loop(0))))) / 1000
        }),
    },
  }
}
