import { plain } from '../format'

type Props = { commit: string | null; branch: string | null; dirty?: boolean }

export function Commit({ commit, branch, dirty }: Props) {
  if (!commit) return <span className="dim">no commit</span>
  return (
    <span className="commit">
      <code title={dirty ? 'With uncommitted changes' : undefined}>
        {commit.slice(0, 7)}
        {dirty && '*'}
      </code>{' '}
      <span className="dim">{plain(branch ?? '')}</span>
    </span>
  )
}
