// The page's own addresses. `app.tsx` has the patterns that match them.

const link = (...parts: (string | number | undefined)[]): string =>
  `#/${parts.flatMap((part) => (part === undefined ? [] : encodeURIComponent(part))).join('/')}`

export const TABS = ['transcript', 'diff', 'checks', 'judge', 'state', 'debug'] as const
export type Tab = (typeof TABS)[number]

/** `cell` counts from 1, like `n`. */
export type Place = { run: string; slug: string; cell: number; n: number }

export const links = {
  runs: link(),
  run: (id: string, slug?: string) => link('runs', id, slug),
  attempt: ({ run, slug, cell, n }: Place, tab?: Tab, row?: number) =>
    link('runs', run, slug, cell, n, tab, row),
  trend: (slug: string) => link('evals', slug),
  compare: (head?: string, base?: string) => link('compare', head, base),
}
