// The benchmark's verdicts: each must be able to fail.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { measure } from '../bench/figures.js'
import { faster, judge, over, under, within } from '../bench/goals.js'
import { table } from '../bench/report.js'

const medians = (figures) => Object.entries(figures).map(([name, median]) => ({ name, median }))

test('a goal is met up to its bound and missed past it', () => {
  for (const [goal, higherIsBetter, met, missed] of [
    [within(1.5, 'peer'), false, 150, 151],
    [faster(4, 'peer'), false, 25, 26],
    [faster(2, 'peer'), true, 200, 199],
    [faster(0.8, 'peer'), true, 80, 79],
    [over(20, 'peer'), false, 120, 121],
    [under(300), false, 299, 300],
  ]) {
    const row = { unit: 'ms', higherIsBetter, goals: [goal] }
    const isMet = (reeval) => judge(row, medians({ reeval, peer: 100 }))[0].isMet
    assert.deepEqual([isMet(met), isMet(missed)], [true, false], goal.text(row))
  }
})

test('a peer that was not measured, or that gave no figure, is an error', async () => {
  const row = { name: 'row', goals: [faster(2, 'peer')], contenders: { reeval: () => Number.NaN } }
  assert.throws(() => judge(row, medians({ reeval: 1 })), /peer, which was not measured/)
  await assert.rejects(measure(row, 1), /reeval gave NaN/)
})

test('contenders take turns after an untimed round, and the table has their medians', async () => {
  const order = []
  const contenders = { reeval: () => order.push('a'), 'a | b': () => order.push('b') * 10 }
  const row = { name: 'Work', unit: 'ms', contenders, goals: [faster(20, 'a | b')] }
  const results = await measure(row, 3)
  assert.equal(order.join(''), 'ababbaab')
  assert.equal(
    table([{ row, results, verdicts: judge(row, results) }]).split('\n')[2],
    '| Work | 6.00 ms | a \\| b: 50.0 ms | 20× as fast as a \\| b | No, 8.33× |',
  )
})
