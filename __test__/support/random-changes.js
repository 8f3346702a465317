// Makes seeded random changes to a folder. As a program: `node random-changes.js <seed> <who>`.
import fs from 'node:fs'
import { fileURLToPath } from 'node:url'

// In Latin-1, so that a string can hold any bytes.
const NAMES = [
  ...['a', 'b', 'c.js', 'tests', 'dist', '.gitignore', '.gitattributes', 'a b', ' a ', '-x', 'x b'],
  ...['"q"', 'back\\slash', 'new\nline', 'tab\t', 'cr\r', '\xc3\xa9', '\xff\xfe', '[id]', '#*'],
]
const PIECES = [
  ...['one\n', 'two\n', 'one\n', '\n', '*\n', 'crlf\r\n', '\r', 'no end', ' \t\n', '\xff\xc3\n'],
  ...['diff --git a/a b/a\n', '--- a/a\n', '@@ -1 +1 @@\n', '\\ No newline at end of file\n'],
  'GIT binary patch\n',
]
const bytes = (text) => Buffer.from(text, 'latin1')

/** Each file and link beneath `folder`, by its path. */
function leaves(folder, path = '') {
  return fs
    .readdirSync(bytes(`${folder}/${path}`), 'latin1')
    .sort()
    .flatMap((name) =>
      fs.lstatSync(bytes(`${folder}/${path}${name}`)).isDirectory()
        ? leaves(folder, `${path}${name}/`)
        : path + name,
    )
}

/** All that git records of a tree. */
export function treeOf(folder) {
  const entry = (path) => {
    const file = bytes(`${folder}/${path}`)
    const stat = fs.lstatSync(file)
    if (stat.isSymbolicLink()) return [path, ['link', fs.readlinkSync(file, 'latin1')]]
    return [path, [stat.mode & 0o100 ? 'program' : 'file', fs.readFileSync(file, 'latin1')]]
  }
  return Object.fromEntries(leaves(folder).map(entry))
}

/** Only the agent touches ignore files, since setup's rules would rightly hide its files. */
export function changeAtRandom(folder, seed, who) {
  let state = seed
  const below = (limit) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0
    return Math.floor((state / 2 ** 32) * limit)
  }
  const pick = (list) => list[below(list.length)]
  const some = (most, make) => Array.from({ length: below(most + 1) }, make)
  const at = (path) => bytes(`${folder}/${path}`)
  const statOf = (path) => fs.lstatSync(at(path), { throwIfNoEntry: false })
  const content = () =>
    pick([
      () => '',
      () => some(30, () => pick(PIECES)).join(''),
      () => some(30, () => pick(PIECES)).join(''),
      () => `\0${some(200, () => String.fromCharCode(below(256))).join('')}`,
      () => some(below(4) ? 50 : 30_000, (_, n) => `line ${n}\n`).join(''),
    ])()

  /** With the folders that it leaves empty, which git would not record. */
  function remove(path) {
    for (const leaf of leaves(folder).filter((it) => `${it}/`.startsWith(`${path}/`))) {
      fs.unlinkSync(at(leaf))
      const parts = leaf.split('/')
      while (parts.pop() && parts.length && !fs.readdirSync(at(parts.join('/'))).length) {
        fs.rmdirSync(at(parts.join('/')))
      }
    }
  }

  /** Whatever is in the way goes, so files become folders and folders become files. */
  function cleared(path) {
    const parts = path.split('/')
    for (let depth = 1; depth <= parts.length; depth++) {
      const above = parts.slice(0, depth).join('/')
      if (depth === parts.length || !statOf(above)?.isDirectory()) remove(above)
    }
    fs.mkdirSync(at(parts.slice(0, -1).join('/')), { recursive: true })
    return at(path)
  }

  for (let step = 0; step < (who === 'setup' ? 50 : 25); step++) {
    const old = pick(leaves(folder).filter((it) => who === 'agent' || it !== '.gitignore')) ?? 'a'
    const isFile = statOf(old)?.isFile()
    const fresh = [...some(2, () => pick(NAMES)), pick(NAMES)].join('/')
    const path = pick([fresh, fresh, fresh, old, old.split('/')[0], `${old}/${pick(NAMES)}`])
    // A new file beneath `out.snap/` would be ignored, as the environment asks.
    if (path.startsWith('out.snap/')) continue
    if (who === 'setup' && `${old} ${path}`.includes('.gitignore')) continue
    const write = () => fs.writeFileSync(cleared(path), bytes(content()))
    const edit = () => {
      const { atime, mtime } = statOf(old)
      const text = fs.readFileSync(at(old), 'latin1')
      const [from, piece] = [below(text.length + 1), pick(PIECES)]
      const rest = text.slice(from + pick([0, piece.length, 20]))
      fs.writeFileSync(at(old), bytes(text.slice(0, from) + piece + rest))
      fs.utimesSync(at(old), atime, mtime)
    }
    const link = () => fs.symlinkSync(bytes(pick(['..', '/tmp', ...NAMES])), cleared(path))
    const ignoreAll = () => fs.writeFileSync(cleared(`${pick(NAMES)}/.gitignore`), '*\n')
    const flipMode = () => fs.chmodSync(at(old), statOf(old).mode ^ 0o111)
    const always = [write, write, write, write, link, () => remove(old)]
    if (who === 'agent') always.push(ignoreAll)
    pick(isFile ? [...always, edit, edit, edit, flipMode] : always)()
  }
}

const [, program, seed, who] = process.argv
if (program === fileURLToPath(import.meta.url)) changeAtRandom('.', Number(seed), who)
