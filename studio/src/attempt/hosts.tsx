import { jsonLines, useFile } from '../data'
import { plain, size } from '../format'
import { Badge } from '../parts/badges'
import type { Connection } from '../types'
import { connectionTone } from './story'
import type { Subject } from './subject'

const NONE: Connection[] = []

/** Undefined while they load. A file that is missing only leaves the hosts out. */
export function useConnections({ place, attempt }: Subject): Connection[] | undefined {
  const { data, isLoading } = useFile(place.run, attempt.files.connections, jsonLines<Connection>)
  return isLoading ? undefined : (data ?? NONE)
}

const SHOWN = 20

/** The hosts that were tried while one command ran, refusals first. */
export function Hosts({ of }: { of: Connection[] }) {
  const groups = new Map<string, { first: Connection; times: number; bytes: number }>()
  for (const it of of) {
    const key = [it.host, it.port, it.reason].join(' ')
    const { first = it, times = 0, bytes = 0 } = groups.get(key) ?? {}
    groups.set(key, { first, times: times + 1, bytes: bytes + it.sent + it.received })
  }
  if (groups.size === 0) return null
  const sorted = [...groups].sort(
    ([, a], [, b]) => Number(a.first.allowed) - Number(b.first.allowed),
  )
  return (
    <ul className="hosts">
      {sorted.slice(0, SHOWN).map(([key, { first, times, bytes }]) => (
        <li key={key}>
          <Badge tone={connectionTone(first)}>
            {!first.allowed ? 'blocked' : first.reason ? 'unreachable' : 'contacted'}
          </Badge>
          <code>{plain(`${first.host}:${first.port}`)}</code>
          <span className="dotted dim">
            <span>{plain(first.reason ?? size(bytes))}</span>
            {times > 1 && <span>{times} times</span>}
          </span>
        </li>
      ))}
      {sorted.length > SHOWN && <li className="dim">and {sorted.length - SHOWN} more</li>}
    </ul>
  )
}
