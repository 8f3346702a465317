// What stands in for content that is missing, late or broken.
import type { UseQueryResult } from '@tanstack/react-query'
import { Component, type ReactNode } from 'react'

export const Empty = ({ children }: { children: ReactNode }) => <p className="empty">{children}</p>

type LoadedProps<T> = { query: UseQueryResult<T>; children: (data: T) => ReactNode }

/** What was loaded once stays on show if the server goes. */
export function Loaded<T>({ query, children }: LoadedProps<T>) {
  if (query.data !== undefined) return children(query.data)
  if (query.error) return <Empty>{query.error.message}</Empty>
  return <p className="empty loading">Loading…</p>
}

/** A stored file may hold anything, and must not take the whole page down. */
export class Boundary extends Component<{ children: ReactNode }, { error?: Error }> {
  override state: { error?: Error } = {}

  static getDerivedStateFromError(error: Error) {
    return { error }
  }

  override render() {
    const { error } = this.state
    return error ? <Empty>This can't be shown: {error.message}</Empty> : this.props.children
  }
}
