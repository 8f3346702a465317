// The part of a patch that is worth a model's attention.
import type { PathTest } from '../globs.js'

const GENERATED_DIRECTORY =
  /^(?:.*?\/)??(?:node_modules|bower_components|dist|coverage|\.next|\.nuxt|\.turbo|\.cache|__pycache__|\.?venv)\/|^(?:build|target|vendor)\//
const LOCKFILE =
  /(?:^|\/)(?:package-lock\.json|npm-shrinkwrap\.json|yarn\.lock|pnpm-lock\.yaml|bun\.lockb?)$/
const SOURCE_MAP = /\.(?:[cm]?[jt]s|css)\.map$/
const BINARY = /^(?:Binary files .* differ|GIT binary patch)$/m
const LONG_CHANGED_LINE = /^[+-][^\n]{1001}/m
const ESCAPES: Record<string, string> = {
  a: '\x07',
  b: '\b',
  f: '\f',
  n: '\n',
  r: '\r',
  t: '\t',
  v: '\v',
}

/** The path in `diff --git a/<path> b/<path>`, where both halves may be quoted as in C. */
function pathOf(section: string): string {
  const halves = section.slice('diff --git '.length, section.indexOf('\n'))
  const second = halves.slice((halves.length + 1) / 2)
  if (!second.startsWith('"')) return second.slice(2)
  const bytes = Buffer.from(second.slice(3, -1))
    .toString('latin1')
    .replace(/\\([0-7]{3}|.)/g, (_, code: string) =>
      code.length === 3 ? String.fromCharCode(Number.parseInt(code, 8)) : (ESCAPES[code] ?? code),
    )
  return Buffer.from(bytes, 'latin1').toString()
}

/** The dependency or build directory that holds a path, with its slash. */
export function generatedDirectory(path: string): string | undefined {
  return GENERATED_DIRECTORY.exec(path)?.[0]
}

function marker(path: string, section: string): string | undefined {
  const directory = generatedDirectory(path)
  if (directory) return `[left out: ${directory} (dependencies or build output)]\n`
  const why =
    (LOCKFILE.test(path) && 'a lockfile') ||
    (SOURCE_MAP.test(path) && 'a source map') ||
    (BINARY.test(section) && 'binary') ||
    (LONG_CHANGED_LINE.test(section) && 'a line of over 1,000 characters')
  return why ? `[left out: ${path} (${why})]\n` : undefined
}

export function diffForModel(patch: string, shown: PathTest): string {
  // Not /^/m, which also takes a carriage return inside a file for the start of a line.
  const sections = patch.split(/(?<=\n)(?=diff --git )/).filter(Boolean)
  const parts = sections.flatMap((section) => {
    const path = pathOf(section)
    return shown(path) ? [marker(path, section) ?? section] : []
  })
  return [...new Set(parts)].join('')
}
