import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import fs from 'node:fs'
import path from 'node:path'
import { test } from 'node:test'
import { config, project } from './support/project.js'

test('a mistake on the command line exits 2 and names it', async () => {
  const p = project({})
  for (const [args, message] of [
    [[], /Usage: reeval/],
    [['run', '--nope'], /^reeval: unexpected argument '--nope'/],
    [['run', '--runs'], /^reeval: a value is required for '--runs/],
    [['run', '--runs', '0'], /^reeval: invalid value '0' for '--runs/],
    [['analyze'], /^reeval: the command "analyze" is not built/],
  ]) {
    const { code, stderr } = await p.reeval(args)
    assert.equal(code, 2)
    assert.match(stderr, message)
  }
})

test('snapshot keeps the workspace when it says, with secrets masked', async () => {
  const p = project({
    'reeval.config.ts': config(`env: { PLAIN: secret() },
      harness: fakeHarness({ script: [[{ exec: 'echo $PLAIN > a.txt' }], [{ write: { 'b.txt': '2' } }]] })`),
    'evals/a.eval.ts': `import { evaluate, expect } from 'reeval'
async function body(c) { await c.send('One.'); await c.send('Two.') }
evaluate('unset', body)
evaluate('end', { snapshot: true }, body)
evaluate('turns', { snapshot: 'turns' }, body)
evaluate('passes', { snapshot: { when: 'failure' } }, body)
evaluate('fails', { snapshot: { when: 'failure', compress: false } }, async (c) => {
  await body(c)
  expect(1).toBe(2)
})`,
  })
  const { record, attempt } = await p.run([], { env: { PLAIN: 'canary-0123456789' } })
  const archives = (name) =>
    (attempt(name).files.artifacts ?? []).map((file) =>
      path.join(p.dir, '.reeval/runs', record.runId, file.path),
    )
  assert.deepEqual(
    ['unset', 'end', 'turns', 'passes', 'fails'].map((name) =>
      archives(name).map((file) => path.basename(file)),
    ),
    [[], ['workspace.tar.gz'], ['workspace-1.tar.gz', 'workspace-2.tar.gz'], [], ['workspace.tar']],
  )
  const content = (file) => execFileSync('tar', ['-xOf', file], { encoding: 'utf8' })
  assert.deepEqual(archives('turns').map(content), ['[REDACTED]\n', '[REDACTED]\n2'])
})

test('a secret that eval code prints or throws is masked everywhere', async () => {
  const secret = 'canary-9f8e7d6c5b4a'
  const p = project({
    '.env': `ACME_TOKEN=${secret}\n`,
    'evals/a.eval.ts': `import { evaluate } from 'reeval'
const token = process.env.ACME_TOKEN
console.log('loading', token)
evaluate('leaks', async (c) => {
  console.log('running', token)
  await c.exec('echo ' + token)
  c.observe('seen', { status: token })
  await c.send(token)
  throw new Error('bad ' + token)
})`,
  })
  const { output, attempt } = await p.run(['-vv'], { env: { REEVAL_DEBUG: '1' } })
  assert.match(output, /loading \[REDACTED\][\s\S]*running \[REDACTED\]/)
  assert.match(attempt('leaks').error.message, /bad \[REDACTED\]/)
  assert.ok(!(output + p.written()).includes(secret))
})

test('a run that cannot write its record says so and starts nothing', async () => {
  const p = project({
    '.reeval': 'a file in the way',
    'evals/a.eval.ts': `import fs from 'node:fs'
import { evaluate } from 'reeval'
evaluate('a', async () => fs.writeFileSync('ran', ''))`,
  })
  const { code, stderr } = await p.reeval(['run'])
  assert.equal(code, 3)
  assert.match(stderr, /^reeval: can't start the run's record: /)
  assert.ok(!fs.existsSync(path.join(p.dir, 'ran')))
})

test('a checkout with CRLF line ends has the same fingerprint', async () => {
  const source = "import { evaluate } from 'reeval'\nevaluate('a', async () => {})\n"
  const p = project({})
  async function fingerprint(text) {
    p.write({ 'evals/a.eval.ts': text })
    return (await p.run()).evaluation('a').cells[0].fingerprint
  }
  const plain = await fingerprint(source)
  assert.equal(await fingerprint(source.replaceAll('\n', '\r\n')), plain)
  assert.notEqual(await fingerprint(`${source}// Changed.\n`), plain)
})
