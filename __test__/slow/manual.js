// Follows the README and the getting-started page as a new user would, from the packed tarballs.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import path from 'node:path'
import { before, test } from 'node:test'
import { folder, pack } from '../support/packed.js'
import { checkout, scratch } from '../support/project.js'

const parent = scratch()

before(() => {
  const { main, native } = pack()
  for (const tarball of [main, native]) {
    fs.cpSync(tarball, path.join(parent, 'reeval/packed', path.basename(tarball)))
  }
})

/** A page's code blocks. One that opens with a comment is the file that the comment names. */
function blocksOf(page) {
  const text = fs.readFileSync(path.join(checkout, page), 'utf8')
  return [...text.matchAll(/^```\w+\n(.*?)^```/gms)].map(([, code]) => ({
    code,
    file: code.match(/^(?:\/\/|#) (\S+)\n/)?.[1],
  }))
}

/** An empty folder beside the clone. `follow` returns what its blocks printed. */
function newcomer(name) {
  const user = folder({}, path.join(parent, name))
  const follow = (blocks) =>
    blocks
      .map(({ code, file }) =>
        file ? user.write({ [file]: code }) : user.succeed(`set -e\n${code}`).output,
      )
      .join('')
  return { ...user, follow }
}

test('the README', () => {
  const [sample, , install] = blocksOf('README.md')
  const user = newcomer('readme')
  assert.match(user.follow([install, sample]), /^1 pass$/m)

  const sum = 'console.log(process.argv.slice(2).reduce((sum, n) => sum + Number(n), 0))'
  const script = `script: [[{ write: { 'sum.mjs': '${sum}' } }]]`
  const config = fs.readFileSync(path.join(user.dir, 'reeval.config.ts'), 'utf8')
  user.write({ 'reeval.config.ts': config.replace('({ model:', `({ ${script}, model:`) })
  user.passes('offline --local', 1)
})

test('getting started, up to the step that needs a key', () => {
  const blocks = blocksOf('docs/getting-started.md').filter(({ code }) => !code.includes('git+'))
  const user = newcomer('getting-started')
  const keyStep = blocks.findIndex(({ file }) => file === '.env.local')
  const printed = user.follow(blocks.slice(0, keyStep))
  assert.equal(printed.match(/^1 pass$/gm).length, 3, printed)
  assert.match(printed, /^✓ smoke +local/m)
  assert.match(printed, /gateway +CONNECT .* allowed/)
})
