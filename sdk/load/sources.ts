// An eval file's local imports, whose hashes decide whether two runs are comparable.
import { readFileSync } from 'node:fs'
import { isBuiltin } from 'node:module'
import { dirname } from 'node:path'
import { fileURLToPath } from 'node:url'
import type { Jiti } from 'jiti'

// Read from the text, because a helper that is already loaded leaves no trace of its next
// importer. A match inside a string or comment counts only if it names a real file.
const IMPORT = /\b(?:from|import|require)\s*\(?\s*(['"])([^'"\n]+)\1/g
const SCRIPT = /\.[cm]?[jt]sx?$/
const LOADABLE = /^file:.*\.([cm]?[jt]sx?|json)$/
const DEPENDENCY = /[\\/]node_modules[\\/]/
const OWN = /^reeval(\/|$)/

const imports = new Map<string, string[]>()

function importsOf(file: string, resolverIn: (dir: string) => Jiti): string[] {
  let found = imports.get(file)
  if (found) return found
  found = []
  const text = SCRIPT.test(file) ? readFileSync(file, 'utf8') : ''
  for (const [, , specifier = ''] of text.matchAll(IMPORT)) {
    if (OWN.test(specifier) || isBuiltin(specifier)) continue
    const url = resolverIn(dirname(file)).esmResolve(specifier, { try: true })
    if (url && LOADABLE.test(url) && !DEPENDENCY.test(url)) found.push(fileURLToPath(url))
  }
  imports.set(file, found)
  return found
}

export function sourcesOf(file: string, resolverIn: (dir: string) => Jiti): string[] {
  const sources = new Set([file])
  for (const source of sources) {
    for (const imported of importsOf(source, resolverIn)) sources.add(imported)
  }
  return [...sources]
}
