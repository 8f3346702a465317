import assert from 'node:assert/strict'
import fs from 'node:fs'
import path from 'node:path'
import { test } from 'node:test'
import { checkout } from './support/project.js'

const read = (file) => fs.readFileSync(path.join(checkout, file), 'utf8')

test('each promise of the threat model names a test that exists', () => {
  const [, promises] = read('docs/threat-model.md').split(/^## (?:Promises|Not promised)$/m)
  const rows = promises.split('\n').filter((line) => /^\| (?!Promise )/.test(line))
  assert.ok(rows.length > 0)
  for (const row of rows) {
    let file
    for (const part of row.slice(0, -2).split(' | ')[1].split('; ')) {
      const [, named = file, name] = part.match(/^(?:`([^`]+)`: )?`?(.+?)`?$/)
      file = named ?? assert.fail(`no file is named in ${row}`)
      const source = read(file.endsWith('.js') ? `__test__/${file}` : file)
      assert.ok(source.includes(name), `${file} has no test "${name}"`)
    }
  }
})
