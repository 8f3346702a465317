// Reads the programs out of a shell line. It expands nothing, and reads any text without failing.

export interface SimpleCommand {
  program: string
  args: string[]
}

const ASSIGNMENT = /^[A-Za-z_]\w*\+?=/
const REDIRECTION = /<<<|<<-?|&>>?|>>|[<>][&|]?/y
const DEEPEST_NESTING = 32

/** Words that come before a command. */
const KEYWORDS = new Set('! { } if then elif else fi while until do done esac'.split(' '))
/** Words that start a clause in which nothing is a program. */
const CLAUSES = new Set('for case select function'.split(' '))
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
    nohup: '',
    command: '',
  }).map(([name, options]) => [name, options.split(' ')]),
)

/** Package managers' subcommands that work as `npx` does. */
const RUNNERS = new Set([
  'npm exec',
  'npm x',
  'pnpm exec',
  'pnpm dlx',
  'yarn exec',
  'yarn dlx',
  'bun x',
])

class Splitter {
  readonly commands: string[][] = []
  private at = 0
  private heredocEnds: string[] = []

  constructor(private readonly text: string) {}

  /** Reads commands until `closer`, or the end of the text. */
  list(closer = '', depth = 0): void {
    let words: string[] = []
    const finish = () => {
      if (words.length > 0) this.commands.push(words)
      words = []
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
        this.redirect(redirection, closer, depth)
      } else if (char === '#') {
        this.restOfLine()
      } else if (';&|()\n'.includes(char)) {
        // What comes before an unopened `)` is a pattern of `case`.
        if (char === ')') words = []
        finish()
        this.at++
        if (char === '(' && depth < DEEPEST_NESTING) this.list(')', depth + 1)
        if (char === '\n') this.skipHeredocs()
      } else if (' \t\r'.includes(char)) {
        this.at++
      } else if (this.text.startsWith('\\\n', this.at)) {
        this.at += 2
      } else {
        const word = this.word(closer, depth)
        const isDescriptor = /^\d+$/.test(word) && /[<>]/.test(this.text.charAt(this.at))
        if (!isDescriptor) words.push(word)
      }
    }
    finish()
  }

  private redirect(operator: string, closer: string, depth: number): void {
    this.at += operator.length
    if (this.text[this.at] === '(' && depth < DEEPEST_NESTING) {
      this.at++
      this.list(')', depth + 1)
      return
    }
    while (/[ \t]/.test(this.text.charAt(this.at))) this.at++
    const target = this.word(closer, depth)
    if (operator === '<<' || operator === '<<-') this.heredocEnds.push(target)
  }

  private restOfLine(): string {
    const start = this.at
    const end = this.text.indexOf('\n', start)
    this.at = end < 0 ? this.text.length : end
    return this.text.slice(start, this.at)
  }

  private skipHeredocs(): void {
    for (const end of this.heredocEnds.splice(0)) {
      while (this.at < this.text.length) {
        const line = this.restOfLine()
        this.at++
        if (line.trim() === end) break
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

function programName(word: string): string {
  const name = word.startsWith('@') ? word : word.slice(word.lastIndexOf('/') + 1)
  return name.replace(/(?<=.)@.*$/, '')
}

/** Where the wrapped command starts, if the word at `start` is a wrapper that was given one. */
function wrapped(words: string[], start: number): number | undefined {
  const program = programName(words[start] ?? '')
  const isRunner = RUNNERS.has(`${program} ${words[start + 1]}`)
  const withValue = WRAPPERS.get(isRunner ? 'npx' : program)
  // `command -v git` only looks git up.
  if (!withValue || (program === 'command' && /^-[vV]$/.test(words[start + 1] ?? ''))) return
  let at = start + (isRunner ? 2 : 1)
  while (words[at]?.startsWith('-')) at += withValue.includes(words[at] ?? '') ? 2 : 1
  if (program === 'timeout') at++
  return at < words.length ? at : undefined
}

function unwrap(words: string[], depth: number): SimpleCommand[] {
  let at = 0
  for (let next: number | undefined = 0; next !== undefined; next = wrapped(words, at)) {
    at = next
    while (KEYWORDS.has(words[at] ?? '') || ASSIGNMENT.test(words[at] ?? '')) at++
  }
  const [first, ...args] = words.slice(at)
  if (!first || CLAUSES.has(first)) return []
  const program = programName(first)
  const flag = SHELLS.has(program) ? args.findIndex((arg) => /^-[a-z]*c[a-z]*$/.test(arg)) : -1
  const script = flag >= 0 && depth < DEEPEST_NESTING ? args[flag + 1] : undefined
  return script === undefined ? [{ program, args }] : simpleCommands(script, depth + 1)
}

export function simpleCommands(line: string, depth = 0): SimpleCommand[] {
  const splitter = new Splitter(line)
  splitter.list()
  return splitter.commands.flatMap((words) => unwrap(words, depth))
}
