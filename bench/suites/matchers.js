// Each matcher that reads a transcript or a diff, holding and failing, by the eval's own clock.
import fs from 'node:fs'
import path from 'node:path'
import { figure, summarise } from '../figures.js'
import { project } from '../project.js'

const RUNS = 5

/** Each as source, with arguments that hold and arguments that do not. */
const MATCHERS = [
  ['toHaveRun', "'vitest run'", '/git push/'],
  ['toHaveRun', "{ program: 'vitest', args: ['run'] }", "{ program: 'git', args: ['push'] }"],
  ['toHaveCalledTool', "'bash', { command: 'vitest' }", "'bash', { command: 'git push' }"],
  ['toHaveCalledTool', '/read/, /SKILL/', '/read/, /secret/'],
  ['toHaveCalledToolTimes', "'bash', { min: 1 }", "'bash', 1"],
  ['toHaveCalledMcp', "'kb', 'find', { page: { n: 3 } }", "'kb', 'find', { page: { n: -1 } }"],
  ['toHaveCalledSkill', "'notes'", "'other'"],
  ['toHaveSearched', "'zod'", "'valibot'"],
  ['toHaveFetched', "'a.test'", "'b.test'"],
  ['toHaveEdited', '/file-1.ts/', "'README'"],
  ['toHaveChanged', "['src/**/*.ts', '!src/0']", "'**/*.md'"],
  ['toStayWithin', '{ toolCalls: { bash: 1e6 } }', '{ toolCalls: 1 }'],
  // The fake agent has no permissions to refuse it anything.
  ['toHaveBeenDenied', undefined, "'bash'"],
  ['toHaveFile', "'src/1/file-1.ts', 'export'", "'src/1/file-1.ts', 'import'"],
]

/** Vitest's, given the events themselves. */
const STANDARD = [
  ['toEqual', 'copy', '[...copy.slice(1), copy[0]]'],
  ['toContainEqual', 'copy.at(-1)', "expect.objectContaining({ type: 'retry' })"],
  ['toMatchObject', 'copy', 'copy.with(-1, { turn: 9 })'],
  ['toHaveLength', 'copy.length', '1'],
]

const checks = (subject, matchers) =>
  matchers.flatMap(([matcher, ...both]) =>
    both.flatMap((args, fails) => {
      const call = `${matcher}(${args})`
      return args ? `[${JSON.stringify(call)}, ${!fails}, (it) => it(${subject}).${call}]` : []
    }),
  )

const source = (events) => `import { writeFileSync } from 'node:fs'
import { evaluate, expect } from 'reeval'
import { fakeHarness } from 'reeval/harness'
import { fakeSandbox } from 'reeval/sandbox'
const times = (count, make) => Array.from({ length: count }, (_, n) => make(n))
const output = 'A line of output.\\n'.repeat(20)
const tools = times(${events * 0.15}, (n) => [
  { tool: 'bash', input: { command: 'cd app && CI=1 npx vitest run "case ' + n + '" 2>&1 | tail -5' }, output },
  { tool: 'bash', input: { command: "cat > notes <<'END'\\n" + output + n + '\\nEND' } },
  { tool: 'read', input: { path: '.agents/skills/notes/SKILL.md', offset: n }, output },
  { tool: 'mcp__kb__find', input: { page: { n } }, output },
  { tool: 'web_search', input: { query: 'zod ' + n } },
  { tool: 'web_fetch', input: { url: 'https://a.test/' + n } },
]).flat()
const files = Object.fromEntries(times(${events * 0.1}, (n) => ['src/' + (n % 10) + '/file-' + n + '.ts', 'export {}']))
evaluate('matches', { sandbox: fakeSandbox(), harness: fakeHarness({ tools, files }) }, async (c) => {
  const turn = await c.send('Go.')
  const copy = structuredClone(turn.transcript)
  expect([turn.diff.files.length, copy.length > ${events}]).toEqual([${events * 0.1}, true])
  const took = {}
  for (const [name, holds, check] of [${[...checks('turn', MATCHERS), ...checks('turn.transcript', STANDARD)]}]) {
    const start = performance.now()
    let held = true
    try {
      await check(expect)
    } catch (error) {
      if (error.name !== 'AssertionError') throw error
      held = false
    }
    took[name] = performance.now() - start
    expect(held, name).toBe(holds)
  }
  writeFileSync('took.json', JSON.stringify(took))
})`

export async function* rows({ quick }) {
  const events = quick ? 100 : 10_000
  const { dir, reeval } = project({ 'evals/matchers.eval.ts': source(events) })
  const runs = []
  for (let run = 0; run < (quick ? 1 : RUNS); run++) {
    await reeval(['run'])
    runs.push(JSON.parse(fs.readFileSync(path.join(dir, 'took.json'), 'utf8')))
  }
  const medians = Object.keys(runs[0]).map((call) => ({
    call,
    ms: summarise(runs.map((took) => took[call])).median,
  }))
  console.log(
    ['', ...medians.map(({ call, ms }) => `${figure(ms).padStart(8)} ms  ${call}`)].join('\n'),
  )
  const slowest = (matchers) => () => {
    const own = medians.filter(({ call }) => matchers.some(([name]) => call.startsWith(`${name}(`)))
    return Math.max(...own.map(({ ms }) => ms))
  }
  yield {
    name: `The slowest matcher on a turn of ${figure(events)} events`,
    unit: 'ms',
    rounds: 1,
    contenders: { reeval: slowest(MATCHERS), "Vitest's, on the events": slowest(STANDARD) },
  }
}
