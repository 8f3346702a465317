// A long history, made of copies of one run.
import fs from 'node:fs'
import path from 'node:path'

const HOUR = 3_600_000

/** Adds older copies of the record `text`, an hour apart, until the project has `count`. */
export function copyBack(dir, text, count) {
  const { runId, startedAt } = JSON.parse(text)
  for (let back = 1; back < count; back++) {
    const time = new Date(Date.parse(startedAt) - back * HOUR).toISOString()
    const id = time.replace(/[-:]|\.\d+/g, '') + runId.slice(16)
    const copy = text.replace(runId, id).replace(startedAt, time)
    fs.writeFileSync(path.join(dir, `evals/.history/${id}.json`), copy)
  }
}
