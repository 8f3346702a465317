import { join } from 'node:path'
import { messageOf } from '../errors.js'
import { load } from '../lazy.js'
import { readText } from './text.js'

/** The variables that were set before any file was loaded. */
export const shellNames = Object.keys(process.env)

/** A file's variables, or null if there is no such file. */
export function readEnvFile(path: string): Record<string, string> | null {
  let text: string
  try {
    text = readText(path, path)
  } catch (error) {
    // A folder named .env is a Python environment.
    const { code } = error as NodeJS.ErrnoException
    if (code === 'ENOENT' || code === 'EISDIR') return null
    throw code ? new Error(`can't read ${path}: ${messageOf(error)}`) : error
  }
  return (load('dotenv') as typeof import('dotenv')).parse(text)
}

export function loadEnv(root: string): NodeJS.ProcessEnv {
  for (const name of ['.env.local', '.env']) {
    for (const [key, value] of Object.entries(readEnvFile(join(root, name)) ?? {})) {
      process.env[key] ??= value
    }
  }
  return { ...process.env }
}
