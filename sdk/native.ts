// Finds and loads the Rust addon. Every command pays for this file, so it imports little.
import { closeSync, existsSync, fstatSync, openSync, readFileSync, readSync } from 'node:fs'
import { createRequire } from 'node:module'
import { dirname, join } from 'node:path'
import { fileURLToPath } from 'node:url'
import type * as Addon from '../index.js'

const ADDON = 'reeval.node'
const REINSTALL = 'Delete node_modules and install again; in a checkout, run `npm run build`.'

const require = createRequire(import.meta.url)
const packageRoot = fileURLToPath(new URL('..', import.meta.url))

/** The platform as the folders under npm/ name it. */
function currentPlatform(): string {
  const base = `${process.platform}-${process.arch}`
  if (process.platform === 'win32') return `${base}-msvc`
  if (process.platform !== 'linux') return base
  // The C library that this Node runs on, whichever others are installed.
  const musl = readFileSync('/proc/self/maps', 'latin1').includes('/ld-musl-')
  return `${base}-${musl ? 'musl' : 'gnu'}`
}

const platform = currentPlatform()

/** The addon could not be loaded. The message is complete, so print it without a stack. */
class AddonError extends Error {
  override name = 'AddonError'

  constructor(why: string, fix: string, cause?: unknown) {
    super(`can't load the native binary for ${platform}: ${why}\n${fix}`, { cause })
  }
}

function firstLine(error: unknown): string {
  return String(error instanceof Error ? error.message : error).split('\n', 1)[0] ?? ''
}

function findBinDir(): string {
  const built = join(packageRoot, 'npm', platform)
  if (existsSync(join(built, ADDON))) return built

  const name = `reeval-${platform}`
  const { version } = require('../package.json') as { version: string }
  let manifest: string
  try {
    manifest = require.resolve(`${name}/package.json`)
  } catch (error) {
    throw new AddonError(
      `${join(built, ADDON)} doesn't exist, and neither does the package ${name} (${firstLine(error)})`,
      `Install ${name}@${version} beside reeval, with optional dependencies on. A node_modules ` +
        'made on another platform lacks it. In a checkout, run `npm run build`.',
      error,
    )
  }
  const installed = (require(manifest) as { version: string }).version
  if (installed !== version) {
    throw new AddonError(`${manifest} is version ${installed}, and reeval is ${version}`, REINSTALL)
  }
  return dirname(manifest)
}

/** Linux maps a cut-off library without complaint, then kills the process with SIGBUS. */
function refuseTruncatedElf(file: string): void {
  const header = Buffer.alloc(64)
  const fd = openSync(file, 'r')
  try {
    readSync(fd, header)
    if (header.toString('latin1', 0, 4) !== '\x7fELF') return
    // The section table comes last: its offset, plus the size of an entry times their number.
    const whole =
      Number(header.readBigUInt64LE(40)) + header.readUInt16LE(58) * header.readUInt16LE(60)
    const { size } = fstatSync(fd)
    if (size < whole) throw new Error(`the file is cut off after ${size} of ${whole} bytes`)
  } finally {
    closeSync(fd)
  }
}

function load(file: string): typeof Addon {
  try {
    refuseTruncatedElf(file)
    return require(file) as typeof Addon
  } catch (error) {
    const why = firstLine(error)
    throw new AddonError(why.includes(file) ? why : `${file}: ${why}`, REINSTALL, error)
  }
}

/** The folder that holds the addon and the guests. */
export const binDir: string = findBinDir()

export const addon: typeof Addon = load(join(binDir, ADDON))
