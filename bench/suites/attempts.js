// The standard attempt, beside the engine alone and beside another eval runner.
import { engine } from '../engine.js'
import { timed } from '../figures.js'
import { faster, within } from '../goals.js'
import { agentEval } from '../peers/agent-eval.js'
import { project } from '../project.js'
import { standardEvals } from '../standard.js'

const ENGINE = 'the engine alone'
const PEER = 'agent-eval'

export async function* rows({ quick }) {
  // The peer's clock leaves out its start, so it needs fewer attempts to spread that over.
  const [many, few] = quick ? [4, 4] : [40, 20]
  const { withContainer } = await engine()
  const peer = await agentEval()
  const { reeval } = project({ 'evals/standard.eval.ts': standardEvals() })

  async function ours(count, atOnce, ...flags) {
    const args = ['run', `--runs=${count}`, `--concurrency=${atOnce}`, ...flags]
    return (await timed(() => reeval(args))) / count
  }
  async function floor(count, atOnce) {
    let left = count
    const worker = async () => {
      while (left-- > 0) await withContainer()
    }
    return (await timed(() => Promise.all(Array.from({ length: atOnce }, worker)))) / count
  }
  const inDocker = (atOnce) => ({
    unit: 'ms',
    rounds: 3,
    async warmUp() {
      for (const contender of [ours, floor, peer.attempts]) await contender(atOnce, atOnce)
    },
    contenders: {
      reeval: () => ours(many, atOnce),
      [ENGINE]: () => floor(many, atOnce),
      [PEER]: () => peer.attempts(few, atOnce),
    },
  })

  yield {
    name: 'Standard attempt in Docker, one at a time',
    ...inDocker(1),
    goals: [within(1.5, ENGINE), faster(6, PEER)],
  }
  yield {
    name: 'Standard attempt in Docker, four at a time',
    ...inDocker(4),
    goals: [within(2, ENGINE), faster(5, PEER)],
  }
  yield {
    name: 'Standard attempt with `--local`, one at a time',
    unit: 'ms',
    rounds: 3,
    warmUp: () => ours(1, 1, '--local'),
    contenders: { reeval: () => ours(many, 1, '--local'), Docker: () => ours(many, 1) },
    goals: [faster(3, 'Docker')],
  }
}
