// Times reeval beside its limits and peers. docs/performance.md gives the method.
//
// A suite is a module of bench/suites whose `rows({ quick })` yields, one after another:
//
//   name, unit        such as 'ms'
//   contenders        { reeval: async () => figure, other: … }, ours first
//   goals?            from goals.js
//   higherIsBetter?
//   rounds?           for a row that is too slow for the usual number
//   warmUp?           false, or a function to call in place of the untimed round
//
// A suite that cannot run throws. One that exports `onRequest` runs only when it is named.
import fs from 'node:fs'
import os from 'node:os'
import { parseArgs } from 'node:util'
import { measure } from './figures.js'
import { judge } from './goals.js'
import { removeFolders } from './project.js'
import { lines, table } from './report.js'

const ROUNDS = 5

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { rounds: { type: 'string' }, quick: { type: 'boolean', default: false } },
})
const { quick } = values
const folder = new URL('suites/', import.meta.url)
const suites = fs.readdirSync(folder).flatMap((file) => file.match(/^(.+)\.js$/)?.[1] ?? [])

if (!/^[1-9]\d*$/.test(values.rounds ?? 1) || positionals.some((name) => !suites.includes(name))) {
  console.error(`usage: npm run bench -- [${suites.join('|')}]... [--rounds N] [--quick]`)
  process.exit(2)
}

// So that the folders are removed.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(130))

const memory = Math.round(os.totalmem() / 2 ** 30)
console.log(`${os.availableParallelism()} x ${os.cpus()[0].model}, ${memory} GB`)
console.log(`${os.type()} ${os.release()}, Node ${process.versions.node}`)
if (quick) console.log('These counts are too small to quote.')

const measured = []
const failed = []
for (const suite of positionals.length > 0 ? positionals : suites) {
  const start = performance.now()
  try {
    const { rows, onRequest } = await import(new URL(`${suite}.js`, folder))
    if (onRequest && positionals.length === 0) {
      console.log(`\n${suite} runs only when it is named`)
      continue
    }
    for await (const row of rows({ quick })) {
      const rounds = Number(values.rounds ?? (quick ? 1 : (row.rounds ?? ROUNDS)))
      const results = await measure(row, rounds)
      measured.push({ row, rounds, results, verdicts: judge(row, results) })
      console.log(`\n${lines(measured.at(-1))}`)
    }
  } catch (error) {
    failed.push(suite)
    console.error(`\n${suite} failed: ${error.stack}`)
  }
  removeFolders()
  console.log(`\n${suite} took ${Math.round((performance.now() - start) / 1000)} s`)
}

const verdicts = measured.flatMap((row) => row.verdicts)
console.log(`\n${table(measured)}`)
console.log(`\n${verdicts.filter(({ isMet }) => isMet).length} of ${verdicts.length} goals met`)
if (failed.length > 0) console.error(`Rows are missing, as these failed: ${failed.join(', ')}`)
process.exit(failed.length > 0 ? 1 : 0)
