// Times reeval beside its limits and peers. docs/performance.md gives the method.
//
// A suite is a module of bench/suites whose `rows(settings)` yields, one after another:
//
//   { name, unit, goal?, higherIsBetter?, contenders: { reeval: async () => figure, other: … } }
//
// The first contender is the one that is compared with each of the others.
import fs from 'node:fs'
import os from 'node:os'
import { parseArgs } from 'node:util'
import { format, summarise } from './figures.js'

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { rounds: { type: 'string' }, quick: { type: 'boolean', default: false } },
})
const folder = new URL('suites/', import.meta.url)
const suites = fs.readdirSync(folder).flatMap((file) => file.match(/^(.+)\.js$/)?.[1] ?? [])
const rounds = Number(values.rounds ?? (values.quick ? 1 : 5))

if (!Number.isInteger(rounds) || rounds < 1 || positionals.some((name) => !suites.includes(name))) {
  console.error(`usage: npm run bench -- [${suites.join('|')}]... [--rounds N] [--quick]`)
  process.exit(2)
}

/** Takes the contenders in turn, so that a change in the machine's load falls on them all. */
async function measure(contenders) {
  const names = Object.keys(contenders)
  const samples = Object.fromEntries(names.map((name) => [name, []]))
  // This round builds images and fills caches.
  for (const name of names) await contenders[name]()
  for (let round = 0; round < rounds; round++) {
    for (const name of round % 2 ? names.toReversed() : names) {
      samples[name].push(await contenders[name]())
    }
  }
  return names.map((name) => ({ name, ...summarise(samples[name]) }))
}

const memory = Math.round(os.totalmem() / 2 ** 30)
console.log(`${os.availableParallelism()} x ${os.cpus()[0].model}, ${memory} GB`)
console.log(`${os.type()} ${os.release()}, Node ${process.versions.node}`)
console.log(`median (least to most) of ${rounds}${values.quick ? ', too small to quote' : ''}`)

for (const suite of positionals.length > 0 ? positionals : suites) {
  const { rows } = await import(new URL(`${suite}.js`, folder))
  for await (const row of rows({ quick: values.quick })) {
    console.log(`\n${format(row, await measure(row.contenders))}`)
  }
}
process.exit()
