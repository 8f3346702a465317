import { type ReactNode, useState } from 'react'
import { useFile } from '../data'
import { Pre } from '../parts/layout'
import { Loaded } from '../parts/states'
import type { FileRef } from '../types'

type Props = { run: string; file?: FileRef; open?: boolean; children: ReactNode }

/** A line that opens to a stored log, which is fetched only then. */
export function Log({ run, file, open = false, children }: Props) {
  const [isOpen, setOpen] = useState(open)
  const log = useFile(run, isOpen ? file : undefined, String)
  return (
    <details open={isOpen} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary className="row" data-row>
        {children}
      </summary>
      {isOpen && file && <Loaded query={log}>{(text) => <Pre>{text}</Pre>}</Loaded>}
      {!file && <small>No output was kept.</small>}
    </details>
  )
}
