// A team server with many runs: its first page in Chromium, and live updates for many viewers.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import fs from 'node:fs'
import path from 'node:path'
import { chromium } from 'playwright-core'
import { timed } from '../figures.js'
import { under } from '../goals.js'
import { folder, run } from '../project.js'
import { firstPage, history } from './studio.js'

export const onRequest = true

const REEVAL = 'node_modules/reeval/dist/bin.js'

/** A server to which `count` runs have been pushed. */
async function team(count, stops) {
  const cwd = await history(count)
  const data = path.join(folder(), 'data')
  const command = [REEVAL, 'server', '--data', data]
  const stdio = ['ignore', 'pipe', 'inherit']
  const server = spawn(process.execPath, [...command, '--port', '0'], { cwd, stdio })
  stops.push(() => server.kill('SIGKILL'))
  const url = String(await once(server.stdout, 'data')).match(/(http\S+)\//)[1]
  const key = (await run([process.execPath, ...command, 'keys', 'create', 'ana'], { cwd })).trim()
  const env = { ...process.env, REEVAL_URL: url, REEVAL_API_KEY: key, REEVAL_PROJECT: 'shop' }
  // They were made with no key, so they go only when named.
  const records = fs
    .readdirSync(path.join(cwd, 'evals/.history'))
    .filter((it) => it.endsWith('.json'))
  const files = records.map((name) => `evals/.history/${name}`)
  await run([process.execPath, REEVAL, 'push', ...files], { cwd, env })
  return { link: `${url}/projects/shop/`, key, runs: path.join(data, 'projects/shop/.reeval/runs') }
}

/** Signed in, with nothing cached. */
async function open(browser, { link, key }) {
  const page = await browser.newPage()
  await page.request.post(link, { form: { key }, maxRedirects: 0 })
  return firstPage(link, page).finally(() => page.close())
}

/** From a change to the newest run until every viewer has heard, and fetched what a page would. */
async function update({ link, key, runs }, viewers) {
  const get = (target) => fetch(link + target, { headers: { authorization: `Bearer ${key}` } })
  const follow = async () => (await get('api/events')).body.getReader()
  const streams = await Promise.all(Array.from({ length: viewers }, follow))
  const catchUp = async (stream) => {
    await stream.read()
    const { months } = await (await get('data/index/manifest.json')).json()
    await (await get(`data/index/${months[1] ?? months[0]}.json`)).arrayBuffer()
  }
  const records = fs.readdirSync(runs).filter((name) => name.endsWith('.json'))
  fs.utimesSync(path.join(runs, records.sort().at(-1)), new Date(), new Date())
  const ms = await timed(() => Promise.all(streams.map(catchUp)))
  await Promise.all(streams.map((stream) => stream.cancel()))
  // Until the server's watch has ended, so that each round starts a whole period before its poll.
  await new Promise((resolve) => setTimeout(resolve, 1000))
  return ms
}

export async function* rows({ quick }) {
  const executablePath =
    process.env.REEVAL_BROWSER || (await run(['sh', '-c', 'command -v chromium'])).trim()
  const args = ['--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1']
  const browser = await chromium.launch({ executablePath, args })
  const stops = [() => browser.close()]
  try {
    const [count, viewers] = quick ? [20, 5] : [1000, 100]
    const [many, one] = [await team(count, stops), await team(1, stops)]
    yield {
      name: `A team server's first page, ${count} runs`,
      unit: 'ms',
      goals: [under(300)],
      contenders: { reeval: () => open(browser, many), 'with one run': () => open(browser, one) },
    }
    yield {
      name: `A change reaching ${viewers} viewers of ${count} runs, with a whole 400 ms poll`,
      unit: 'ms',
      contenders: { reeval: () => update(many, viewers), 'one viewer': () => update(many, 1) },
    }
  } finally {
    await Promise.all(stops.map((stop) => stop()))
  }
}
