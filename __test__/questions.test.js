// `questions`, asked after the attempts, of fakes and of a mock provider.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { evals } from './support/evals.js'
import { config, project } from './support/project.js'
import { providers } from './support/providers.js'

const mock = await providers(({ body }) => {
  if (body.includes('Which mood?')) return { text: 'It says so.', choice: 'calm' }
  return { reason: 'tidier', winner: body.indexOf('+tidy') < body.indexOf('+messy') ? 'A' : 'B' }
})

const { gives } = evals({
  settings: `analysis: { model: 'openai/gpt-5', instructions: 'Prefer small diffs.', maxInputTokens: 500 },
    harness: fakeHarness({ script: [[{ exec: 'cp seed out' }]] })`,
  prepare: () => ({ env: mock.env }),
  prelude: `
const arm = (name, seed) => defineEnvironment(name, { files: { seed: seed + '\\n' } })
const arms = { baseline: arm('before', 'messy'), variants: [arm('after', 'tidy')] }
const voting = (question, vote) => ({ question, model: fakeAnalysis({ vote }) })
`,
})

const send = async (c) => void (await c.send('Do it.'))
const choices = (answers, question) =>
  answers
    .filter((answer) => answer.question === question)
    .map(({ choice, error }) => choice ?? error)

gives(
  'a model compares blinded pairs, in both orders',
  [() => ({ runs: 2, compare: { ...arms, questions: ['Which is neater?'] } }), send],
  (_, { answers }) => {
    assert.deepEqual(choices(answers, 'Which is neater?'), [
      'fake/after/fake#1',
      'fake/after/fake#2',
    ])
    assert.deepEqual(answers[0].attempts, ['fake/before/fake#1', 'fake/after/fake#1'])
    const requests = mock.asked('Which is neater?')
    assert.equal(requests.length, 4)
    for (const { body } of requests) {
      assert.ok(body.includes('Prefer small diffs.') && body.includes('Do it.'))
      assert.doesNotMatch(body, /before|after|fake/)
    }
  },
)

gives(
  'a vote that follows the position is a tie, and a failed vote changes no outcome',
  [
    () => ({
      compare: {
        ...arms,
        questions: [
          voting('First?', 'A'),
          voting('Messy?', ({ a }) => ({ winner: a.diff.includes('messy') ? 'A' : 'B' })),
          voting('Broken?', { error: 'no answer' }),
        ],
      },
    }),
    send,
  ],
  (_, { answers, outcome }) => {
    const all = ['First?', 'Messy?', 'Broken?'].flatMap((question) => choices(answers, question))
    assert.deepEqual([outcome, ...all], ['pass', 'tie', 'fake/before/fake#1', 'no answer'])
  },
)

gives(
  'only passing attempts are paired',
  [
    () => ({ runs: 2, compare: { ...arms, questions: [voting('Better?', 'tie')] } }),
    async (c) => expect([c.attempt.n, c.attempt.cell.role]).not.toEqual([1, 'control']),
  ],
  (_, { answers }) => {
    assert.deepEqual(
      answers.map(({ attempts }) => attempts),
      [['fake/before/fake#2', 'fake/after/fake#1']],
    )
  },
)

gives(
  'across pairs the harnesses',
  [
    () => ({
      harness: [fakeHarness({ id: 'x' }), fakeHarness({ id: 'y' })],
      questions: [{ ...voting('Who?', 'tie'), across: 'harness' }],
    }),
    send,
  ],
  (_, { answers }) => {
    assert.deepEqual(
      answers.map(({ attempts }) => attempts),
      [['x/-/fake#1', 'y/-/fake#1']],
    )
  },
)

gives(
  'a question with no across is asked of each attempt, within the input limit',
  [
    () => ({
      harness: fakeHarness({ text: 'long '.repeat(10_000) }),
      questions: [
        { question: 'Which mood?', choices: ['calm', 'cross'], output: true },
        {
          question: 'Keys?',
          output: true,
          model: fakeAnalysis({ answer: ({ attempt }) => Object.keys(attempt.turns[0]).join() }),
        },
      ],
    }),
    send,
  ],
  (_, { answers }) => {
    assert.deepEqual(
      answers.map(({ choice, text }) => [choice, text]),
      [
        ['calm', 'It says so.'],
        [undefined, 'output'],
      ],
    )
    assert.ok(mock.asked('Which mood?')[0].body.length < 5000)
  },
)

test('questions stop at the budget of the run, and say so', async () => {
  const { evaluation, code } = await project({
    'reeval.config.ts': config(`analysis: { model: 'openai/gpt-5', maxTokens: 200 }`),
    'evals/a.eval.ts': `import { evaluate } from 'reeval'
evaluate('a', { runs: 3, questions: ['Which mood? Budgeted.'] }, async (c) => void (await c.send('go')))`,
  }).run([], { env: mock.env })
  // Each call to the mock costs 110 tokens.
  assert.deepEqual([code, mock.asked('Budgeted.').length], [0, 2])
  assert.match(evaluation('a').answers[2].error, /not asked.*analysis\.maxTokens/)
})
