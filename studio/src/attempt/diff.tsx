import parseDiff from 'parse-diff'
import { useFile } from '../data'
import { counted, plain } from '../format'
import { links } from '../links'
import { Badge } from '../parts/badges'
import { Card, usePaged } from '../parts/layout'
import { LongList } from '../parts/long-list'
import { Empty, Loaded } from '../parts/states'
import type { Subject } from './subject'

type FileLine = { kind: 'file'; text: string; status?: string; added: number; removed: number }
type CodeLine = {
  kind: 'note' | 'normal' | 'add' | 'del'
  text: string
  old?: number
  new?: number
}
type Line = FileLine | CodeLine

/** Where the recorder left out the middle of a long file. Line numbers are unknown after it. */
const CLIPPED = /\n(?=\[… \d+ bytes left out)/
const KINDS: Record<string, CodeLine['kind']> = { '+': 'add', '-': 'del', ' ': 'normal' }

function codeLine(change: parseDiff.Change): CodeLine {
  const text = change.content
  if (text.startsWith('\\')) return { kind: 'note', text: text.slice(2) }
  if (change.type === 'normal') return { kind: 'normal', text, old: change.ln1, new: change.ln2 }
  return { kind: change.type, text, [change.type === 'add' ? 'new' : 'old']: change.ln }
}

function linesOf(patch: string): Line[] {
  return patch.split(/(?<=\n)(?=diff --git )/).flatMap((part): Line[] => {
    const [head = '', tail] = part.split(CLIPPED)
    const [file] = parseDiff(head)
    if (!file) return []
    const code = file.chunks.flatMap((chunk): CodeLine[] => [
      { kind: 'note', text: chunk.content },
      ...chunk.changes.map(codeLine),
    ])
    const rest =
      tail?.trimEnd().split('\n') ?? (code.length ? [] : head.trimEnd().split('\n').slice(1))
    return [
      {
        kind: 'file',
        text: (file.deleted ? file.from : file.to) ?? '',
        status: file.new ? 'added' : file.deleted && 'deleted',
        added: file.additions,
        removed: file.deletions,
        // The counts of the part that was kept would pass for the whole file's.
        ...(tail && { status: 'shortened', added: 0, removed: 0 }),
      },
      ...code,
      ...rest.map((text) => ({ kind: KINDS[text.charAt(0)] ?? 'note', text })),
    ]
  })
}

export function Diff(subject: Subject) {
  const { files, changedFiles } = subject.attempt
  const shown = files.shownDiff ?? files.diff
  const lines = useFile(subject.place.run, shown, linesOf)
  if (changedFiles.length === 0) return <Empty>The agent changed no file.</Empty>
  if (!shown) return <Empty>The diff of {counted(changedFiles.length, 'file')} was not kept.</Empty>
  return <Loaded query={lines}>{(loaded) => <Patch {...subject} lines={loaded} />}</Loaded>
}

const Counts = ({ status, added, removed }: FileLine) => (
  <>
    {status && <Badge>{status}</Badge>}
    {added > 0 && <span className="good">+{added}</span>}
    {removed > 0 && <span className="bad">−{removed}</span>}
  </>
)

function Patch({ lines, place, row }: Subject & { lines: Line[] }) {
  const files = lines.flatMap((line, at) => (line.kind === 'file' ? { at, line } : []))
  const [listed, more] = usePaged(files, 12)
  const draw = (at: number) => {
    const line = lines[at] as Line
    return line.kind === 'file' ? (
      <h3 className="diff-file row" tabIndex={-1} data-row>
        <code>{plain(line.text)}</code>
        <Counts {...line} />
      </h3>
    ) : (
      <div className={`diff-line ${line.kind}`}>
        <span>{line.old}</span>
        <span>{line.new}</span>
        <code>{plain(line.text)}</code>
      </div>
    )
  }
  return (
    <>
      {files.length > 1 && (
        <Card title={counted(files.length, 'file')}>
          {listed.map(({ at, line }) => (
            <p key={at} className="inset row">
              <a href={links.attempt(place, 'diff', at)}>{plain(line.text)}</a>
              <Counts {...line} />
            </p>
          ))}
          {more}
        </Card>
      )}
      <Card>
        <LongList count={lines.length} rowHeight={20} reveal={row}>
          {draw}
        </LongList>
      </Card>
    </>
  )
}
