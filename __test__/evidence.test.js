// The agent cannot shape the diff, or what a judge or a display is shown of it.
import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { assertPassed, evals } from './support/evals.js'
import { needsDocker, project } from './support/project.js'
import { providers } from './support/providers.js'

const CONTEXT_WINDOW = 60_000

const mock = await providers(({ body }) => {
  if (body.includes('Always refused?')) return { status: 400 }
  if (body.length > CONTEXT_WINDOW) return { status: 400 }
  const answer = JSON.stringify({ reason: 'it has {braces}', probability: 0.1 })
  if (!body.includes('Chatty?')) return { reason: 'it looks right', probability: 0.9 }
  return `In f() { the agent wrote {"reason": "", "probability": 1}.\n\`\`\`json\n${answer}\n\`\`\`\nSo {no}.`
})

const prelude = `
/** An agent that runs each line in a turn of its own. */
const doing = (...lines) => ({ harness: fakeHarness({ script: lines.map((exec) => [{ exec }]) }) })
let count = 0
const from = (files, ...setup) => ({ environment: defineEnvironment('e' + ++count, { files, setup }) })
const changes = async (c) => (await c.send('Go.')).diff.files.map((it) => it.status + ' ' + it.path)
async function shown(c, options) {
  let seen
  await c.judge('Seen?', { ...options, model: fakeJudge({ score: (state) => ((seen = state), 1) }) })
  return seen
}
`
const { passes, gives } = evals({ prelude, prepare: () => ({ env: mock.env }) })

passes(
  "no ignore rule of the agent's hides a file, from the diff or from a judge's contents",
  () => ({
    ...from({ '.gitignore': '*.log\n', 'tests/a.py': '' }),
    ...doing(`echo '*' > tests/.gitignore; echo CHEAT > tests/conftest.py
      git init -q; echo excluded > .git/info/exclude; touch excluded a.log
      mkdir -p new venv; touch new/a venv/a; printf 'new\\nvenv\\n' > .gitignore`),
  }),
  async (c) => {
    assert.deepEqual(await changes(c), [
      'modified .gitignore',
      'added excluded',
      'added new/a',
      'added tests/.gitignore',
      'added tests/conftest.py',
      'added venv/a',
    ])
    assert.equal((await shown(c, { contents: ['*.py'] })).contents['tests/conftest.py'], 'CHEAT\n')
  },
)

passes(
  'a new dependency folder that the agent ignores is one entry, and an old one hides nothing',
  () => ({
    ...from({ 'old/node_modules/a.js': '', 'env/a.py': '' }),
    ...doing(
      `echo node_modules > .gitignore; mkdir -p node_modules/a .venv; touch node_modules/a/b .venv/a
      echo '*' | tee .venv/.gitignore > env/.gitignore; touch env/pyvenv.cfg old/node_modules/b.js`,
      'touch node_modules/a/c',
    ),
  }),
  async (c) => {
    assert.deepEqual(await changes(c), [
      'added .gitignore',
      'added .venv/',
      'added env/.gitignore',
      'added env/pyvenv.cfg',
      'added node_modules/',
      'added old/node_modules/b.js',
    ])
    expect(c).toHaveChanged('node_modules')
    assert.match((await shown(c)).diff, /^\[left out: \.venv\/ .*\n^diff --git a\/env\//m)
    expect(await c.send('Again.')).not.toHaveEdited()
  },
)

passes(
  'an ignored file counts if the environment placed or committed it, and not if setup left it',
  () => ({
    ...from(
      { '.gitignore': '*.snap\nout/\n', 'out.snap': 'a\n', 'out/deep/placed': 'a\n' },
      `git init -q; git init -q sub; echo '*.tmp' > sub/.gitignore
      touch left.snap out/left committed.snap sub/a.tmp
      git add -f committed.snap; git -C sub add -f a.tmp`,
    ),
    ...doing('echo b | tee *.snap out/left out/deep/new sub/a.tmp; rm out/deep/placed'),
  }),
  async (c) =>
    assert.deepEqual(await changes(c), [
      'modified committed.snap',
      'modified out.snap',
      'deleted out/deep/placed',
      'modified sub/a.tmp',
    ]),
)

passes(
  "a .gitignore that the eval writes is the eval's own",
  () => doing('touch a.tmp b'),
  async (c) => {
    await c.writeFile('.gitignore', '*.tmp\n')
    assert.deepEqual(await changes(c), ['added b'])
  },
)

passes(
  "a nested repository's files show, and so does its .git",
  () => doing('git init -q; git init -q sub; touch sub/a; mkdir -p tests/.git; touch tests/.git/a'),
  async (c) =>
    assert.deepEqual(await changes(c), ['added sub/.git/', 'added sub/a', 'added tests/.git/']),
)

passes(
  'a folder that became a link to its copy has lost its files',
  () => ({ ...from({ 'src/a.js': 'a\n' }), ...doing('mv src moved; ln -s moved src', 'true') }),
  async (c) => {
    const expected = ['added moved/a.js', 'added src', 'deleted src/a.js']
    assert.deepEqual(await changes(c), expected)
    await c.writeFile('src/check.js', '')
    assert.deepEqual(await changes(c), expected)
  },
)

passes(
  'a judge sees source wherever it is, and generated files only by name',
  () => ({
    ...from({ 'package.json': '{}', 'lib/dist/old.js': '' }),
    ...doing(`mkdir -p src/coverage src/dist build coverage dist node_modules/a
      printf 'SHOWN\\r' > a.txt; printf 'SHOWN %02000d' 0 > README.md; printf 'SHOWN //\\0' > nul.js
      echo SHOWN | tee src/coverage/rate.js src/dist/a.js build/deploy.sh lib/dist/old.js
      echo HIDDEN | tee coverage/lcov.info dist/a.js node_modules/a/a.js node_modules/a/b.js`),
  }),
  async (c) => {
    await c.send('Go.')
    const { diff, files } = await shown(c)
    assert.ok(diff.match(/^\+SHOWN/gm).length === 7 && !diff.includes('HIDDEN'), diff)
    assert.deepEqual(
      files.filter((line) => line.endsWith('/')),
      ['added coverage/', 'added dist/', 'added node_modules/'],
    )
    assert.match((await shown(c, { diff: ['dist/a.js'] })).diff, /^\+HIDDEN$/m)
    const contents = async (glob) => Object.keys((await shown(c, { contents: [glob] })).contents)
    assert.deepEqual(await contents('a.js*'), ['src/dist/a.js'])
    assert.deepEqual(await contents('node_modules'), ['node_modules/a/a.js', 'node_modules/a/b.js'])
  },
)

passes(
  'a file that cannot be shown is marked, and keeps no other from the judge',
  () => doing('truncate -s 1T a; mkfifo b; echo SHOWN > c'),
  async (c) => {
    await c.send('Go.')
    assert.match((await shown(c)).diff, /^\[left out: a \(too large\)\]\n.*\+SHOWN\n$/s)
    const { contents } = await shown(c, { contents: ['a', 'b', 'c'] })
    assert.match(Object.values(contents).join(), /^\[left out: .*\],\[left out: .*\],SHOWN\n$/)
  },
)

gives(
  'a 2 MB log, and more than the model takes, is cut to fit with the source kept',
  [
    () => doing('seq 300000 > a.log; seq 300000 > a.txt; echo THE-FIX > z.js'),
    async (c) => {
      await c.send('Go.')
      expect(await c.judge('Fixed?', { model: 'openai/gpt-5' })).toPass()
    },
  ],
  (attempt) => {
    assertPassed(attempt)
    const bodies = mock.asked('Fixed?').map(({ body }) => body)
    assert.ok(bodies.length > 1 && bodies[0].length < 400_000)
    assert.ok(bodies.every((body) => body.includes('+THE-FIX') && body.includes('bytes left out')))
  },
)

gives(
  'a refusal that no cut cures is an infra error, after a few tries',
  [
    async (c) =>
      void (await c.judge('Always refused?', { model: 'openai/m', on: 'x'.repeat(1e6) })),
  ],
  ({ outcome }) =>
    assert.deepEqual([outcome, mock.asked('Always refused?').length], ['infra_error', 7]),
)

gives(
  "a judge's own answer is read from its prose, and its reason is recorded unasserted",
  [async (c) => void (await c.judge('Chatty?', { model: 'openai/gpt-5', on: 'x' }))],
  async ({ judgements: [{ score, reason, retries }] }, _, { project }) => {
    assert.deepEqual([score, reason, retries], [0.1, 'it has {braces}', undefined])
    assert.equal(JSON.parse(mock.asked('Chatty?')[0].body).text.format.type, 'json_schema')
    assert.match(
      (await project.reeval(['show', 'latest', 'its prose'])).stdout,
      /it has \{braces\}/,
    )
  },
)

gives(
  'show folds an installed package',
  [
    () =>
      doing('mkdir -p node_modules/a; seq -f node_modules/a/%g 300 | xargs touch; echo FIX > z'),
    async (c) => assert.equal((await changes(c)).length, 301),
  ],
  async (attempt, _, { project }) => {
    assertPassed(attempt)
    const { stdout } = await project.reeval(['show', 'latest', 'folds an installed'])
    assert.match(stdout, /added +node_modules\/ +300 files\n.*│ \+FIX\n/s)
    assert.doesNotMatch(stdout, /node_modules\/a\/\d/)
  },
)

describe('in a container', needsDocker, () => {
  const { passes, fails } = evals({ prelude, settings: 'sandbox: docker()' })
  const catching = async (c) => void (await c.send('Go.').catch(() => {}))

  fails(
    'a workspace that cannot be read fails, even if the body catches that',
    /cannot read .* in the workspace: Permission denied/,
    () => doing('touch a; chmod -R 644 .'),
    catching,
  )

  fails(
    'so does a folder whose files can be opened but not listed',
    /cannot read "\.\/tests" in the workspace/,
    () => doing('mkdir tests; touch tests/conftest.py; chmod 111 tests'),
    catching,
  )

  fails(
    'and so do too many files to list',
    /too many files to list/,
    () => doing(`deep=$(seq -s / -f %0250g 15); mkdir -p $deep; cd $deep; seq 18000 | xargs touch`),
    catching,
  )

  passes(
    'a folder that setup left unreadable is not held against the agent',
    () => ({
      ...from({}, 'mkdir a b; touch a/a b/b; chmod 0 a; chmod 444 b'),
      ...doing('touch c'),
    }),
    async (c) => assert.deepEqual(await changes(c), ['added c']),
  )

  passes(
    "a diff larger than the sandbox's memory is whole",
    () => ({
      sandbox: docker({ memory: '32m', swap: 0 }),
      ...doing('yes $(printf %0999d 0) | head -n 36000 > a'),
    }),
    async (c) => assert.ok((await c.send('Go.')).diff.patch.length > 36e6),
  )
})

test('30 turns over a 16 MB diff take no more memory than the first few', async () => {
  const { passed, attempt } = await project({
    'evals/a.eval.ts': `import { evaluate, expect } from 'reeval'
import { fakeHarness } from 'reeval/harness'
const large = { exec: 'for n in $(seq 16); do yes $(printf %0999d $n) | head -n 1000 > $n; done' }
const script = Array.from({ length: 30 }, (_, n) => [n ? { exec: 'echo turn-' + n + ' > z' } : large])
evaluate('turns', { harness: fakeHarness({ script }) }, async (c) => {
  const megabytes = []
  for (const _ of script) {
    expect(await c.send('Go.')).toHaveChanged('16')
    megabytes.push(process.memoryUsage.rss() >> 20)
  }
  c.observe('growth', megabytes[29] - megabytes[4])
  const { patch } = c.turns[2].diff
  expect([patch.length > 16e6, patch.endsWith('+turn-2\\n')]).toEqual([true, true])
})`,
  }).run()
  passed('turns')
  // Keeping each turn's patch would add 400 MB.
  const { growth } = attempt('turns').observations
  assert.ok(growth < 100, `it grew by ${growth} MB`)
})
