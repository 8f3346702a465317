// Node reports a top-level await that never settles only when its event loop empties, and the core
// keeps that loop alive.
import { lazy, load } from '../lazy.js'

const CHECK_EVERY_MS = 1000
const NOTICE_AFTER_CHECKS = 10

const collectGarbage = lazy((): (() => void) => {
  load('node:v8').setFlagsFromString('--expose-gc')
  return load('node:vm').runInNewContext('gc')
})

/** Rejects once nothing is left that could settle `loading`. A slow file is only named. */
export function unlessStalled<T>(name: string, loading: Promise<T>): Promise<T> {
  // Whatever can settle a promise holds it, so one that is collected never will.
  const held = new WeakRef(loading)
  const { promise, resolve, reject } = deferred<T>()
  loading.then(resolve, reject)
  let checks = 0
  const timer = setInterval(() => {
    collectGarbage()()
    if (!held.deref()) {
      reject(new Error('a top-level await never settles, in this file or in one that it imports'))
    } else if (++checks === NOTICE_AFTER_CHECKS) {
      console.error(
        `${name} is still loading. It, or a file that it imports, is in a top-level await.`,
      )
    }
  }, CHECK_EVERY_MS)
  return promise.finally(() => clearInterval(timer))
}

/** Apart from its caller, whose variables a closure there would keep from being collected. */
function deferred<T>() {
  let resolve = (_: T): void => {}
  let reject = (_: unknown): void => {}
  const promise = new Promise<T>((...settlers) => {
    ;[resolve, reject] = settlers
  })
  return { promise, resolve, reject }
}
