// Matchers on the attempt's egress record. What the record cannot show is never taken for absent.
import { HarnessCapabilityError } from '../errors.js'
import type { Egress } from '../generated/egress.js'
import { addon } from '../native.js'
import { type Endpoint, hostTest } from '../run/hosts.js'
import { type Call, type Finding, listed, matching, turnsOf, WrongSandbox } from './matcher.js'
import type { Text } from './types.js'

function egressFinding(
  call: Call,
  pattern: Text | undefined,
  verb: 'contacted' | 'blocked',
  entriesOf: (egress: Egress) => Endpoint[],
): Promise<Finding> {
  const { attempt } = turnsOf(call)
  const isWanted = pattern === undefined ? () => true : hostTest(pattern)
  return attempt.call<Egress | null>({ call: 'egress' }).then((egress) => {
    if (!egress?.recorded) {
      throw new WrongSandbox(
        `${call.name} needs an egress record, and this sandbox keeps none. Use docker() or local().`,
      )
    }
    const all = entriesOf(egress)
    const found = all.filter(isWanted)
    // Only the gateway blocks, so traffic that goes round it hides no block.
    const unseen = verb === 'contacted' && egress.partial
    if (found.length === 0 && (unseen || egress.omitted)) {
      const why = unseen
        ? "traffic can go round the gateway here. Use 'deny-all' or an allowlist."
        : 'the attempt tried more hosts than the record keeps'
      throw new HarnessCapabilityError(`${call.name} can't tell from a partial record: ${why}`)
    }
    const names = (found.length > 0 ? found : all).map(({ host, port }) =>
      port === 0 ? `${host} (looked up)` : `${host}:${port}`,
    )
    return {
      holds: found.length > 0,
      absentFrom: found.length > 0 ? undefined : 'egress',
      claim: (not) => `${not ? 'no' : 'a'} host${matching(pattern)} to have been ${verb}`,
      seen: () => listed(verb, names),
    }
  })
}

export function toHaveContacted(call: Call, pattern?: Text): Promise<Finding> {
  return egressFinding(call, pattern, 'contacted', ({ contacted, automatic }) => {
    const isAutomatic = ({ host, port }: Endpoint) =>
      automatic.some((own) => addon.hostMatches(own, host, port))
    return pattern === undefined ? contacted.filter((entry) => !isAutomatic(entry)) : contacted
  })
}

export function toHaveBeenBlocked(call: Call, pattern?: Text): Promise<Finding> {
  return egressFinding(call, pattern, 'blocked', (egress) => {
    // A name that was only looked up is refused on every port, so on the one that is asked about.
    const port = Number(String(pattern).match(/:(\d+)/)?.[1] ?? 0)
    const lookups = (egress.blockedLookups ?? []).map((host) => ({ host, port }))
    return [...egress.blocked, ...lookups, ...(pattern === undefined ? [] : egress.expectedBlocked)]
  })
}
