// Builds reeval, then runs examples/egress: real Claude Code on a scripted model, with no key.
import path from 'node:path'
import { findEngine } from './find-engine.js'
import { node, root } from './shell.js'

const cwd = path.join(root, 'examples/egress')
const say = (text) => console.log(`\n== ${text}\n`)

if (!process.argv.includes('--prebuilt')) {
  say('Building reeval. The first time takes a few minutes.')
  // Nothing is compiled twice, so the incremental cache would only cost time.
  node('scripts/build.js', ['--debug'], { env: { CARGO_INCREMENTAL: '0', ...process.env } })
}

say('Looking for Docker.')
const engine = findEngine(cwd)
say(
  engine.host
    ? `Running examples/egress in Docker (${engine.host}).`
    : `Running examples/egress in the local sandbox, because ${engine.why}`,
)
node('dist/bin.js', ['run', ...(engine.host ? [] : ['--local'])], { cwd })

say('What the agent contacted, and what was blocked:')
node('dist/bin.js', ['egress'], { cwd })
