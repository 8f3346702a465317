// The reader of shell lines behind `shellCommands` and `toHaveRun({ program })`.
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { test } from 'node:test'
import { programsIn, simpleCommands } from '../dist/expect/shell.js'

const read = (line) => simpleCommands(line).map(({ program, args }) => [program, ...args].join('·'))

function seeded(seed) {
  let state = seed
  const below = (limit) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0
    return Math.floor((state / 2 ** 32) * limit)
  }
  const pick = (from) => from[below(from.length)]
  return { pick, some: (most, make) => Array.from({ length: 1 + below(most) }, make) }
}

test('programs are found behind operators, assignments and wrappers', () => {
  for (const [line, ...expected] of [
    ['cd app && npm test || echo "a && b"; ls &', 'cd·app', 'npm·test', 'echo·a && b', 'ls'],
    ['CI=1 sudo -u me env -u A B=2 timeout -k 1 5s ./bin/tsc -p .', 'tsc·-p·.'],
    ['npx -y prettier@3.1 -w a; pnpm dlx @acme/cli@2 go', 'prettier·-w·a', '@acme/cli·go'],
    ['npm test 2>&1 >out.log <in | tee -a x', 'npm·test', 'tee·-a·x'],
    ['/bin/bash -lc \'git add . && git commit -m "x y"\'', 'git·add·.', 'git·commit·-m·x y'],
    ['echo "$(git log)" `date`', 'git·log', 'date', 'echo·$(git log)·`date`'],
    ['(cd a; make) && diff <(ls) b', 'cd·a', 'make', 'ls', 'diff·b'],
    ["cat > a <<'END'\nrm -rf /\nEND\nls # rm", 'cat', 'ls'],
    [
      'if ! test -f a; then touch a; fi; for x in a b; do rm $x; done',
      'test·-f·a',
      'touch·a',
      'rm·$x',
    ],
    ['git \\\n  status\r\necho $((1 + 2))', 'git·status', 'echo·$((1 + 2))'],
    ['command -v git; env; A=1', 'command·-v·git', 'env'],
    ['case $x in a) ls;; b) pwd;; esac', 'ls', 'pwd'],
    ["bash -e <<'END'\nrm a\nEND\nsh <<< ls; sh run.sh <<END\nyes\nEND", 'rm·a', 'ls', 'sh·run.sh'],
    ["eval 'rm a'; su me -c 'rm b'; sh -c -- 'rm c'", 'rm·a', 'rm·b', 'rm·c'],
    ['find . -exec rm {} + -ok ls \\;', 'find·.·-exec·rm·{}·+·-ok·ls·;', 'rm·{}', 'ls'],
    ['function clean { rm a; }; doas -u me setsid rm b', 'rm·a', 'rm·b'],
    ['uv run --with x pytest -q; uv sync', 'pytest·-q', 'uv·sync'],
  ]) {
    assert.deepEqual(read(line), expected, line)
  }
})

test('each of any stack of wrappers is found, and so is what they run', () => {
  const { pick, some } = seeded(3)
  const quoted = (line) => `'${line.replaceAll("'", "'\\''")}'`
  const wrappers = Object.entries({
    sudo: (line) => `sudo -u me ${line}`,
    env: (line) => `/usr/bin/env A=1 ${line}`,
    timeout: (line) => `timeout -k 1 5s ${line}`,
    npm: (line) => `npm exec -- ${line}`,
    xargs: (line) => `xargs -n 1 ${line}`,
    bash: (line) => `bash -lc ${quoted(line)}`,
    eval: (line) => `eval ${quoted(line)}`,
  })
  for (let round = 0; round < 300; round++) {
    const stack = some(5, () => pick(wrappers))
    const line = stack.reduceRight((inner, [, wrap]) => wrap(inner), 'rm x')
    const programs = programsIn(line).map(({ program }) => program)
    assert.deepEqual(programs, [...stack.map(([name]) => name), 'rm'], line)
    assert.deepEqual(read(line), ['rm·x'], line)
  }
})

test('words are unquoted as sh unquotes them', () => {
  const { pick, some } = seeded(1)
  const chars = [...'ab \t\'"\\;&|<>()#$`*é\n']
  const quotings = [
    (text) => `'${text.replaceAll("'", "'\\''")}'`,
    (text) => `"${text.replace(/["\\$`]/g, '\\$&')}"`,
    (text) => text.replace(/[^\n]/g, '\\$&').replaceAll('\n', "'\n'"),
  ]
  const word = () => some(3, () => pick(quotings)(some(5, () => pick(chars)).join(''))).join('')
  const lines = Array.from({ length: 300 }, () => `printf '%s\\0' ${some(3, word).join(' ')}`)
  const script = lines.map((line) => line + pick([';', ' && ', '\n'])).join('')
  const printed = execFileSync('sh', { input: `${script}true`, encoding: 'utf8' })
  const args = simpleCommands(script).flatMap((command) => command.args.slice(1))
  assert.deepEqual(args, printed.split('\0').slice(0, -1))
})

test('any text is read to its end, however it is cut or nested', () => {
  const { pick, some } = seeded(2)
  const pieces = [
    'a',
    ' ',
    '\n',
    '"',
    "'",
    '\\',
    '$(',
    '$((',
    ')',
    '(',
    '`',
    '<<',
    '<',
    '>',
    '&',
    '#',
    'sh -c ',
    'env ',
    'eval ',
    'find -exec ',
    'function ',
  ]
  const lines = Array.from({ length: 3000 }, () => some(20, () => pick(pieces)).join(''))
  for (const line of [
    ...lines,
    ...['$(', '(', '<(', 'env ', 'eval '].map((open) => open.repeat(50_000)),
  ]) {
    for (const { program } of simpleCommands(line)) assert.equal(typeof program, 'string')
  }
})
