// Projects whose results a test chooses from run to run.
import { execFileSync } from 'node:child_process'
import { config, project } from './project.js'

/**
 * Each of `names` is an eval that follows the variable of its name: a letter for each attempt, `p`
 * to pass, `f` to fail, `i` for an infra error. So results change while the eval's source does not.
 */
export function steered(names, options = '', files = {}) {
  return project({
    'reeval.config.ts': config(`retries: 0, ${options}`),
    '.gitignore': 'node_modules\n',
    'evals/a.eval.ts': `import { evaluate, expect, InfraError } from 'reeval'
for (const name of ${JSON.stringify(names)}) {
  evaluate(name, async (c) => {
    await c.send('Go.')
    const result = process.env[name]?.[c.attempt.n - 1] ?? 'p'
    if (result === 'i') throw new InfraError('down')
    expect(result, 'works').toBe('p')
  })
}`,
    ...files,
  })
}

/** Makes `dir` a repository with one commit, and gives a function that runs git there. */
export function gitIn(dir) {
  const identity = ['-c', 'user.name=Test', '-c', 'user.email=test@localhost']
  const git = (...args) =>
    execFileSync('git', [...identity, ...args], {
      cwd: dir,
      encoding: 'utf8',
      stdio: 'pipe',
    }).trim()
  git('init', '--initial-branch=main')
  git('add', '--all', '--force', '--', ':!node_modules')
  git('commit', '--message', 'Start')
  return git
}
