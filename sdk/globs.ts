import { lazy, load } from './lazy.js'

export type PathTest = (path: string) => boolean

export interface PathRule {
  include: boolean
  matches: PathTest
}

const picomatch = lazy<typeof import('picomatch')>(() => load('picomatch'))

function anyOf(globs: string[]): PathTest {
  const matches = picomatch()(globs, { dot: true, nonegate: true })
  return (path) => matches(path)
}

/** A glob from the root, which also covers all that lies under a directory it names. */
export function pathOrUnder(glob: string): PathTest {
  const bare = glob.replace(/^\.?(\/|$)/, '').replace(/\/$/, '')
  if (bare === '') return () => true
  const matches = anyOf([bare, `${bare}/**/*`])
  // Real names hold glob characters, as `app/[id]/(admin)` does.
  return (path) => path === bare || path.startsWith(`${bare}/`) || matches(path)
}

/** A path that a glob of names and stars matches. */
export function examplePath(glob: string): string {
  return glob.replace(/^\.?\/|\*\*\/|\/$/g, '').replace(/\*+/g, 'x')
}

/** A leading `!` excludes, unless it opens an extended glob. */
export function signed(pattern: string, read: (glob: string) => PathTest): PathRule {
  const include = !/^!(?!\()/.test(pattern)
  return { include, matches: read(include ? pattern : pattern.slice(1)) }
}

/** Files start included only if no rule includes. */
export function lastMatchWins(rules: PathRule[]): PathTest {
  const byDefault = !rules.some((rule) => rule.include)
  return (path) => rules.findLast((rule) => rule.matches(path))?.include ?? byDefault
}
