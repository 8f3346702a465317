import { readdirSync, realpathSync, statSync } from 'node:fs'
import { join, posix } from 'node:path'
import { check, checkKeys, checkText } from '../arguments.js'
import { orderedGlobs, type PathTest } from '../globs.js'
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

function* walk(
  root: string,
  ignored: PathTest,
  under = '',
  parents: string[] = [],
): Generator<string> {
  const dir = join(root, under)
  const real = realpathSync(dir)
  if (parents.includes(real)) throw new Error(`directory(): the link ${dir} leads back to ${real}`)
  for (const name of readdirSync(dir).sort()) {
    const path = posix.join(under, name)
    if (name === '.git' || ignored(path)) continue
    const stat = statSync(join(root, path), { throwIfNoEntry: false })
    if (stat?.isFile()) yield path
    else if (ignored(`${path}/x`)) continue
    else if (stat?.isDirectory()) yield* walk(root, ignored, path, [...parents, real])
    else if (!stat) throw new Error(`directory(): ${join(root, path)} is a broken link`)
  }
}

/**
 * Every file under a directory, as `files`. It follows links, drops `.git`, and does not read
 * `.gitignore`.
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
  if (!statSync(root, { throwIfNoEntry: false })?.isDirectory()) {
    throw new Error(`directory(): there is no directory at ${root}`)
  }

  const ignored = defaultIgnores ? orderedGlobs(DEFAULT_DIRECTORY_IGNORES) : () => false
  const files = [...walk(root, ignored)].filter(orderedGlobs(glob))
  if (files.length === 0) {
    throw new Error(
      `directory(): no file in ${root} matches. Check \`glob\` and \`defaultIgnores\`.`,
    )
  }
  // Not `join`, which would hide a `..` from the planner.
  const prefix = into.replace(/^\.(\/|$)/, '').replace(/([^/])$/, '$1/')
  return Object.fromEntries(
    files.map((file) => [prefix + file, { kind: 'file', path: join(root, file) }]),
  )
}
