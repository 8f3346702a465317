// Asks the built reeval whether Docker can be used here.
import path from 'node:path'
import { root, spawn } from './shell.js'

/** `{ host }` if an engine answers and has the images of the project in `cwd`, else `{ why }`. */
export function findEngine(cwd) {
  const reeval = (args, stdio) =>
    spawn(process.execPath, [path.join(root, 'dist/bin.js'), ...args], { cwd, stdio })

  const doctor = reeval(['doctor', '--json'], ['ignore', 'pipe', 'inherit'])
  const docker = JSON.parse(doctor.stdout).checks.find((check) => check.id === 'docker')
  if (docker?.status !== 'ok') return { why: docker?.summary ?? 'the project does not load' }
  if (reeval(['image', 'build'], 'inherit').status !== 0) {
    return { why: `an engine answers at ${docker.endpoint}, but the sandbox image can't be had` }
  }
  return { host: docker.endpoint }
}
