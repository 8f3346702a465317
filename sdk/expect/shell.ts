// Reads the programs out of a shell line. It expands nothing, and reads any text without failing.

export interface SimpleCommand {
  program: string
  args: string[]
}

export interface Program extends SimpleCommand {
  /** It is there only to run the program that follows, as `sudo` or `sh -c` is. */
  isWrapper: boolean
}

const ASSIGNMENT = /^[A-Za-z_]\w*\+?=/
const REDIRECTION = /<<<|<<-?|&>>?|>>|[<>][&|]?/y
const DEEPEST_NESTING = 32

/** Words that come before a command. */
const KEYWORDS = new Set('! { } if then elif else fi while until do done esac'.split(' '))
/** Words that start a clause in which nothing is a program. */
const CLAUSES = new Set('for case select'.split(' '))
const SHELLS = new Set('sh bash zsh dash ksh'.split(' '))

/** Programs that run another, each with those of its options that take a value. */
const WRAPPERS = new Map(
  Object.entries({
    env: '-u -C --unset --chdir',
    timeout: '-s -k --signal --kill-after',
    sudo: '-u -g -h -p -C -D -R -T -U --user --group',
    npx: '-p -w --package --workspace',
    pnpx: '--package',
    bunx: '-p --package',
    uvx: '-p --from --with --python',
    nice: '-n --adjustment',
    stdbuf: '-i -o -e',
    xargs: '-a -d -E -I -L -n -P -s',
    time: '-f -o',
    exec: '-a',
    doas: '-u -C',
    ionice: '-c -n',
    watch: '-n --interval',
    setsid: '',
    busybox: '',
    builtin: '',
    nohup: '',
    command: '',
  }).map(([name, options]) => [name, options.split(' ')]),
)

const NPX = WRAPPERS.get('npx') ?? []

/** Package managers' subcommands that run a program, each with its options that take a value. */
const RUNNERS = new Map<string, string[]>([
  ...['npm exec', 'npm x', 'pnpm exec', 'pnpm dlx', 'yarn exec', 'yarn dlx', 'bun x'].map(
    (name): [string, string[]] => [name, NPX],
  ),
  ['uv run', '-p --python --with --project --directory --package --group --extra'.split(' ')],
  ['pipx run', ['--spec', '--python']],
  ['poetry run', []],
  ['bundle exec', []],
])

interface Command {
  words: string[]
  /** Its here-document or here-string, which a shell would run. */
  input?: string
}

class Splitter {
  readonly commands: Command[] = []
  private at = 0
  private heredocs: { end: string; command: Command }[] = []

  constructor(private readonly text: string) {}

  /** Reads commands until `closer`, or the end of the text. */
  list(closer = '', depth = 0): void {
    let command: Command = { words: [] }
    const finish = () => {
      if (command.words.length > 0) this.commands.push(command)
      command = { words: [] }
    }
    while (this.at < this.text.length) {
      const char = this.text.charAt(this.at)
      REDIRECTION.lastIndex = this.at
      const redirection = REDIRECTION.exec(this.text)?.[0]
      if (char === closer) {
        this.at++
        break
      }
      if (redirection) {
        this.redirect(redirection, command, closer, depth)
      } else if (char === '#') {
        this.restOfLine()
      } else if (';&|()\n'.includes(char)) {
        // What comes before an unopened `)` is a pattern of `case`.
        if (char === ')') command.words = []
        finish()
        this.at++
        if (char === '(' && depth < DEEPEST_NESTING) this.list(')', depth + 1)
        if (char === '\n') this.readHeredocs()
      } else if (' \t\r'.includes(char)) {
        this.at++
      } else if (this.text.startsWith('\\\n', this.at)) {
        this.at += 2
      } else {
        const word = this.word(closer, depth)
        const isDescriptor = /^\d+$/.test(word) && /[<>]/.test(this.text.charAt(this.at))
        if (!isDescriptor) command.words.push(word)
      }
    }
    finish()
  }

  private redirect(operator: string, command: Command, closer: string, depth: number): void {
    this.at += operator.length
    if (this.text[this.at] === '(' && depth < DEEPEST_NESTING) {
      this.at++
      this.list(')', depth + 1)
      return
    }
    while (/[ \t]/.test(this.text.charAt(this.at))) this.at++
    const target = this.word(closer, depth)
    if (operator === '<<' || operator === '<<-') this.heredocs.push({ end: target, command })
    if (operator === '<<<') command.input = target
  }

  private restOfLine(): string {
    const start = this.at
    const end = this.text.indexOf('\n', start)
    this.at = end < 0 ? this.text.length : end
    return this.text.slice(start, this.at)
  }

  private readHeredocs(): void {
    for (const { end, command } of this.heredocs.splice(0)) {
      command.input = ''
      while (this.at < this.text.length) {
        const line = this.restOfLine()
        this.at++
        if (line.trim() === end) break
        command.input += `${line}\n`
      }
    }
  }

  private word(closer: string, depth: number): string {
    let word = ''
    let quoted = false
    while (this.at < this.text.length) {
      const char = this.text.charAt(this.at)
      if (!quoted && (char === closer || ' \t\r\n;&|()<>'.includes(char))) break
      const start = this.at++
      if (char === '"') {
        quoted = !quoted
      } else if (char === "'" && !quoted) {
        word += this.through("'")
      } else if (char === '\\') {
        const next = this.text.charAt(this.at++)
        if (next !== '\n') word += quoted && !'"\\$`'.includes(next) ? char + next : next
      } else if (this.text.startsWith('$((', start)) {
        word += `$${this.through('))')}))`
      } else if ((char === '`' || this.text.startsWith('$(', start)) && depth < DEEPEST_NESTING) {
        if (char === '$') this.at++
        this.list(char === '$' ? ')' : '`', depth + 1)
        word += this.text.slice(start, this.at)
      } else {
        word += char
      }
    }
    return word
  }

  private through(closer: string): string {
    const found = this.text.indexOf(closer, this.at)
    const end = found < 0 ? this.text.length : found
    const inside = this.text.slice(this.at, end)
    this.at = end + closer.length
    return inside
  }
}

export function programName(word: string): string {
  const name = word.startsWith('@') ? word : word.slice(word.lastIndexOf('/') + 1)
  return name.replace(/(?<=.)@.*$/, '')
}

/** Where the wrapped command starts, if the word at `start` is a wrapper that was given one. */
function wrapped(words: string[], start: number): number | undefined {
  const program = programName(words[start] ?? '')
  const runner = RUNNERS.get(`${program} ${words[start + 1]}`)
  const withValue = runner ?? WRAPPERS.get(program)
  // `command -v git` only looks git up.
  if (!withValue || (program === 'command' && /^-[vV]$/.test(words[start + 1] ?? ''))) return
  let at = start + (runner ? 2 : 1)
  while (words[at]?.startsWith('-')) at += withValue.includes(words[at] ?? '') ? 2 : 1
  if (program === 'timeout') at++
  return at < words.length ? at : undefined
}

/** The shell text that a program was given to run. */
function scriptOf({ program, args }: SimpleCommand, input?: string): string | undefined {
  if (program === 'eval') return args.join(' ')
  if (!SHELLS.has(program) && program !== 'su') return undefined
  const flag = args.findIndex((arg) => /^-[a-z]*c[a-z]*$/.test(arg))
  if (flag >= 0) return args.slice(flag + 1).find((arg) => arg !== '--')
  return args.every((arg) => arg.startsWith('-')) ? input : undefined
}

/** The commands of `find`'s `-exec` and its like. */
function actionsOf(args: string[]): Command[] {
  const actions: Command[] = []
  let words: string[] | undefined
  for (const arg of args) {
    if (arg === ';' || arg === '+') words = undefined
    else if (words) words.push(arg)
    else if (/^-(exec|ok)(dir)?$/.test(arg)) {
      words = []
      actions.push({ words })
    }
  }
  return actions
}

function unwrap({ words, input }: Command, depth: number): Program[] {
  const programs: Program[] = []
  let at = 0
  for (;;) {
    while (KEYWORDS.has(words[at] ?? '') || ASSIGNMENT.test(words[at] ?? '')) at++
    const next = words[at] === 'function' ? at + 2 : wrapped(words, at)
    if (next === undefined) break
    const start = at
    at = next
    if (words[start] === 'function') continue
    programs.push({
      program: programName(words[start] ?? ''),
      isWrapper: true,
      // A copy for each of many wrappers would take quadratic time.
      get args() {
        return words.slice(start + 1)
      },
    })
  }
  const [first, ...args] = words.slice(at)
  if (!first || CLAUSES.has(first)) return programs
  const command = { program: programName(first), args }
  if (depth >= DEEPEST_NESTING) return [...programs, { ...command, isWrapper: false }]
  const script = scriptOf(command, input)
  const actions = command.program === 'find' ? actionsOf(args) : []
  return [
    ...programs,
    { ...command, isWrapper: script !== undefined },
    ...programsIn(script ?? '', depth + 1),
    ...actions.flatMap((action) => unwrap(action, depth + 1)),
  ]
}

/** Every program that a line runs, wrappers included. */
export function programsIn(line: string, depth = 0): Program[] {
  const splitter = new Splitter(line)
  splitter.list()
  return splitter.commands.flatMap((command) => unwrap(command, depth))
}

export function simpleCommands(line: string): SimpleCommand[] {
  const programs = programsIn(line).filter(({ isWrapper }) => !isWrapper)
  return programs.map(({ program, args }) => ({ program, args }))
}
