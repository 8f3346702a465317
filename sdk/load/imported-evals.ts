// A module runs once, but the evals that it declares belong to every eval file that imports it.
import { pathToFileURL } from 'node:url'
import { openItems } from '../author/declare.js'
import type { Item } from '../generated/suite.js'

/** By URL. Only modules that declared something are here. */
const declaredBy = new Map<string, Item[]>()

export function noteDeclared(file: string, items: Item[]): void {
  if (items.length > 0) declaredBy.set(pathToFileURL(file).href, items)
}

/** `resolve` gives the module's URL. It is slow, so it is called only once evals have been declared. */
export async function withItsEvals<T>(load: () => Promise<T>, resolve: () => string): Promise<T> {
  const items = openItems()
  if (!items) return load()
  const before = items.length
  const module = await load()
  if (items.length === before && declaredBy.size === 0) return module
  const url = resolve()
  const earlier = declaredBy.get(url)
  // One that the file has already is added again, so that the importing module is known to have it.
  if (items.length === before) items.push(...(earlier ?? []))
  else declaredBy.set(url, items.slice(before))
  return module
}
