// Which router and key serve a `provider/model`, and the model that results.
import type { Route } from '../generated/planned.js'
import { lazy } from '../lazy.js'
import { type DecisionRoute, jev } from './jev.js'
import type { DecisionModel, LanguageModel } from './types.js'

export interface Routing {
  routes: Route[]
  /** The kind of the router that is pinned. */
  pinned?: string | null
}

const SCORING_PROVIDER = 'typesafe-ai'

/** Where each provider and router is, unless its route names another address. */
const ADDRESSES: Record<string, string> = {
  anthropic: 'https://api.anthropic.com/v1',
  openai: 'https://api.openai.com/v1',
  google: 'https://generativelanguage.googleapis.com/v1beta',
  [SCORING_PROVIDER]: 'https://api.typesafe.ai/v1',
  vercel: 'https://ai-gateway.vercel.sh',
  openrouter: 'https://openrouter.ai',
}

/** Node's own `fetch` ignores `HTTPS_PROXY`, and many users sit behind a company proxy. */
const proxiedFetch = lazy(async () => {
  const undici = await import('undici')
  const dispatcher = new undici.EnvHttpProxyAgent()
  const send = (url: string, init: object) => undici.fetch(url, { ...init, dispatcher })
  return send as unknown as typeof fetch
})

function chooseRoute(name: string, provider: string, { routes, pinned }: Routing) {
  const candidates = routes.filter(
    (route) =>
      (route.provider ?? provider) === provider &&
      (pinned ?? route.router.kind) === route.router.kind,
  )
  for (const { router, keys, address, provider: only } of candidates) {
    const apiKey = keys.map((key) => process.env[key]?.trim()).find(Boolean)
    const usual = ADDRESSES[only ?? router.kind] as string
    const baseURL = ((address && process.env[address]) || usual).replace(/\/$/, '')
    if (apiKey) return { router, apiKey, baseURL }
  }
  const keys = candidates.flatMap((route) => route.keys)
  throw new Error(
    keys.length > 0
      ? `${name} needs a key. Set ${keys.join(' or ')}.`
      : `no gateway serves ${name}. Add ${pinned ?? 'vercel'}() to the config's \`gateway\`.`,
  )
}

/** Holds OpenRouter to one provider of the model, so that scores stay comparable. */
function withoutFallbacks(send: typeof fetch): typeof fetch {
  return (url, init) => {
    const body = { ...JSON.parse(String(init?.body)), provider: { allow_fallbacks: false } }
    return send(url, { ...init, body: JSON.stringify(body) })
  }
}

/** Throws if no router with a key can serve it. */
export async function routedModel(
  name: string,
  routing: Routing,
): Promise<LanguageModel | DecisionModel> {
  const [provider = '', ...rest] = name.split('/')
  const model = rest.join('/')
  const { router, apiKey, baseURL } = chooseRoute(name, provider, routing)
  const pinProvider = router.kind === 'openrouter' && !router.fallbacks
  const fetch = pinProvider ? withoutFallbacks(await proxiedFetch()) : await proxiedFetch()
  const settings = { apiKey, baseURL, fetch }

  if (provider === SCORING_PROVIDER)
    return jev(model, router.kind, settings satisfies DecisionRoute)
  if (router.kind === 'vercel') {
    const { createGateway } = await import('@ai-sdk/gateway')
    return createGateway({ ...settings, baseURL: `${baseURL}/v3/ai` }).languageModel(name)
  }
  if (router.kind === 'direct' && provider === 'anthropic') {
    return (await import('@ai-sdk/anthropic')).createAnthropic(settings)(model)
  }
  if (router.kind === 'direct' && provider === 'google') {
    return (await import('@ai-sdk/google')).createGoogleGenerativeAI(settings)(model)
  }
  const { createOpenAI } = await import('@ai-sdk/openai')
  if (router.kind === 'direct') return createOpenAI(settings)(model)
  return createOpenAI({ ...settings, baseURL: `${baseURL}/api/v1` }).chat(name)
}
