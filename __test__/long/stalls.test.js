// An engine that stops answering, with its connections open, holds nothing up for good.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import fs from 'node:fs'
import net from 'node:net'
import path from 'node:path'
import { describe, test } from 'node:test'
import { config, needsDocker, project, scratch, until } from '../support/project.js'

/** Stands before the real engine, and drops what reeval sends whenever `stalls(data, attached)`. */
async function stallingEngine(stalls) {
  const url = new URL(process.env.DOCKER_HOST)
  const engine = url.protocol === 'unix:' ? [url.pathname] : [Number(url.port), url.hostname]
  const server = net.createServer((near) => {
    const far = net.connect(...engine)
    let attached = false
    near.on('data', (data) => {
      attached ||= data.includes('/attach?')
      if (!stalls(data, attached)) far.write(data)
    })
    // With another kernel it is an engine in a VM, whose guests are reached through it.
    const elsewhere = (data) => data.toString('latin1').replace(/(?<="KernelVersion":")./, 'v')
    far.on('data', (data) => near.write(elsewhere(data), 'latin1')).on('end', () => near.end())
    near.on('error', () => {}).on('close', () => far.destroy())
    far.on('error', () => near.destroy())
  })
  const file = path.join(scratch(), 'engine.sock')
  await once(server.listen(file).unref(), 'listening')
  return { env: { DOCKER_HOST: `unix://${file}` } }
}

const running = (body) =>
  project({
    'reeval.config.ts': config("sandbox: docker(), retries: 0, timeout: '20s'"),
    'evals/a.eval.ts': `import fs from 'node:fs'
      import { evaluate } from 'reeval'
      evaluate('a', async (c) => { await c.exec('true'); ${body} })`,
  })

describe('a stalled engine', { ...needsDocker, concurrency: true }, () => {
  test('makes an infra error of the attempt that it froze, and no timeout', async () => {
    const p = running("fs.writeFileSync('frozen', ''); await c.send('Go.')")
    const frozen = (_, attached) => attached && fs.existsSync(path.join(p.dir, 'frozen'))
    const { outcome, error } = (await p.run([], await stallingEngine(frozen))).attempt('a')
    assert.equal(outcome, 'infra_error')
    assert.match(error.message, /the sandbox was lost/)
  })

  test('is not waited for after Ctrl-C, once the run is saved', async () => {
    const p = running("fs.writeFileSync('ran', '')")
    const removing = (data) => data.includes('DELETE /') && fs.existsSync(path.join(p.dir, 'ran'))
    const { child, seen } = p.start(['run'], await stallingEngine(removing))
    await until(() => seen.output.includes('summary.md'), 'the results')
    child.kill('SIGINT')
    await until(() => child.exitCode !== null, 'reeval to quit')
    assert.equal((await p.record()).status, 'complete')
  })
})
