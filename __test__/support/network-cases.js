// Runs shell scripts as the evals of one run, inside a test's network, and reports what each saw.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import path from 'node:path'
import { gunzipSync } from 'node:zlib'
import { needsNetwork } from './network.js'
import { config, needsDocker, project, scratch } from './project.js'

const probes = fs.readFileSync(new URL('network-probes.js', import.meta.url), 'utf8')

/** Both sandboxes that enforce a policy, each with its options for `describe`. */
export const sandboxes = [
  ['docker', { skip: needsNetwork.skip || needsDocker.skip }],
  ['local', needsNetwork],
]

// `direct` runs a command as a client that knows nothing of proxies.
const PRELUDE = `
direct() { env -u HTTP_PROXY -u HTTPS_PROXY -u http_proxy -u https_proxy -u NODE_USE_ENV_PROXY "$@"; }
probe() { node probes.mjs "$@"; }
status() { curl -s -o /dev/null -w '%{http_connect} %{http_code}\\n' "$@"; }
`

function evalSource(
  name,
  { script, environment = '', options = '', before = '', ...plain },
  n,
  dir,
) {
  // Compressed, so that redaction cannot hide from the test what the sandbox really saw.
  const command = `${PRELUDE}(\n${script}\n) > .seen 2>&1; cat .seen >&2; gzip < .seen | base64`
  const files = { 'probes.mjs': probes, ...plain.files }
  const spec = `{ ...${JSON.stringify({ ...plain, files })}, ${environment} }`
  return `evaluate(${JSON.stringify(name)}, { environment: defineEnvironment('e${n}', ${spec}), ${options} }, async (c) => {
  ${before}
  const { stdout } = await c.exec(${JSON.stringify(command)}, { timeout: '4m' })
  fs.writeFileSync(${JSON.stringify(path.join(dir, `${n}`))}, JSON.stringify({ stdout, requests: await c.requests() }))
})`
}

/**
 * A case has a `script`, and any plain fields of an environment. `environment` (more fields),
 * `options` (the eval's) and `before` (statements) are source text. So is `sandbox`.
 */
export function casesProject(sandbox, cases) {
  const dir = scratch()
  const names = Object.keys(cases)
  const made = project({
    'reeval.config.ts': config(`sandbox: ${sandbox}, concurrency: 4`),
    'evals/cases.eval.ts': [
      "import fs from 'node:fs'",
      "import { defineEnvironment, evaluate, secret } from 'reeval'",
      "import { fakeHarness } from 'reeval/harness'",
      "import { docker } from 'reeval/sandbox'",
      ...names.map((name, n) => evalSource(name, cases[name], n, dir)),
    ].join('\n'),
  })

  /** `seen(name)` gives a case's `output`, its `lines`, its `egress` record and its `requests`. */
  async function run(options) {
    const result = await made.run(['-v'], options)
    function seen(name) {
      result.passed(name)
      const saved = JSON.parse(fs.readFileSync(path.join(dir, `${names.indexOf(name)}`)))
      const output = gunzipSync(Buffer.from(saved.stdout, 'base64')).toString()
      const { egress } = result.attempt(name)
      return { output, lines: output.trim().split('\n'), egress, requests: saved.requests }
    }
    return { ...result, seen }
  }
  return { ...made, run }
}

/** `host:port` for each entry of a record's list. */
export const targets = (entries) => entries.map(({ host, port }) => `${host}:${port}`)

export function assertIncludes(text, part) {
  assert.ok(text.includes(part), `${JSON.stringify(part)} is not in:\n${text}`)
}
