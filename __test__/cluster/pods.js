// What a pod allows, what the cluster gets to see of it, and that none outlives its run.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import { before, describe, test } from 'node:test'
import { needsCluster } from '../support/cluster.js'
import { midAttempt, WAITS } from '../support/engine.js'
import { published, sandboxes, small } from '../support/pods.js'
import { scratch, until } from '../support/project.js'

describe('a pod', needsCluster, () => {
  let space
  before(async () => {
    space = await sandboxes()
  })

  const hasEnded = async (name) =>
    ['Succeeded', 'Failed'].includes((await space.get('pod', name)).status.phase)

  test('confines the agent as a container does, and tells it nothing of the cluster', async () => {
    const p = await published(`
      evaluate('confined', async (c) => {
        expect(await say(c, 'id -un; id -u; pwd')).toBe('reeval\\n10001\\n/reeval/workspace')
        expect(await say(c, 'ls /sys/class/net')).toBe('lo')
        expect(await say(c, 'env | grep -i kubernetes; ls /run/secrets /var/run/secrets')).toBe('')
        expect(await say(c, 'grep Seccomp: /proc/self/status')).toMatch(/2$/)
        for (const refused of ['touch /reeval/guest', 'touch /etc/x', 'unshare --user true']) {
          expect((await c.exec(refused)).exitCode, refused).not.toBe(0)
        }
        await c.exec('kill -KILL -1; kill -ALRM 1')
        expect(await say(c, 'echo alive')).toBe('alive')
      })
      evaluate('memory', { sandbox: ${small("id: 'tiny', memory: '64m'")} }, async (c) => {
        await c.send('Go.')
        await expect(c.exec('head -c 400m /dev/zero | tail >/dev/null')).toSucceed()
      })
    `)
    const { passed, attempt } = await p.run([], space.options())
    passed('confined')
    assert.equal(attempt('memory').outcome, 'fail')
    assert.equal(attempt('memory').error.resource.limit, 64 << 20)
  })

  for (const level of ['privileged', 'baseline']) {
    test(`lets Codex start its own sandbox, and no more, under ${level}`, async () => {
      const p = await published(
        `const harness = codex({ model: 'gpt-5.6-luna', script: [[{ exec: 'touch inside; touch ~/outside' }]] })
        const permissions = { codex: { sandbox: 'workspace-write' } }
        evaluate('nested', { harness, permissions }, async (c) => {
          await c.send('Go.')
          expect(await say(c, 'ls inside ~/outside')).toBe('inside')
          // Unfiltered, io_uring_setup fails with EFAULT, and address randomisation can be turned off.
          expect(await say(c, "perl -e 'syscall(425, 1, 0); print $! + 0'")).toBe('38')
          expect(await say(c, 'setarch -R echo off; setarch linux64 echo plain')).toBe('plain')
        })`,
        '',
        // This cluster enforces no NetworkPolicy.
        level === 'baseline' ? "egress: 'allow-all'" : '',
      )
      const { passed } = await p.run([], (await sandboxes(level)).options())
      passed('nested')
    })
  }

  test('has no key, variable or output in its spec or its logs', async () => {
    const p = await published(`
      const environment = defineEnvironment('keyed', {
        env: { PLAIN: 'canary-plain', TOKEN: secret({ hosts: ['api.test'] }) },
      })
      evaluate('keyed', { environment }, async (c) => {
        expect(await say(c, 'echo $PLAIN; echo canary-error >&2')).toBe('canary-plain')
        await c.exec('curl -s https://api.test/ -H "token: $TOKEN"')
        fs.writeFileSync('seen', await say(c, 'env; cat /proc/*/environ'))
        fs.writeFileSync('waiting', '')
        while (!fs.existsSync('go')) await sleep(50)
      })`)
    const api = await space.net.http('api.test')
    const run = await midAttempt(p, space.options({ TOKEN: 'canary-key-0123456789' }))
    const pod = await space.runningPod()
    assert.doesNotMatch(JSON.stringify(pod), /canary|TOKEN|PLAIN/)
    assert.equal(pod.spec.volumes, undefined)
    assert.ok(pod.spec.activeDeadlineSeconds > 0)
    assert.equal(await space.kubectl(['logs', '--all-containers', pod.metadata.name]), '')
    p.write({ go: '' })
    assert.equal((await run.done).code, 0, run.seen.output)
    assert.equal(api.requests[0].headers.token, 'canary-key-0123456789')
    assert.doesNotMatch(fs.readFileSync(`${p.dir}/seen`, 'utf8'), /canary-key/)
    await space.empties()
  })

  test('ends after SIGKILL to its runner, and the next run removes it', async () => {
    const p = await published(`${WAITS}\nevaluate('next', async (c) => { await c.exec('true') })`)
    const run = await midAttempt(p, space.options())
    const { metadata } = await space.runningPod()
    run.child.kill('SIGKILL')
    await until(() => hasEnded(metadata.name), 'its end', 30_000)

    const { passed } = await p.run(['next'], space.options())
    passed('next')
    await space.empties()
  })

  test('ends if nobody connects, or if its runner falls silent', async () => {
    const run = await midAttempt(await published(WAITS), space.options())
    const { spec } = await space.runningPod()
    run.child.kill('SIGINT')
    await run.done
    await space.empties()

    // The same pod, with seconds of patience in place of minutes.
    const start = (name, seconds) => {
      const hasty = JSON.stringify(spec).replace(/(patience\\":)\d+/, `$1${seconds}`)
      assert.notEqual(hasty, JSON.stringify(spec))
      return space.apply({
        apiVersion: 'v1',
        kind: 'Pod',
        metadata: { name },
        spec: JSON.parse(hasty),
      })
    }
    await start('unwanted', 1)
    await until(() => hasEnded('unwanted'), 'its end')

    await start('forgotten', 15)
    await space.runningPod()
    const join = ['/reeval/guest', 'pod', '"Join"']
    const silent = space.net.start(['kubectl', 'exec', '-i', 'forgotten', '--', ...join], {
      env: { ...space.options().env, HOME: scratch() },
    })
    await until(() => hasEnded('forgotten'), 'its end')
    silent.kill()
    await space.kubectl(['delete', 'pods', '--all'])
  })
})
