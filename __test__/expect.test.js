// `expect` itself: the standard matchers, its modes, and how assertions are named and recorded.
import assert from 'node:assert/strict'
import { assertPassed, evals } from './support/evals.js'

const { passes, fails, gives } = evals()

const statuses = ({ assertions }) => assertions.map(({ label, status }) => `${status} ${label}`)

passes("Vitest's matchers work, and can fail", async () => {
  const cases = [
    [1, (e) => e.toBe(1)],
    [{ a: [1] }, (e) => e.toEqual({ a: [expect.any(Number)] })],
    [{ a: 1, b: 2 }, (e) => e.toMatchObject({ a: 1 })],
    [{ a: 'xy' }, (e) => e.toStrictEqual({ a: expect.not.stringContaining('z') })],
    [[1, 2], (e) => e.toContain(2)],
    ['abc', (e) => e.toMatch(/b/)],
    [0.30001, (e) => e.toBeCloseTo(0.3)],
    [2, (e) => e.toBeOneOf([1, 2])],
    [2, (e) => e.toSatisfy((n) => n > 1)],
    [() => JSON.parse('{'), (e) => e.toThrow(SyntaxError)],
    [{ a: 1 }, (e) => e.to.deep.equal({ a: 1 })],
    [true, (e) => e.to.be.true],
    [[1], (e) => e.to.have.length.above(0)],
  ]
  for (const [value, matcher] of cases) {
    matcher(expect(value))
    assert.throws(() => matcher(expect(value).not), { name: 'AssertionError' })
  }
  expect({ a: 'x' }).to.have.property('a').that.equals('x')
  assert.throws(() => expect('x').to.be.a('string').and.empty, /to be empty/)
})

passes('resolves and rejects wait for a promise', async () => {
  const rejection = () => Promise.reject(new Error('no'))
  await expect(Promise.resolve(1)).resolves.toBe(1)
  await expect(Promise.resolve(1)).resolves.not.toBe(2)
  await expect(rejection()).rejects.toThrow('no')
  await expect(rejection).rejects.toThrow(Error)
  await assert.rejects(expect(rejection()).rejects.toThrow('other'), /other/)
  await assert.rejects(expect(rejection()).resolves.toBe(1), /but it rejected: no/)
  await assert.rejects(expect(Promise.resolve(1)).rejects.toBe(1), /but it gave 1/)
  assert.throws(() => expect(1).resolves.toBe(1), TypeError)
})

passes('matchers can be added', async () => {
  const even = (n) => ({ pass: n % 2 === 0, message: () => `${n} is odd` })
  expect.extend({ toBeEven: even, toBeEvenLater: async (n) => even(n) })
  expect(2).toBeEven()
  expect([2]).toEqual([expect.toBeEven()])
  assert.throws(() => expect(3).toBeEven(), { name: 'AssertionError', message: '3 is odd' })
  await assert.rejects(expect(3).toBeEvenLater(), { name: 'AssertionError' })
})

gives(
  "a failure ends the body, and shows a diff and the author's line",
  [
    async () => {
      expect({ name: 'a', size: 1 }, 'the shape').toEqual({ name: 'a', size: 2 })
      expect('never').toBe('reached')
    },
  ],
  ({ error, assertions }, _, { output }) => {
    assert.equal(error.kind, 'assertion')
    assert.match(error.message, /^the shape: expected.*\n- +"size": 2,\n\+ +"size": 1,/s)
    assert.match(error.frame, /^> +\d+ \| +expect\(\{ name: 'a'/m)
    assert.equal(assertions.length, 1)
    assert.match(assertions[0].at, /^evals\/all\.eval\.ts:\d+:\d+$/)
    assert.match(output, /\+ +"size": 1,/)
  },
)

gives(
  'the diff of large values shows their first difference, and stays small',
  [
    async () => {
      const numbers = Array.from({ length: 9000 }, (_, n) => n)
      const changed = numbers.map((n) => (n < 5000 ? n : -n))
      expect.soft(changed.join('\n')).toBe(numbers.join('\n'))
      expect.soft(changed).toEqual(numbers)
    },
  ],
  ({ error, assertions }) => {
    assert.ok(error.message.length < 20_000)
    for (const { message } of assertions) assert.match(message, /^- +5000/m)
  },
)

gives(
  'assertions are named by their label, command or matcher, and repeats are numbered',
  [
    async (c) => {
      await c.writeFile('a.js', '')
      await expect(c).toHaveFile('a.js')
      await expect(c).toHaveFile('a.js')
      await expect(c).not.toHaveFile('b.js')
      await expect(c.exec('true')).toSucceed()
      expect(await c.exec('true')).toSucceed()
      expect.require(1, 'mine').toBe(1)
      expect(null).toBeNull()
    },
  ],
  (attempt) => {
    assert.deepEqual(
      attempt.assertions.map(({ label, labelled }) => (labelled ? `"${label}"` : label)),
      [
        'toHaveFile a.js',
        'toHaveFile a.js #2',
        'not toHaveFile b.js',
        'true',
        'true #2',
        '"mine"',
        'toBeNull',
      ],
    )
  },
)

gives(
  'a soft failure goes on, and fails the attempt at the end',
  [
    async (c) => {
      expect.soft(1, 'one').toBe(2)
      await expect.soft(c, 'two').toHaveFile('nothing')
      await expect.soft.poll(() => 1, { message: 'three', timeout: 20 }).toBe(2)
      expect(1, 'four').toBe(1)
    },
  ],
  (attempt) => {
    assert.match(attempt.error.message, /^one: expected 1 to be 2/)
    assert.deepEqual(statuses(attempt), ['fail one', 'fail two', 'fail three', 'pass four'])
  },
)

gives(
  'a tracked assertion never affects the outcome',
  [
    async (c) => {
      const turn = await c.send('go')
      expect.track(turn, 'one').toHaveCalledSkill('review')
      expect.track(turn, 'two').toHaveCalledTool('NoSuchTool')
      expect.track(c, 'three').toHaveFile('nothing')
      expect.track(c.readFile('a'), 'four').not.toBeNull()
      expect.track(1)
    },
  ],
  (attempt) => {
    assertPassed(attempt)
    assert.deepEqual(statuses(attempt), ['fail one', 'error two', 'error four', 'fail three'])
    assert.ok(attempt.assertions.every(({ tracked }) => tracked))
  },
)

gives(
  'an assertion that is not awaited finishes, and is an error of the eval if it held',
  [async (c) => void expect(c.exec('sleep 0.1')).toSucceed()],
  (attempt) => {
    assert.equal(attempt.outcome, 'eval_error')
    assert.match(attempt.error.message, /toSucceed was not awaited/)
    assert.match(attempt.error.frame, /^>.*sleep 0\.1/m)
    assert.deepEqual(statuses(attempt), ['pass sleep 0.1'])
  },
)

fails('one that did not hold says so too', /not awaited.*no such file/s, async (c) => {
  expect(c).toHaveFile('nothing')
})

passes('assertions may be awaited together, or later', async (c) => {
  const later = expect(c.exec('true')).toSucceed()
  await Promise.all([expect(c.exec('true')).toSucceed(), expect(c).not.toHaveFile('x')])
  await later
})

gives(
  'poll tries again, through errors, and is recorded once',
  [
    async () => {
      let tries = 0
      const probe = ({ signal }) => (++tries < 2 ? assert.fail('not yet') : [tries, signal.aborted])
      await expect.poll(probe, { interval: 1, timeout: '1m', message: 'ready' }).toEqual([4, false])
    },
  ],
  (attempt) => assert.deepEqual(statuses(attempt), ['pass ready']),
)

fails('poll fails with its last error', /expected 'no' to be 'yes'/, async () => {
  await expect.poll(() => 'no', { timeout: 30, interval: 5 }).toBe('yes')
})

fails('poll gives up on a probe that hangs', /first try took over 20 ms/, async () => {
  await expect.poll(() => new Promise(() => {}), { timeout: 20 }).toBe(1)
})

passes('the right number of assertions passes', async () => {
  expect.assertions(2)
  expect(1).toBe(1)
  expect.track(1).toBe(1)
  expect.soft(1).toBe(1)
})

fails('the wrong number fails', /expected 2 assertions, got 1/, async () => {
  expect.assertions(2)
  expect(1).toBe(1)
})

fails('so does none', /at least one assertion, got 0/, async () => expect.hasAssertions())

passes('a subject of the wrong kind is a TypeError, in a soft assertion too', async (c) => {
  const sent = c.send('go')
  assert.throws(() => expect(sent).toHaveRun(), /TypeError.*a promise\. Await it first/)
  const turn = await sent
  for (const misuse of [
    () => expect('text').toHaveFile('a'),
    () => expect.soft(turn).not.toSucceed(),
    () => expect(turn).toPass(),
    () => expect({ ...turn }).not.toHaveEdited(),
    () => expect(turn).toHaveStatus(200),
    () => expect(turn).not.toHaveRun(3),
    () => expect(turn).not.toHaveChanged([]),
  ]) {
    assert.throws(misuse, TypeError)
  }
})
