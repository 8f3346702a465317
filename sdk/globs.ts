import { lazy, load } from './lazy.js'

export type PathTest = (path: string) => boolean

const picomatch = lazy<typeof import('picomatch')>(() => load('picomatch'))

function anyOf(globs: string[]): PathTest {
  const matches = picomatch()(globs, { dot: true, nonegate: true })
  return (path) => matches(path)
}

/** A glob from the root, which also covers all that lies under a directory it names. */
export function pathOrUnder(glob: string): PathTest {
  const bare = glob.replace(/^\.(\/|$)/, '').replace(/\/$/, '')
  if (bare === '') return () => true
  const matches = anyOf([bare, `${bare}/**/*`])
  // Real names hold glob characters, as `app/[id]/(admin)` does.
  return (path) => path === bare || path.startsWith(`${bare}/`) || matches(path)
}

function gitignoreRule(pattern: string): PathTest {
  const name = pattern.replace(/\/$/, '')
  const glob = name.includes('/') ? name.replace(/^\.?\//, '') : `**/${name}`
  if (name === '' || glob === '') return () => false
  return anyOf(pattern.endsWith('/') ? [`${glob}/**/*`] : [glob, `${glob}/**/*`])
}

/**
 * Selects files by patterns anchored as in gitignore. The last match wins and `!` excludes. Files
 * start included only if no pattern is positive.
 */
export function orderedGlobs(patterns: readonly string[]): PathTest {
  const rules = patterns.map((pattern) => {
    const include = !pattern.startsWith('!')
    return { include, matches: gitignoreRule(include ? pattern : pattern.slice(1)) }
  })
  const byDefault = !rules.some((rule) => rule.include)
  return (path) => rules.findLast((rule) => rule.matches(path))?.include ?? byDefault
}
