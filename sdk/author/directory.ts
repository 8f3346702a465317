import { join } from 'node:path'
import { check, checkKeys, checkText } from '../arguments.js'
import { addon } from '../native.js'
import type { HostFile } from './builders.js'
import { DEFAULT_DIRECTORY_IGNORES } from './defaults.js'
import { hostPath } from './descriptor.js'

export interface DirectoryOptions {
  /** Where the files go: relative to the workspace, or starting with `~/`. */
  into?: string
  /** Patterns anchored as in gitignore. The last match wins, and `!` excludes. */
  glob?: readonly string[]
  /** Whether to leave out `DEFAULT_DIRECTORY_IGNORES`. Default true. */
  defaultIgnores?: boolean
}

/**
 * Every file under a directory, as `files`. It follows links and does not read `.gitignore`.
 * Private files such as `.env.local` are left out, unless git tracks them.
 *
 * @example
 * files: { ...directory('./fixtures/app', { glob: ['!*.test.ts'] }), 'NOTES.md': 'Be brief.' }
 */
export function directory(
  path: string | URL,
  options: DirectoryOptions = {},
): Record<string, HostFile> {
  checkKeys('directory()', options, ['into', 'glob', 'defaultIgnores'])
  const { into = '', glob = [], defaultIgnores = true } = options
  const globsOk = Array.isArray(glob) && glob.every((one) => typeof one === 'string' && one !== '')
  check(globsOk, 'directory(): glob', 'a list of patterns', glob)
  check(typeof into === 'string', 'directory(): into', 'a path', into)
  check(
    typeof defaultIgnores === 'boolean',
    'directory(): defaultIgnores',
    'a boolean',
    defaultIgnores,
  )
  const root = hostPath(path)
  checkText('directory(): the path', root)
  const ignores = defaultIgnores ? [...DEFAULT_DIRECTORY_IGNORES] : []
  const { files, warnings } = addon.listDirectory(root, String(path), [...glob], ignores)
  // On every file, since any of them may be replaced or dropped before the planner reads them.
  const remarks = warnings.length > 0 && { warnings }
  // Not `join`, which would hide a `..` from the planner.
  const prefix = into.replace(/^\.(\/|$)/, '').replace(/([^/])$/, '$1/')
  return Object.fromEntries(
    files.map((file) => [prefix + file, { kind: 'file', path: join(root, file), ...remarks }]),
  )
}
