// The matchers for agents. Each case is tried both ways: it holds, and its negation fails.
import assert from 'node:assert/strict'
import { evals } from './support/evals.js'

const { passes, fails, gives } = evals({
  prelude: `
const FAILURE = { name: 'AssertionError' }
async function holds(subject, matcher, ...args) {
  await expect(subject)[matcher](...args)
  await assert.rejects(async () => expect(subject).not[matcher](...args), FAILURE)
}
async function lacks(subject, matcher, ...args) {
  await expect(subject).not[matcher](...args)
  await assert.rejects(async () => expect(subject)[matcher](...args), FAILURE)
}
const scripted = (...script) => ({ harness: fakeHarness({ script }) })
const calling = (...tools) => ({ harness: fakeHarness({ tools }) })
`,
})

passes(
  'toHaveFile looks at the file as it is now',
  () => scripted([{ write: { 'a.txt': 'one' } }], [{ write: { 'a.txt': 'two', empty: '' } }]),
  async (c) => {
    const first = await c.send('1')
    await c.send('2')
    await holds(first, 'toHaveFile', 'a.txt', 'two')
    await holds(c, 'toHaveFile', 'a.txt', /^t/g)
    await holds(c, 'toHaveFile', 'empty')
    await lacks(first, 'toHaveFile', 'a.txt', 'one')
    await lacks(c, 'toHaveFile', 'b.txt')
  },
)

fails(
  'toHaveFile shows the end of the file',
  /last 20 lines\):\n {2}11\n.*\n {2}30$/s,
  async (c) => {
    await c.exec('seq 30 > numbers')
    await expect(c).toHaveFile('numbers', 'forty')
  },
)

passes('toSucceed is immediate on a result, and async on its promise', async (c) => {
  assert.equal(expect(await c.exec('true')).toSucceed(), undefined)
  await holds(c.exec('true'), 'toSucceed')
  await lacks(await c.exec('false'), 'toSucceed')
})

fails(
  'toSucceed shows the output',
  /`.*exit 2` to succeed, but it exited with 2\nstderr:\n {2}oh/,
  async (c) => {
    await expect(c.exec('echo oh >&2; exit 2')).toSucceed()
  },
)

passes(
  'toHaveChanged takes globs, directories and RegExps',
  () =>
    scripted([{ write: { 'src/.deep/a.ts': '', 'app/[id]/p.js': '' } }], [{ write: { late: '' } }]),
  async (c) => {
    const first = await c.send('1')
    for (const paths of [
      undefined,
      'src',
      './src/',
      '**/*.ts',
      'src/*',
      /a\.ts$/,
      ['x', 'src'],
      'app/[id]',
      '/src',
      '!src',
      ['src', '!app'],
    ]) {
      await holds(first, 'toHaveChanged', paths)
    }
    for (const paths of ['sr', 'a.ts', '*.ts', ['x', /y/], ['!src', '!app'], ['src', '!**/*.ts']])
      await lacks(first, 'toHaveChanged', paths)
    await c.send('2')
    await holds(c, 'toHaveChanged', 'late')
    await holds(c, 'toHaveChanged', 'src')
    await lacks(first, 'toHaveChanged', 'late')
    for (const outside of ['~/.npmrc', '../a', '/reeval/workspace/src']) {
      assert.throws(() => expect(c).not.toHaveChanged(outside), /relative to the workspace/)
    }
    assert.throws(() => expect(c).not.toHaveChanged('x', 'src'), /takes one argument/)
  },
)

passes(
  'toHaveEdited counts a write by the shell, and not a read or an earlier turn',
  () =>
    scripted(
      [{ exec: 'echo 1 > by-shell.txt' }],
      [{ exec: 'cat by-shell.txt' }],
      [{ write: { '~/x': '' } }],
    ),
  async (c) => {
    const [write, read, outside] = [await c.send('1'), await c.send('2'), await c.send('3')]
    await holds(write, 'toHaveEdited', 'by-shell')
    await holds(c, 'toHaveEdited', /\.txt$/)
    await lacks(read, 'toHaveEdited')
    await holds(outside, 'toHaveEdited', /x$/)
  },
)

passes(
  'toHaveRun matches a line, or a program and its arguments',
  () =>
    scripted([{ exec: 'A=1 timeout 5 /bin/echo "npm test" && ls -a | cat' }], [{ reply: 'no' }]),
  async (c) => {
    const [first, second] = [await c.send('1'), await c.send('2')]
    await holds(first, 'toHaveRun', 'npm test')
    await holds(c, 'toHaveRun', /^A=1/)
    await holds(c, 'toHaveRun', { program: 'ls', args: ['-a'] })
    await holds(c, 'toHaveRun', { program: /^echo$/, args: /test/ })
    await lacks(c, 'toHaveRun', { program: 'npm' })
    await lacks(c, 'toHaveRun', { program: 'ls', args: ['-'] })
    await holds(c, 'toHaveRun', { program: 'timeout', args: ['5'] })
    await holds(c, 'toHaveRun', { program: '/bin/echo' })
    await lacks(second, 'toHaveRun')
    assert.throws(() => expect(c).not.toHaveRun({ programme: 'ls' }), /Did you mean 'program'/)

    const line = 'A=1 timeout 5 /bin/echo "npm test" && ls -a | cat'
    assert.deepEqual(shellCommands(c)[0], {
      program: 'echo',
      args: ['npm test'],
      line,
      ok: true,
      turn: 0,
    })
    assert.deepEqual(
      [first, [first, second], second].map((of) => shellCommands(of).length),
      [3, 3, 0],
    )
  },
)

passes(
  'toHaveCalledTool matches the whole name, and the input',
  () => calling({ tool: 'lookup', input: { q: 'red fox', n: 2, tags: ['a'] } }, { tool: 'look' }),
  async (c) => {
    const turn = await c.send('go')
    for (const input of [
      undefined,
      '"n":2',
      /fox/,
      { q: 'fox', n: 2 },
      { q: /^red/, tags: ['a'] },
      { n: expect.any(Number) },
    ]) {
      await holds(turn, 'toHaveCalledTool', 'lookup', input)
    }
    for (const input of [
      'wolf',
      { q: 'fox', n: 3 },
      { n: '2' },
      { missing: /./ },
      { q: expect.any(Number) },
    ]) {
      await lacks(turn, 'toHaveCalledTool', 'lookup', input)
    }
    await holds(c, 'toHaveCalledTool', /up$/)
    await lacks(turn, 'toHaveCalledTool', 'look', 'fox')
    await lacks(turn, 'toHaveCalledTool', 'web-fetch')
  },
)

passes(
  'toHaveCalledToolTimes counts, failed calls too',
  () => scripted([{ exec: 'true' }, { exec: 'false' }]),
  async (c) => {
    const turn = await c.send('1')
    await c.send('2')
    for (const count of [2, { exactly: 2 }, { min: 2 }, { max: 2 }, { min: 1, max: 3 }]) {
      await holds(turn, 'toHaveCalledToolTimes', 'shell', count)
    }
    for (const count of [0, { min: 3 }, { max: 1 }])
      await lacks(turn, 'toHaveCalledToolTimes', 'bash', count)
    assert.throws(() => expect(c).toHaveCalledToolTimes('bash', 1), /exactly 1, got 4/)
    for (const count of [
      undefined,
      -1,
      1.5,
      {},
      { min: 2, max: 1 },
      { exactly: 1, min: 1 },
      { mx: 1 },
    ]) {
      assert.throws(() => expect(turn).not.toHaveCalledToolTimes('bash', count), TypeError)
    }
    await lacks(turn, 'toHaveBeenDenied')
  },
)

gives(
  'a misspelt tool name cannot pass',
  [
    () => calling({ tool: 'WebFetch' }),
    async (c) => {
      const turn = await c.send('go')
      for (const wouldPass of [
        () => expect.soft(turn).not.toHaveCalledTool('WebFecth'),
        () => expect(turn).toHaveCalledToolTimes('WebFecth', { max: 0 }),
        () => expect(turn).not.toHaveBeenDenied('WebFecth'),
        () => expect(turn).toStayWithin({ toolCalls: { WebFecth: 0 } }),
      ]) {
        assert.throws(wouldPass, TypeError)
      }
      expect(turn).toHaveCalledTool('WebFecth')
    },
  ],
  ({ outcome, assertions }) => {
    assert.deepEqual([outcome, assertions.length], ['fail', 5])
    for (const { status, message } of assertions) {
      assert.equal(status, 'error')
      assert.match(message, /no tool named 'WebFecth'\. Did you mean 'WebFetch'\?/)
    }
  },
)

passes(
  'toHaveCalledMcp takes a server and a tool',
  () => calling({ tool: 'mcp__docs__find', input: { q: 'x' } }, { tool: 'mcp__kit:db__query' }),
  async (c) => {
    const turn = await c.send('go')
    await holds(turn, 'toHaveCalledMcp', 'docs', 'find', { q: 'x' })
    await holds(turn, 'toHaveCalledMcp', 'kit:db', /^qu/)
    await lacks(turn, 'toHaveCalledMcp', 'docs', 'fin')
    await lacks(turn, 'toHaveCalledMcp', 'other', 'find')
    await lacks(turn, 'toHaveCalledMcp', 'docs', 'find', 'y')
  },
)

passes(
  'toHaveCalledSkill sees a skill tool, or a touch of its files',
  () => ({
    environment: defineEnvironment('skilled', {
      files: { '.claude/skills/four/SKILL.md': '', '.claude/skills/thre/SKILL.md': '' },
    }),
    ...calling(
      { tool: 'Skill', input: { skill: 'one' } },
      { tool: 'load_skill', input: { id: 'two' } },
      { tool: 'read', input: { file_path: '/h/.claude/skills/three/SKILL.md' } },
      { tool: 'read', input: { file_path: '/h/.codex/skills/.system/own/SKILL.md' } },
      {
        tool: 'note',
        input: { text: 'see skills/four/ later', name: 'four' },
        output: 'skills/four/',
      },
    ),
  }),
  async (c) => {
    await c.send('go')
    for (const name of ['one', 'two', 'three', 'own']) await holds(c, 'toHaveCalledSkill', name)
    for (const name of ['four', 'thre']) await lacks(c, 'toHaveCalledSkill', name)
  },
)

passes(
  'toHaveCalledSkill counts a load that worked, whatever the exit code of its line',
  () => ({
    environment: defineEnvironment('one-skill', {
      skills: [skill.inline({ name: 'read', description: 'Reads.', content: 'Read.' })],
    }),
    harness: fakeHarness({
      tools: [{ tool: 'Skill', input: { skill: 'unknown' }, output: 'Unknown skill', ok: false }],
      script: [
        [
          { exec: 'cat ~/.agents/skills/missing/SKILL.md' },
          { exec: 'cat ~/.agents/skills/piped/SKILL.md 2>&1 | head' },
          { exec: 'cat ~/.agents/skills/read/SKILL.md ~/.agents/skills/beside/SKILL.md' },
        ],
      ],
    }),
  }),
  async (c) => {
    await c.send('go')
    await holds(c, 'toHaveCalledSkill', 'read')
    for (const name of ['unknown', 'missing', 'piped', 'beside']) {
      await lacks(c, 'toHaveCalledSkill', name)
    }
  },
)

passes(
  'toHaveSearched and toHaveFetched read web events',
  () => scripted([{ search: 'csv quoting' }], [{ fetch: 'http://127.0.0.1:1/spec' }]),
  async (c) => {
    const [first, second] = [await c.send('1'), await c.send('2')]
    await holds(first, 'toHaveSearched')
    await holds(c, 'toHaveSearched', /^csv/)
    await lacks(c, 'toHaveSearched', 'json')
    await lacks(second, 'toHaveSearched')
    await holds(second, 'toHaveFetched', '/spec')
    await lacks(first, 'toHaveFetched')
  },
)

gives(
  'the fake sandbox cannot say what was contacted, and the body may catch that',
  [
    async (c) => {
      await c.exec('true')
      await assert.rejects(expect(c).not.toHaveContacted(), HarnessCapabilityError)
      await assert.rejects(expect.soft(c).toHaveBeenBlocked(), HarnessCapabilityError)
    },
  ],
  ({ outcome, assertions }) => {
    assert.deepEqual(
      [outcome, ...assertions.map(({ status }) => status)],
      ['pass', 'error', 'error'],
    )
  },
)

passes(
  'toStayWithin sets upper limits',
  () => ({
    harness: fakeHarness({ delayMs: 20, script: [[{ exec: 'true' }, { write: { a: '' } }]] }),
  }),
  async (c) => {
    const turn = await c.send('go')
    expect(turn).toStayWithin({ toolCalls: 2, duration: '2m' })
    const { input, output, cacheRead, cacheWrite } = turn.usage
    const tokens = input + output + cacheRead + cacheWrite
    expect(c).toStayWithin({ tokens, toolCalls: { bash: 1 } })
    assert.throws(() => expect(c).toStayWithin({ tokens: tokens - 1 }), /tokens, over/)
    assert.throws(() => expect(turn).toStayWithin({ toolCalls: 1 }), /2 tool calls, over 1/)
    assert.throws(() => expect(turn).toStayWithin({ toolCalls: { bash: 0 } }), /1 calls of bash/)
    assert.throws(() => expect(turn).toStayWithin({ duration: 1 }), /ms, over 1/)
    assert.throws(() => expect(turn).not.toStayWithin({ toolCalls: 1 }), /has no \.not/)
    assert.throws(() => expect(turn).toStayWithin({}), TypeError)
  },
)

passes(
  'what an agent does not report is never taken for absent',
  () => {
    // An agent that counts no tokens, and makes a call without saying of what.
    const silent = `require('readline').createInterface({ input: process.stdin }).on('line', (line) => {
      const { id, method } = JSON.parse(line)
      const say = (message) => console.log(JSON.stringify({ jsonrpc: '2.0', ...message }))
      const update = { sessionUpdate: 'tool_call', toolCallId: 't', title: 'Hard at work', status: 'completed' }
      if (method === 'session/prompt') say({ method: 'session/update', params: { sessionId: 's', update } })
      say({ id, result: { protocolVersion: 1, sessionId: 's', stopReason: 'end_turn' } })
    })`
    const command = [process.execPath, '-e', silent]
    return { sandbox: local(), harness: acp({ id: 'silent', model: 'm', command }) }
  },
  async (c) => {
    const turn = await c.send('go')
    assert.deepEqual([turn.unreported, turn.usage], [['web-search', 'web-fetch'], null])
    for (const unknowable of [
      () => expect(turn).not.toHaveSearched(),
      () => expect(c).toHaveSearched(),
      () => expect.soft(turn).not.toHaveFetched(),
      () => expect(turn).toHaveCalledToolTimes('web-search', 0),
      () => expect(turn).toStayWithin({ tokens: 1 }),
    ]) {
      assert.throws(unknowable, HarnessCapabilityError)
    }
  },
)

fails(
  'a failure among thousands of calls lists the first, and counts the rest',
  /calls:\n {2}read \{"path":"0"\}\n.*\{"path":"19"\}\n {2}… and 4980 more$/s,
  () =>
    calling(...Array.from({ length: 5000 }, (_, n) => ({ tool: 'read', input: { path: `${n}` } }))),
  async (c) => {
    await holds(await c.send('Read.'), 'toHaveCalledTool', 'read', { path: '4999' })
    expect(c).toHaveCalledTool('read', { path: '5000' })
  },
)
