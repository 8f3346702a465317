// Asks npm, yarn and pip for their built-in registries, which DEFAULT_EGRESS_ALLOW lists.
import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import { root, spawn } from './shell.js'

/** What to install so that each entry can be asked for. */
export const ASKED_OF = {
  npm: 'npm',
  yarn: 'the dev dependency yarn',
  pypi: 'Python with pip',
  pypiFiles: 'Python with pip',
}

const PIP_DEFAULTS = `from pip._internal.models.index import PyPI
print(PyPI.simple_url, 'https://' + PyPI.file_storage_domain)`

/** `{ npm, yarn, pypi, pypiFiles }`, each a host, or null if its program could not be asked. */
export function askRegistryHosts() {
  // An empty home and no settings, so that a company's mirror never ends up in a package.
  const home = fs.mkdtempSync(path.join(os.tmpdir(), 'reeval-build-'))
  const inherited = Object.entries(process.env).filter(([name]) => !/^(npm|yarn)_/i.test(name))
  const env = { ...Object.fromEntries(inherited), HOME: home, USERPROFILE: home, PREFIX: home }

  function ask(program, args, options = { env }) {
    const { status, stdout } = spawn(program, args, { cwd: home, ...options })
    const urls = status === 0 ? stdout.trim().split(/\s+/) : []
    return urls.filter((url) => URL.canParse(url)).map((url) => new URL(url).hostname)
  }

  try {
    const query = ['config', 'get', 'registry']
    const noSettings = ['user', 'global'].map((kind) => `--${kind}config=${path.join(home, kind)}`)
    const [npm = null] = ask('npm', [...query, ...noSettings])
    const yarnProgram = path.join(root, 'node_modules/yarn/bin/yarn.js')
    const [yarn = null] = ask(process.execPath, [yarnProgram, '--no-default-rc', ...query])
    const python = process.platform === 'win32' ? 'python' : 'python3'
    // These are constants, not settings, and Python's version managers need the real home.
    const [pypi = null, pypiFiles = null] = ask(python, ['-c', PIP_DEFAULTS], {})
    return { npm, yarn, pypi, pypiFiles }
  } finally {
    fs.rmSync(home, { recursive: true, force: true })
  }
}
