// The other ways to install reeval. `npm run test:install` runs this; the git URL is a whole
// release build. Set OTHER_NODE to a Node binary to try that version as well.
import fs from 'node:fs'
import path from 'node:path'
import { before, test } from 'node:test'
import { pathToFileURL } from 'node:url'
import { folder, importingEval, offlineEval, pack, userPath } from '../support/packed.js'
import { checkout, needsDocker } from '../support/project.js'

const tools = folder()
let packed

before(() => {
  packed = pack()
  tools.succeed('npm init -y && npm install pnpm@10')
})

const installers = {
  npm: ['npm', 'install', '--save-dev'],
  pnpm: [path.join(tools.dir, 'node_modules/.bin/pnpm'), 'add', '--save-dev'],
}

async function firstSteps(t, user) {
  user.succeed('npx --no reeval init -y')
  user.passes('--local', 1)
  user.write({ ...importingEval, ...offlineEval })
  user.passes('--local imports', 1)
  await t.test('offline in Docker', needsDocker, () => user.passes('offline', 1))
}

for (const node of [process.execPath, process.env.OTHER_NODE].filter(Boolean)) {
  const version = tools.succeed([node, '--version']).stdout.trim()
  for (const [installer, command] of Object.entries(installers)) {
    for (const type of ['module', 'commonjs']) {
      test(`tarballs, ${installer}, type ${type}, Node ${version}`, async (t) => {
        const first = folder().dir
        fs.symlinkSync(node, path.join(first, 'node'))
        const user = folder({ PATH: [first, userPath].join(path.delimiter) })
        user.write({ 'package.json': JSON.stringify({ type }) })
        user.succeed([...command, packed.main, packed.native])
        await firstSteps(t, user)
      })
    }
  }
}

test('a git URL builds the last commit from source', async (t) => {
  const { PATH, CARGO_HOME, RUSTUP_HOME } = process.env
  const user = folder({ PATH, CARGO_HOME, RUSTUP_HOME })
  user.write({ 'package.json': '{}', '.npmrc': 'allow-git=root\n' })
  user.succeed([...installers.npm, `git+${pathToFileURL(path.resolve(checkout))}`])
  await firstSteps(t, user)
})
