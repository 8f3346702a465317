#!/usr/bin/env node
// The command line belongs to the core. This starts it and answers its calls.

import { lazy, load } from './lazy.js'

// Eval code gets a `process.exit` that only fails its own attempt.
const exit = process.exit.bind(process)

type Pipe = { _handle?: { setBlocking?(blocking: boolean): void } }

async function main(): Promise<number> {
  const { addon, binDir }: typeof import('./native.js') = load('./native.js')
  // The core writes to these directly, and Node makes pipes non-blocking.
  for (const stream of [process.stdout, process.stderr]) {
    ;(stream as Pipe)._handle?.setBlocking?.(true)
  }
  const host = lazy<typeof import('./host.js')>(() => load('./host.js'))
  const launch = { binDir, distDir: import.meta.dirname, nodeVersion: process.versions.node }
  return addon.main(process.argv.slice(2), launch, (message) => host().answer(message))
}

const write = process.stderr.write.bind(process.stderr)
main().then(exit, (error: Error) => {
  write(`reeval: ${error.name === 'AddonError' ? error.message : error.stack}\n`)
  exit(3)
})
