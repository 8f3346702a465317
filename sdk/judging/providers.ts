// The AI SDK's model for a `provider/model`, at the endpoint that the core has chosen.
import type { Endpoint } from '../generated/judging.js'
import { lazy } from '../lazy.js'
import { jev } from './jev.js'
import type { DecisionModel, LanguageModel } from './types.js'

/** Node's own `fetch` ignores `HTTPS_PROXY`, and many users sit behind a company proxy. */
const proxiedFetch = lazy(async () => {
  const undici = await import('undici')
  const dispatcher = new undici.EnvHttpProxyAgent()
  const send = (url: string, init: object) => undici.fetch(url, { ...init, dispatcher })
  return send as unknown as typeof fetch
})

/** Holds OpenRouter to one provider of the model, so that scores stay comparable. */
function withoutFallbacks(send: typeof fetch): typeof fetch {
  return (url, init) => {
    const body = { ...JSON.parse(String(init?.body)), provider: { allow_fallbacks: false } }
    return send(url, { ...init, body: JSON.stringify(body) })
  }
}

export async function modelAt(
  name: string,
  { router, apiKey, baseUrl: baseURL }: Endpoint,
): Promise<LanguageModel | DecisionModel> {
  const [provider = '', ...rest] = name.split('/')
  const model = rest.join('/')
  const pinProvider = router.kind === 'openrouter' && !router.fallbacks
  const fetch = pinProvider ? withoutFallbacks(await proxiedFetch()) : await proxiedFetch()
  const settings = { apiKey, baseURL, fetch }

  if (provider === 'typesafe-ai') return jev(model, router.kind, settings)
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
