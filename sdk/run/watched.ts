// Tells a promise that some code waits for from one that was dropped.

const waitedFor = new WeakSet<object>()

/** `await` calls `then` only on a promise of another class. */
class Watched<T> extends Promise<T> {
  static override get [Symbol.species]() {
    return Promise
  }

  // biome-ignore lint/suspicious/noThenProperty: it is a promise
  override then<A = T, B = never>(
    onValue?: ((value: T) => A | PromiseLike<A>) | null,
    onError?: ((error: unknown) => B | PromiseLike<B>) | null,
  ): Promise<A | B> {
    waitedFor.add(this)
    return super.then(onValue, onError)
  }
}

/** The same promise. Handlers that it already has do not count as waiting. */
export function watched<T>(promise: Promise<T>): Promise<T> {
  return Object.setPrototypeOf(promise, Watched.prototype)
}

export function isWaitedFor(promise: Promise<unknown>): boolean {
  return waitedFor.has(promise)
}
