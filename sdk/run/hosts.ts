import { check } from '../arguments.js'
import { addon } from '../native.js'

export interface Endpoint {
  host: string
  port: number
}

/** A host pattern as `allow` takes it, or a RegExp that is tried on `host` and on `host:port`. */
export function hostTest(pattern: string | RegExp): (endpoint: Endpoint) => boolean {
  if (pattern instanceof RegExp) {
    return ({ host, port }) => [host, `${host}:${port}`].some((text) => text.search(pattern) >= 0)
  }
  check(typeof pattern === 'string', 'a host pattern', 'a string or a RegExp', pattern)
  // Throws for a malformed pattern, also when there is nothing to try it on.
  addon.hostMatches(pattern, 'localhost', 80)
  return ({ host, port }) => addon.hostMatches(pattern, host, port)
}
