import { isUtf8 } from 'node:buffer'
import { readFileSync } from 'node:fs'
import { fromRoot } from '../stack.js'

/** A file's text. Node would read any other encoding as UTF-8, and replace what does not fit. */
export function readText(path: string, name = fromRoot(path)): string {
  const bytes = readFileSync(path)
  // UTF-16 with no byte order mark is valid UTF-8, with a zero beside each letter.
  if (!isUtf8(bytes) || bytes.subarray(0, 2).includes(0)) {
    throw new Error(`${name} isn't UTF-8 text. Save it with the UTF-8 encoding.`)
  }
  return new TextDecoder().decode(bytes)
}
