import { load } from '../lazy.js'

// The build asks the package managers for these.
const registries: Record<'npm' | 'yarn' | 'pypi' | 'pypiFiles', string | null> =
  load('./registry-hosts.json')

const ENTRIES: [host: string | null, description?: string][] = [
  [registries.npm, "the npm registry's host"],
  [registries.yarn, "the yarn registry's host"],
  ['github.com'],
  ['*.github.com'],
  ['*.githubusercontent.com'],
  [registries.pypi, "PyPI's index host"],
  [registries.pypiFiles, "PyPI's file host"],
]

/**
 * The hosts of the npm, yarn and PyPI registries, and of GitHub.
 *
 * @example
 * egress: { allow: [...DEFAULT_EGRESS_ALLOW, 'api.acme.dev'] }
 */
export const DEFAULT_EGRESS_ALLOW: readonly string[] = Object.freeze(
  ENTRIES.flatMap(([host]) => host ?? []),
)

export const missingDefaultHosts: string[] = ENTRIES.flatMap(([host, description = '']) =>
  host ? [] : description,
)

/** What is left out of a skill, unless its `exclude` says otherwise. */
export const DEFAULT_SKILL_EXCLUDE: readonly string[] = Object.freeze([
  '/evals/',
  '.history/',
  '*.eval.ts',
])

/** What `directory` leaves out, unless `defaultIgnores` is false. */
export const DEFAULT_DIRECTORY_IGNORES: readonly string[] = Object.freeze([
  'node_modules/',
  '.DS_Store',
  'dist/',
  '.next/',
  '.turbo/',
  'coverage/',
  '.cache/',
  '__pycache__/',
  '.venv/',
  'venv/',
  '.pytest_cache/',
  '.mypy_cache/',
  '*.pyc',
  '.dart_tool/',
  '/build/',
  '/target/',
  '.gradle/',
  '.idea/',
  '.vscode/',
])
