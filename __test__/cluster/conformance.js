// A pod keeps what every sandbox promises, and runs the demo as it stands.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import path from 'node:path'
import { test } from 'node:test'
import { DEFAULT_EGRESS_ALLOW } from '../../dist/index.js'
import { needsCluster, push } from '../support/cluster.js'
import { conforms } from '../support/conformance.js'
import { sandboxes, small } from '../support/pods.js'
import { checkout, config, project } from '../support/project.js'

conforms(small(), needsCluster, {
  async prepare(p) {
    await push(p)
    return (await sandboxes()).options()
  },
})

test('the demo’s two evals pass, and the record names their image', needsCluster, async () => {
  const p = project({
    'reeval.config.ts': config(`sandbox: ${small("memory: '1g'")}, egress: 'deny-all', retries: 0`),
  })
  const evals = path.join(checkout, 'examples/egress/evals')
  fs.cpSync(evals, path.join(p.dir, 'evals'), { recursive: true })
  await push(p)
  const space = await sandboxes()
  await space.net.registry(DEFAULT_EGRESS_ALLOW[0])

  const { code, output, record } = await p.run([], space.options())
  assert.equal(code, 0, output)
  assert.equal(record.summary.pass, 2)
  const [image, ...others] = record.stack.images
  assert.deepEqual(others, [])
  assert.match(image.ref, /\/sandbox:claude-code-/)
  assert.match(image.id, /\/sandbox@sha256:[0-9a-f]{64}$/)
  for (const { attempts } of record.evals) assert.equal(attempts[0].imageId, image.id)
  await space.empties()
})
