// Compiles sdk/ to dist/, with the registries' hosts beside it.
import fs from 'node:fs'
import path from 'node:path'
import { parseArgs } from 'node:util'
import { ASKED_OF, askRegistryHosts } from './registry-hosts.js'
import { fail, node, readJson, root, writeJson } from './shell.js'

const { values: options } = parseArgs({
  options: {
    out: { type: 'string', default: path.join(root, 'dist') },
    // A package that others will install must hold the whole of DEFAULT_EGRESS_ALLOW.
    'require-hosts': { type: 'boolean' },
  },
})

const missingFrom = (hosts) => Object.keys(ASKED_OF).filter((entry) => !hosts[entry])

function writeRegistryHosts(file) {
  const known = fs.existsSync(file) ? readJson(file) : {}
  if (missingFrom(known).length === 0) return

  const hosts = askRegistryHosts()
  const missing = missingFrom(hosts)
  if (missing.length > 0) {
    const programs = [...new Set(missing.map((entry) => ASKED_OF[entry]))].join(' and ')
    const message = `DEFAULT_EGRESS_ALLOW lacks ${missing.join(', ')}: install ${programs}, then build again`
    if (options['require-hosts']) fail(message)
    console.warn(`warning: ${message}`)
  }
  writeJson(file, hosts)
}

const out = path.resolve(options.out)
fs.mkdirSync(out, { recursive: true })
writeRegistryHosts(path.join(out, 'registry-hosts.json'))
node('node_modules/typescript/bin/tsc', ['--project', root, '--outDir', out])
