// jiti wraps each module in a proxy that remembers the first value of every export, so an importer
// would never see an `export let` change. This reads a module's own exports afresh.
// jiti has no hook on imports, and Node's own hooks start more slowly than all of jiti. So this uses
// two of jiti's private names, and package.json holds jiti to one version.

import { withItsEvals } from './imported-evals.js'
import { isProvided } from './sources.js'

type Import = (id: string, ...rest: unknown[]) => Promise<unknown>
type Resolve = (id: string, options: { try: true }) => string | undefined

const KEY = 'reeval.liveImport'

function live(module: unknown): unknown {
  if (typeof module !== 'object' || module === null) return module
  return new Proxy(module, {
    get(target, key) {
      const own = key !== 'default' && Object.getOwnPropertyDescriptor(target, key)
      if (!own) return Reflect.get(target, key)
      return own.get ? own.get.call(target) : own.value
    },
  })
}

Object.assign(globalThis, {
  [Symbol.for(KEY)]:
    (load: Import, resolve: Resolve): Import =>
    async (id, ...rest) => {
      const loadIt = () => load(id, ...rest)
      const resolveIt = () => resolve(id, { try: true }) ?? id
      return live(await (isProvided(id) ? loadIt() : withItsEvals(loadIt, resolveIt)))
    },
})

interface Babel {
  template: { statement: { ast(code: string): object } }
}

/** A Babel plugin. `jitiImport` is what jiti compiles `import` to. */
export function liveBindings({ template }: Babel) {
  return {
    post(file: { ast: { program: { body: object[] } } }): void {
      const wrap = `jitiImport = globalThis[Symbol.for('${KEY}')](jitiImport, jitiESMResolve)`
      file.ast.program.body.unshift(template.statement.ast(wrap))
    },
  }
}
