// npm runs `prepare` when another project installs reeval from a git URL or a folder, which needs a
// build, and also after a plain `npm install` in the checkout, which does not.
import fs from 'node:fs'
import path from 'node:path'
import { node, root } from './shell.js'

const startedIn = fs.realpathSync(process.env.INIT_CWD ?? root)
const inCheckout = `${startedIn}${path.sep}`.startsWith(`${root}${path.sep}`)
if (!inCheckout) node('scripts/build.js')
