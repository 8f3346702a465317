// An eval file's local imports, whose hashes decide whether two runs are comparable.
import { existsSync } from 'node:fs'
import { isBuiltin } from 'node:module'
import { dirname, sep } from 'node:path'
import { fileURLToPath } from 'node:url'
import type { Jiti } from 'jiti'
import type { SuiteFile } from '../generated/suite.js'
import { load } from '../lazy.js'
import { readText } from './text.js'

// Read from the text, because a helper that is already loaded leaves no trace of its next
// importer. A match inside a string or comment counts only if it names a real file.
const IMPORT = /\b(?:from|import|require)\s*\(?\s*(['"])([^'"\n]+)\1/g
// A call that this misses learns of a missing key when it is made, as an infra error.
const JUDGE_CALL = /\bjudge\s*\(|\.judge\b/
const SCRIPT = /\.[cm]?[jt]sx?$/
const LOADABLE = /^file:.*\.([cm]?[jt]sx?|json)$/
const DEPENDENCY = /[\\/]node_modules[\\/]/
const OWN = /^reeval(\/|$)/

/** Whether an import is of reeval or of Node, and so of none of the project's files. */
export function isProvided(specifier: string): boolean {
  return OWN.test(specifier) || isBuiltin(specifier)
}

interface Source {
  imports: string[]
  callsJudge: boolean
}

const sources = new Map<string, Source>()

function read(file: string, resolverIn: (dir: string) => Jiti): Source {
  let source = sources.get(file)
  if (source) return source
  const whole = readText(file)
  const text = SCRIPT.test(file) ? whole : ''
  source = { imports: [], callsJudge: JUDGE_CALL.test(text) }
  for (const [, , specifier = ''] of text.matchAll(IMPORT)) {
    if (isProvided(specifier)) continue
    const url = resolverIn(dirname(file)).esmResolve(specifier, { try: true })
    if (url && LOADABLE.test(url) && !DEPENDENCY.test(url)) source.imports.push(fileURLToPath(url))
  }
  sources.set(file, source)
  return source
}

export function sourcesOf(
  file: string,
  resolverIn: (dir: string) => Jiti,
): Pick<SuiteFile, 'sources' | 'callsJudge'> {
  const found = new Set([file])
  let callsJudge = false
  for (const path of found) {
    const source = read(path, resolverIn)
    callsJudge ||= source.callsJudge
    for (const imported of source.imports) found.add(imported)
  }
  return { sources: [...found], callsJudge }
}

/** Checks the encoding of what was loaded by a computed name, which no text shows. */
export function checkOtherImports(root: string): void {
  for (const file of Object.keys(load.cache)) {
    const isLocal = file.startsWith(root + sep) && !DEPENDENCY.test(file.slice(root.length))
    if (isLocal && !sources.has(file) && LOADABLE.test(`file:${file}`) && existsSync(file))
      readText(file)
  }
}
