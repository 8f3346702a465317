// Model routers. They have nothing to do with the egress gateway.
import { descriptor } from './author/descriptor.js'
import type { Router } from './generated/harness.js'

export type { Router }

/** Any that are given go on to the planner, which refuses them by name. */
type NoOptions = Record<string, never>

/** Each provider's own API, with its own key. */
export function direct(options?: NoOptions): Router {
  return descriptor({ kind: 'direct' }, options as object)
}

/** Vercel's AI Gateway, with `AI_GATEWAY_API_KEY` or else `VERCEL_OIDC_TOKEN`. */
export function vercel(options?: NoOptions): Router {
  return descriptor({ kind: 'vercel' }, options as object)
}

/**
 * OpenRouter, with `OPENROUTER_API_KEY`.
 *
 * @example
 * export default defineConfig({ gateway: [direct(), openrouter()] })
 */
export function openrouter(options?: Pick<Router, 'fallbacks'>): Router {
  return descriptor({ kind: 'openrouter' }, options)
}

/** Not built. A config that lists it is refused. */
export function vertex(options?: Record<string, unknown>): Router {
  return descriptor({ kind: 'vertex' }, options) as unknown as Router
}
