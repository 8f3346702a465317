import { useWindowVirtualizer } from '@tanstack/react-virtual'
import { type ReactNode, useEffect, useLayoutEffect, useRef, useState } from 'react'

type Props = {
  count: number
  /** A guess. Each row is measured once it is drawn. */
  rowHeight: number
  /** A row to bring into view. */
  reveal?: number
  children: (index: number) => ReactNode
}

/** Scrolls with the page, and draws only the rows near the screen. */
export function LongList({ count, rowHeight, reveal, children }: Props) {
  const list = useRef<HTMLDivElement>(null)
  const [top, setTop] = useState<number>()
  useLayoutEffect(() => {
    setTop(Math.round((list.current?.getBoundingClientRect().top ?? 0) + scrollY))
  })
  const rows = useWindowVirtualizer({
    count,
    estimateSize: () => rowHeight,
    overscan: 12,
    scrollMargin: top ?? 0,
    useFlushSync: false,
  })
  const isPlaced = top !== undefined
  useEffect(() => {
    if (isPlaced && reveal !== undefined) rows.scrollToIndex(reveal, { align: 'center' })
  }, [rows, reveal, isPlaced])

  return (
    <div ref={list} className="long-list" style={{ height: rows.getTotalSize() }}>
      {rows.getVirtualItems().map(({ index, start }) => (
        <div
          key={index}
          ref={rows.measureElement}
          data-index={index}
          style={{ transform: `translateY(${start - rows.options.scrollMargin}px)` }}
        >
          {children(index)}
        </div>
      ))}
    </div>
  )
}
