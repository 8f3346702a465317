// Finds the author's code in a stack trace.
import { readFileSync } from 'node:fs'
import { dirname, isAbsolute, relative, resolve, sep } from 'node:path'
import { fileURLToPath } from 'node:url'

export interface Place {
  file: string
  line: number
}

const SDK_DIR = dirname(fileURLToPath(import.meta.url)) + sep
const DEPENDENCY = /[\\/]node_modules[\\/]/
const FRAME = /^\s+at (?:.*? \((.+):(\d+):\d+\)|(?:async )?(.+):(\d+):\d+)$/gm
const FRAME_CONTEXT_LINES = 2
const FRAME_WIDTH = 160

let root = process.cwd()

export function setProjectRoot(path: string): void {
  root = path
}

/** A path as messages and the record give it. */
export function fromRoot(file: string): string {
  return relative(root, file).replaceAll(sep, '/')
}

function* placesIn(stack: string): Generator<Place> {
  for (const match of stack.matchAll(FRAME)) {
    const name = match[1] ?? match[3] ?? ''
    const file = name.startsWith('file://') ? fileURLToPath(name) : name
    if (!isAbsolute(file)) continue
    const place = { file: resolve(file), line: Number(match[2] ?? match[4]) }
    if (!place.file.startsWith(SDK_DIR)) yield place
  }
}

/** The innermost frame in the project's own code. By default, of the current stack. */
export function authorPlace(stack = new Error().stack): Place | undefined {
  for (const place of placesIn(String(stack))) {
    if (!DEPENDENCY.test(relative(root, place.file))) return place
  }
  return undefined
}

/** The file that called into the SDK, which may be in a package of shared environments. */
export function callerFile(): string | undefined {
  for (const { file } of placesIn(String(new Error().stack))) return file
  return undefined
}

const sources = new Map<string, string[]>()

function linesOf(file: string): string[] {
  let lines = sources.get(file)
  if (!lines) {
    try {
      lines = readFileSync(file, 'utf8').trimEnd().split(/\r?\n/)
    } catch {
      lines = []
    }
    sources.set(file, lines)
  }
  return lines
}

export function lineAt({ file, line }: Place): string {
  return linesOf(file)[line - 1] ?? ''
}

/** `<file>:<line>:<column>`. Compiling keeps lines and moves columns, so this is where the line's text starts. */
export function describePlace({ file, line }: Place): string {
  const column = Math.max(0, lineAt({ file, line }).search(/\S/)) + 1
  return `${fromRoot(file)}:${line}:${column}`
}

export function codeFrame({ file, line }: Place): string | undefined {
  const first = Math.max(1, line - FRAME_CONTEXT_LINES)
  const shown = linesOf(file).slice(first - 1, line + FRAME_CONTEXT_LINES)
  const width = String(first + shown.length - 1).length
  const rows = shown.map((text, index) => {
    const number = first + index
    const gutter = `${number === line ? '>' : ' '} ${String(number).padStart(width)} |`
    return `${gutter} ${text.slice(0, FRAME_WIDTH)}`.trimEnd()
  })
  return rows.join('\n') || undefined
}
