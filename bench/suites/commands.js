// Each command on large projects of several shapes, and on a quarter of each.
import { figure, timed } from '../figures.js'
import { within } from '../goals.js'
import { copyBack } from '../history.js'
import { project } from '../project.js'

const HEAD = `import { evaluate, expect } from 'reeval'
import { fakeHarness } from 'reeval/harness'
import { fakeSandbox, local } from 'reeval/sandbox'
const sandbox = fakeSandbox()
const times = (count, make) => Array.from({ length: count }, (_, n) => make(n))
const flaky = (c) => expect.soft(Math.random(), 'is lucky').toBeLessThan(0.8)
`
const file = (source) => ({ 'evals/a.eval.ts': HEAD + source })

const RUN = 'run --fail-on never'
const READING = ['show', 'show --md', 'show --json', 'show --junit junit.xml', 'show latest #']
const KEEPING = ['record', 'history', 'compare latest latest', 'studio build --out site']

/** `commands` run in order, in a project that `files` makes and `prepare` fills. */
const SHAPES = [
  {
    what: 'attempts of one eval',
    size: 10_000,
    files: (size) => file(`evaluate('a', { sandbox, runs: ${size} }, flaky)`),
    commands: [
      `${RUN} --shard 1/1`,
      'merge latest --fail-on never',
      ...READING,
      ...KEEPING,
      'clean',
    ],
  },
  {
    what: 'evals in families of two',
    size: 4000,
    files: (size) =>
      file(
        `times(${size / 2}, (n) => evaluate.each([1, 2])('case ' + n + '.%s', { sandbox }, flaky))`,
      ),
    commands: ['run --dry-run', RUN, ...READING, ...KEEPING],
  },
  {
    what: 'eval files',
    size: 1000,
    files: (size) =>
      Object.fromEntries(
        Array.from({ length: size }, (_, n) => [
          `evals/${n % 50}/${n}.eval.ts`,
          `${HEAD}evaluate('case ${n}', { sandbox }, flaky)`,
        ]),
      ),
    // The first compiles them.
    commands: ['run --dry-run', 'run --dry-run --json'],
  },
  {
    what: 'tool calls and as many changed files',
    size: 4000,
    files: (size) =>
      file(`const output = 'A line of text.\\n'.repeat(60)
const tools = times(${size}, (n) => ({ tool: 'bash', input: { command: 'echo ' + n }, output }))
const files = Object.fromEntries(times(${size}, (n) => [n % 100 + '/' + n, n + output]))
evaluate('a', { sandbox, harness: fakeHarness({ tools, files }) }, async (c) => { await c.send('Go.') })`),
    commands: [RUN, 'show latest #', ...KEEPING],
  },
  {
    what: 'refused hosts',
    size: 4000,
    files: (size) =>
      file(`evaluate('a', { sandbox: local(), egress: 'deny-all', runs: 10 }, async (c) => {
  await c.exec('curl -s http://host-[1-${size / 10}].attempt-' + c.attempt.n + '.test')
  expect((await c.egress()).blocked).toHaveLength(${size / 10})
})`),
    commands: ['run', 'egress', 'egress --suggest', 'show latest #'],
  },
  {
    what: 'recorded runs of 50 evals',
    size: 1000,
    files: () => file(`times(50, (n) => evaluate('case ' + n, { sandbox }, flaky))`),
    async prepare({ dir, reeval }, size) {
      await reeval([...RUN.split(' '), '--record'])
      copyBack(dir, await reeval(['show', '--json']), size)
    },
    commands: ['--help', RUN, 'show', 'compare', 'history --limit 1000', 'studio build --out site'],
  },
]

/** The time of each command, in a new project. */
async function timesOf({ files, prepare, commands }, size) {
  const made = project(files(size))
  await prepare?.(made, size)
  const times = []
  for (const command of commands) times.push(await timed(() => made.reeval(command.split(' '))))
  return times
}

export async function* rows({ quick }) {
  for (const shape of SHAPES) {
    const size = quick ? 40 : shape.size
    const [quarter, whole] = [await timesOf(shape, size / 4), await timesOf(shape, size)]
    const column = (ms) => `${figure(ms)} ms`.padStart(10)
    console.log(`\n${size / 4} and ${size.toLocaleString('en')} ${shape.what}`)
    for (const [at, command] of shape.commands.entries()) {
      console.log(`${column(quarter[at])}${column(whole[at])}  ${command}`)
    }
    const growth = (at) => whole[at] / quarter[at]
    const [worst] = [...shape.commands.keys()].sort((a, b) => growth(b) - growth(a))
    yield {
      name: `${size.toLocaleString('en')} ${shape.what}: the command that grows most, ${shape.commands[worst]}`,
      unit: 'ms',
      rounds: 1,
      contenders: { reeval: () => whole[worst], 'a quarter as many': () => quarter[worst] },
      goals: [within(5, 'a quarter as many')],
    }
  }
}
