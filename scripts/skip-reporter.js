// A node:test reporter that writes, as JSON, the tests that did not run.
import path from 'node:path'

export default async function* skipReporter(events) {
  const skipped = []
  for await (const { type, data } of events) {
    const mark = (type === 'test:pass' || type === 'test:fail') && (data.skip ?? data.todo)
    if (!mark) continue
    const reason = mark === true ? 'no reason given' : mark
    skipped.push({ name: `${path.basename(data.file)} › ${data.name}`, reason })
  }
  yield JSON.stringify(skipped)
}
