// One Chromium for the whole run. It has no network of its own: each page brings a proxy.
import { accessSync, constants } from 'node:fs'
import { delimiter, join } from 'node:path'
import type { Browser } from 'playwright-core'
import { InfraError, messageOf, SetupError } from '../errors.js'
import { atEndOfRun } from '../run/attempt.js'
import { current } from '../run/current.js'

const NAMES = [
  'chromium',
  'chromium-browser',
  'google-chrome-stable',
  'google-chrome',
  'microsoft-edge',
]
const INSTALLED = [
  '/Applications/Google Chrome.app/Contents/MacOS/Google Chrome',
  '/Applications/Chromium.app/Contents/MacOS/Chromium',
  'C:\\Program Files\\Google\\Chrome\\Application\\chrome.exe',
  'C:\\Program Files (x86)\\Microsoft\\Edge\\Application\\msedge.exe',
]

/** The browser runs the agent's code, so it gets none of the keys. */
const PASSED_ON =
  /^(PATH|HOME|USER|LANG|TZ|TMPDIR|TEMP|TMP|SYSTEMROOT|LOCALAPPDATA|LD_LIBRARY_PATH|(LC|XDG|FONTCONFIG)_\w+)$/i

/** Closes the ways out that a proxy does not cover: name look-ups, UDP and the browser's own traffic. */
const CONFINED = [
  '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
  '--force-webrtc-ip-handling-policy=disable_non_proxied_udp',
  '--webrtc-ip-handling-policy=disable_non_proxied_udp',
  '--disable-quic',
  '--no-pings',
]

function isProgram(path: string): boolean {
  try {
    accessSync(path, constants.X_OK)
    return true
  } catch {
    return false
  }
}

function findBrowser(playwrights: string): string {
  const { REEVAL_BROWSER: chosen, PATH = '' } = process.env
  if (chosen && !isProgram(chosen)) {
    throw new SetupError(
      `REEVAL_BROWSER is ${chosen}, which isn't a program. Give the path of Chromium or Chrome.`,
    )
  }
  const onPath = NAMES.flatMap((name) =>
    PATH.split(delimiter)
      .filter(Boolean)
      .map((dir) => join(dir, name)),
  )
  const found = chosen || [...onPath, ...INSTALLED, playwrights].find(isProgram)
  if (!found) {
    throw new SetupError(
      'c.capture needs Chromium or Chrome. Install one, or set REEVAL_BROWSER to its path.',
    )
  }
  return found
}

async function launch(): Promise<Browser> {
  const { chromium } = await import('playwright-core')
  const executablePath = findBrowser(chromium.executablePath())
  // Chromium refuses to use its sandbox as root.
  const chromiumSandbox = process.getuid?.() !== 0 && process.env.REEVAL_BROWSER_SANDBOX !== '0'
  const env = Object.fromEntries(
    Object.entries(process.env).filter(([name]) => PASSED_ON.test(name)),
  )
  const signals = { handleSIGINT: false, handleSIGTERM: false, handleSIGHUP: false }
  try {
    return await chromium.launch({
      executablePath,
      chromiumSandbox,
      env,
      args: CONFINED,
      ...signals,
    })
  } catch (error) {
    const message = messageOf(error)
    const fix =
      chromiumSandbox && /sandboxing failed|No usable sandbox/i.test(message)
        ? ' Its own sandbox is not available here; REEVAL_BROWSER_SANDBOX=0 runs it without.'
        : ''
    throw new (fix ? SetupError : InfraError)(
      `${executablePath} didn't start: ${message.split('\n', 1)[0]}${fix}`,
    )
  }
}

let shared: Promise<Browser> | undefined

export function browser(): Promise<Browser> {
  // It belongs to no attempt, not even the one that needed it first.
  shared ??= current.run(undefined, async () => {
    const forget = () => {
      shared = undefined
    }
    const launched = await launch().catch((error) => {
      forget()
      throw error
    })
    atEndOfRun.push(() => launched.close())
    return launched.on('disconnected', forget)
  })
  return shared
}
