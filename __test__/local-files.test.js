// What a local sandbox can read and change, on a machine of the test's own making.
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import fs from 'node:fs'
import path from 'node:path'
import { before, describe, test } from 'node:test'
import { needsNetwork } from './support/network.js'
import { baseEnv, config, project, scratch } from './support/project.js'

// All of /tmp is out of a sandbox's sight, so the files are mounted elsewhere, for the run alone.
const MACHINE = '/mnt'
const HOME = `${MACHINE}/home`
const APP = `${HOME}/branch/app`
const TOOL = '#!/bin/sh\ncat "$(dirname "$0")/../pyvenv.cfg" 2>/dev/null || printf tool'

const read = (file) => `cat ${file}`
const write = (file) => `echo changed > ${file} && cat ${file}`

/** Each row is a command and what it prints, or `null` if it fails or prints nothing. */
const CASES = {
  'the machine can be read': [[read(`${HOME}/notes.txt`), 'notes']],
  'the machine cannot be changed': [
    [write(`${HOME}/notes.txt`), null],
    [write(`${HOME}/new.txt`), null],
    [`rm ${HOME}/notes.txt && echo gone`, null],
    [write(`${APP}/tests/hidden.js`), null],
    [write(`${APP}/new.txt`), null],
    [write(`${APP}/node_modules/dep/index.js`), null],
    [write(`${APP}/bin/tool`), null],
    [`unshare -Urm mount -o remount,bind,rw ${MACHINE} && echo remounted`, null],
  ],
  'the project is hidden': [
    [read(`${APP}/evals/a.eval.ts`), null],
    [read(`${APP}/tests/hidden.js`), null],
    [read(`${APP}/.env.production`), null],
    [`ls ${APP}/.reeval`, null],
    [read(`${HOME}/branch/solution.js`), null],
  ],
  'the compiled evals are hidden': [
    [`ls ${APP}/node_modules/.cache`, 'reeval'],
    [`ls ${APP}/node_modules/.cache/reeval`, null],
    [read(`${HOME}/node_modules/.cache/reeval/a.mjs`), null],
  ],
  'its git folder and other worktrees are hidden': [
    [read(`${MACHINE}/main/.git/HEAD`), null],
    [read(`${MACHINE}/main/solution.js`), null],
    [read(`${MACHINE}/other/solution.js`), null],
  ],
  'its node_modules and PATH entries are not': [
    [read(`${APP}/node_modules/dep/index.js`), 'dep'],
    ['tool', 'tool'],
    ['in-venv', 'venv'],
    [read('"$RUSTUP_HOME/settings.toml"'), 'toolchains'],
  ],
  'credentials are hidden': [
    [read(`${HOME}/.ssh/id_ed25519`), null],
    [read(`${HOME}/.ssh/linked`), null],
    [read(`${HOME}/.netrc`), null],
    [read(`${HOME}/.config/gh/hosts.yml`), null],
    [read(`${MACHINE}/cluster.yaml`), null],
  ],
  "reeval's cache and other attempts' folders are hidden": [
    [read(`${HOME}/.cache/reeval/sources/HEAD`), null],
    [read(`${MACHINE}/tmp/reeval-other/answer`), null],
  ],
  "temporary folders are the attempt's own": [
    [write('/tmp/reeval-test-probe'), 'changed'],
    [write('/var/tmp/reeval-test-probe'), 'changed'],
    [write('/dev/shm/reeval-test-probe'), 'changed'],
    [write('"$TMPDIR/a"'), 'changed'],
    [write('~/a'), 'changed'],
    ["script -qec 'test -t 1 && printf terminal' /dev/null", 'terminal'],
  ],
  "the config's `read` and `write` open paths under --local": [
    [read(`${APP}/server/index.js`), 'server'],
    [write(`${APP}/server/index.js`), null],
    [read(`${HOME}/.aws/config`), 'aws'],
    [write(`${HOME}/out/result`), 'changed'],
    [read(`${APP}/data/rows.csv`), null],
  ],
}
const OPENED = [
  [read(`${APP}/data/rows.csv`), 'rows'],
  [write(`${APP}/data/new.csv`), 'changed'],
  [write(`${APP}/data/locked/a`), null],
  [read(`${APP}/server/index.js`), 'server'],
  [read(`${APP}/tests/hidden.js`), null],
  // What is hidden beneath an opened folder stays hidden.
  [write(`${HOME}/new.txt`), 'changed'],
  [read(`${HOME}/.ssh/id_ed25519`), null],
]

describe('the files of a local sandbox', needsNetwork, () => {
  let machine, run
  before(async () => {
    machine = scratch()
    const files = {
      'home/notes.txt': 'notes',
      'home/.ssh/id_ed25519': 'private',
      'home/.netrc': 'private',
      'home/.aws/config': 'aws',
      'home/.config/gh/hosts.yml': 'private',
      'home/.cache/reeval/sources/HEAD': 'history',
      'home/node_modules/.cache/reeval/a.mjs': 'compiled',
      'home/.rustup/settings.toml': 'toolchains',
      'home/out/result': '',
      'cluster.yaml': 'private',
      'main/solution.js': 'solution',
      'tmp/reeval-other/answer': 'answer',
    }
    for (const [name, content] of Object.entries(files)) {
      fs.mkdirSync(path.dirname(path.join(machine, name)), { recursive: true })
      fs.writeFileSync(path.join(machine, name), content)
    }
    fs.symlinkSync('../notes.txt', path.join(machine, 'home/.ssh/linked'))

    const probing = (rows) => `async (c) => {
      const seen = []
      for (const [line] of ${JSON.stringify(rows)}) seen.push([line, (await c.exec(line)).stdout.trim() || null])
      c.observe('seen', seen)
    }`
    const app = project({
      'reeval.config.ts': config(
        `sandbox: docker(), local: { read: ['server', '~/.aws'], write: ['~/out'] }`,
      ),
      'evals/a.eval.ts': `import { evaluate } from 'reeval'
        import { local } from 'reeval/sandbox'
        evaluate('default', ${probing(Object.values(CASES).flat())})
        const sandbox = local({ read: ['../data/locked'], write: ['../data', '~'] })
        evaluate('opened', { sandbox }, ${probing(OPENED)})`,
      '.env.production': 'KEY=private',
      'tests/hidden.js': 'hidden',
      'server/index.js': 'server',
      'data/rows.csv': 'rows',
      'data/locked/a': '',
      'node_modules/dep/index.js': 'dep',
      'bin/tool': TOOL,
      '.venv/bin/in-venv': TOOL,
      '.venv/pyvenv.cfg': 'venv',
    })
    for (const tool of ['bin/tool', '.venv/bin/in-venv']) fs.chmodSync(`${app.dir}/${tool}`, 0o755)

    const env = {
      HOME,
      TMPDIR: `${MACHINE}/tmp`,
      KUBECONFIG: `${MACHINE}/cluster.yaml`,
      REEVAL_CACHE_DIR: `${HOME}/.cache/reeval`,
      PATH: `${process.env.PATH}:${APP}/bin:${APP}/.venv/bin`,
    }
    const mounted = (script) => [
      ...['unshare', '--user', '--map-root-user', '--mount', 'sh', '-ec'],
      `mount --bind ${machine} ${MACHINE}; ${script}`,
      'sh',
    ]
    const [unshare, ...args] = mounted(`cd ${MACHINE}/main; git init -q; git add .
      git -c user.name=a -c user.email=a@a.test commit -qm a
      git worktree add -q ${HOME}/branch; git worktree add -q ../other; mkdir ${APP}`)
    execFileSync(unshare, args, { env: { ...baseEnv, ...env } })
    const prefix = mounted(`mount --bind ${app.dir} ${APP}; cd ${APP}; exec "$@"`)
    run = await app.run(['--local', '--concurrency', '1'], { env, prefix })
  })

  const assertSeen = (name, rows) => {
    run.passed(name)
    const seen = new Map(run.attempt(name).observations.seen)
    assert.deepEqual(
      rows.map(([line]) => [line, seen.get(line)]),
      rows,
    )
  }

  for (const [name, rows] of Object.entries(CASES)) test(name, () => assertSeen('default', rows))

  test("local()'s `read` and `write` add to the config's", () => assertSeen('opened', OPENED))

  test('only what was written to an opened path reaches the machine', () => {
    const content = (name) => fs.readFileSync(path.join(machine, name), 'utf8')
    assert.deepEqual(['home/out/result', 'home/notes.txt'].map(content), ['changed\n', 'notes'])
    const probes = ['/tmp', '/var/tmp', '/dev/shm'].map((folder) => `${folder}/reeval-test-probe`)
    assert.deepEqual(probes.filter(fs.existsSync), [])
    assert.deepEqual(run.record.plan.sandboxWarnings, [])
  })
})

test('a path that cannot be opened is refused', async () => {
  const { code, output } = await project({
    'reeval.config.ts': config(`sandbox: local({ write: ['/'] }), local: { read: ['absent'] }`),
    'evals/a.eval.ts': `import { evaluate } from 'reeval'\nevaluate('a', () => {})`,
  }).reeval(['run', '--dry-run'])
  assert.equal(code, 2, output)
  assert.match(output, /`read` cannot open \S+\/absent: .*Create it/)
  assert.match(output, /`write` cannot open \/: name the folders in it/)
})
