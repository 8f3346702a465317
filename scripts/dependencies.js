// Lets one command work on a fresh clone. Imports nothing that needs installing.
import fs from 'node:fs'
import path from 'node:path'
import { readJson, root, run } from './shell.js'

/** Runs `npm install` unless each direct dependency is there at its locked version. */
export function installDependencies() {
  const { packages } = readJson('package-lock.json')
  const isCurrent = (name) => {
    const manifest = path.join(root, 'node_modules', name, 'package.json')
    return (
      fs.existsSync(manifest) &&
      readJson(manifest).version === packages[`node_modules/${name}`].version
    )
  }
  const { dependencies, devDependencies } = packages['']
  if (Object.keys({ ...dependencies, ...devDependencies }).every(isCurrent)) return
  run('npm', ['install', '--no-save', '--include=dev', '--ignore-scripts', '--loglevel=error'])
}
