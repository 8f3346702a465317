// What one run of reeval holds, seen from outside. Other runs on the machine are not counted.
import fs from 'node:fs'
import { run } from '../project.js'

/** Nothing, for a process that has ended or is another user's. */
function fromProc(read, file) {
  try {
    return read(`/proc/${file}`, 'utf8')
  } catch {
    return ''
  }
}

const status = (pid, key) =>
  Number(fromProc(fs.readFileSync, `${pid}/status`).match(`\n${key}:\\s*(\\d+)`)?.[1] ?? 0)

/** Its children, unreaped ones too, and whatever has its mark, in a container or out. */
function processes({ pid, mark }) {
  const isMarked = (other) =>
    ['cmdline', 'environ'].some((file) =>
      fromProc(fs.readFileSync, `${other}/${file}`).includes(mark),
    )
  const all = fs.readdirSync('/proc').map(Number).filter(Boolean)
  return all.filter((other) => other !== pid && (status(other, 'PPid') === pid || isMarked(other)))
}

async function containers({ pid, docker }) {
  const list = ['ps', '--all', '--quiet', `--filter=label=ai.reeval.pid=${pid}`]
  return (await run([...docker, ...list])).split('\n').filter(Boolean)
}

export async function holdings(subject) {
  const { pid, temporary } = subject
  return {
    containers: await containers(subject),
    processes: processes(subject),
    folders: fs.readdirSync(temporary),
    descriptors: [...fromProc(fs.readdirSync, `${pid}/fd`)].map((fd) =>
      fromProc(fs.readlinkSync, `${pid}/fd/${fd}`),
    ),
    megabytes: (status(pid, 'VmRSS') * 1024) / 1e6,
  }
}

/** Ends the containers and processes that it has left. */
export async function release(subject) {
  const left = await holdings(subject)
  for (const pid of left.processes) await run(['kill', '-KILL', String(pid)]).catch(() => {})
  if (left.containers.length > 0)
    await run([...subject.docker, 'rm', '--force', ...left.containers])
}
