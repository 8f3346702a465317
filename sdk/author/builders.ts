// The builders of environments: exports of `reeval`, and the argument of its callbacks.
import { checkNoOptions } from '../arguments.js'
import type { GitOptions } from '../generated/environment.js'
import { descriptor, hostPath } from './descriptor.js'
import { directory } from './directory.js'
import type { PluginOptions, SkillOptions } from './given.js'

/** A file on the host, read when an attempt starts. */
export interface HostFile {
  kind: 'file'
  path: string
}

export type GitWorkspace = { kind: 'git' } & GitOptions
export type Skill = { kind: 'skill' } & SkillOptions
export type Plugin = { kind: 'plugin' } & PluginOptions

export interface SecretOptions {
  /** Keeps the value out of the sandbox: the gateway puts it into HTTPS requests to these hosts. */
  hosts?: readonly string[]
  /** Where in a request it is put. Default `['header']`. */
  in?: readonly ('header' | 'query' | 'body')[]
  /** `'checks'` gives it to `setup` and `c.exec` only. Default `'agent'`. */
  to?: 'agent' | 'checks'
  /** Leaves the variable out if the host has not set it. */
  optional?: boolean
  /** What the placeholder starts with, for clients that check the shape of a key. */
  prefix?: string
}

export interface Secret extends SecretOptions {
  kind: 'secret'
  from?: string
  template?: string
}

type Values = Record<string, string | Secret>

export type McpServer = { kind: 'mcp' } & (
  | { transport: 'stdio'; command: string; args?: readonly string[]; env?: Values }
  | { transport: 'http' | 'sse'; url: string; headers?: Values }
)

type SkillChoice = Pick<SkillOptions, 'only' | 'exclude' | 'placement'>
type PluginChoice = Pick<PluginOptions, 'only' | 'build'>
type InlineSkill = Required<Pick<SkillOptions, 'name' | 'description' | 'content'>> &
  Pick<SkillOptions, 'files'>

/** `https://…`, `github:…` and `git@host:…`, but not `C:\…`. */
const REMOTE = /^[\w.@+-]{2,}:/

function repository(repo: string): string {
  return typeof repo === 'string' && REMOTE.test(repo) ? repo : hostPath(repo)
}

function npmSpec(spec: string): string {
  return typeof spec === 'string' && spec.startsWith('.') ? hostPath(spec) : spec
}

function marketplaceId(id: string): string {
  if (typeof id !== 'string') return id
  return id.replace(/^([^@]+@(?:npm:)?)(\..*)$/, (_, start, path) => start + hostPath(path))
}

/**
 * A file on the host, relative to the file that calls this. It keeps its execute bit.
 *
 * @example
 * files: { 'data.csv': file('./fixtures/data.csv') }
 */
export function file(path: string | URL): HostFile
export function file(path: string | URL, ...extra: unknown[]): HostFile {
  checkNoOptions('file()', extra)
  return { kind: 'file', path: hostPath(path) }
}

/**
 * A workspace that holds the files of one commit, and none of the history.
 *
 * @example
 * workspace: git('github:acme/shop', { ref: 'v2.1.0', init: true })
 */
export function git(repo: string, options?: Omit<GitOptions, 'repo'>): GitWorkspace {
  return descriptor({ kind: 'git', repo: repository(repo) }, options)
}

/**
 * Skills for the agent.
 *
 * @example
 * skills: [skill.local('../skills/review')]
 */
export const skill = {
  /** A directory with `SKILL.md`, or one whose children have it. */
  local: (path: string | URL, options?: SkillChoice): Skill =>
    descriptor({ kind: 'skill', source: 'local', path: hostPath(path) }, options),
  /** With no `path`: the root if that is a skill, else `skills/`, else the root's children. */
  git: (repo: string, options?: SkillChoice & Pick<SkillOptions, 'ref' | 'path'>): Skill =>
    descriptor({ kind: 'skill', source: 'git', repo: repository(repo) }, options),
  /** An npm package. `path` is `'skills'` by default. */
  npm: (spec: string, options?: SkillChoice & Pick<SkillOptions, 'path'>): Skill =>
    descriptor({ kind: 'skill', source: 'npm', spec: npmSpec(spec) }, options),
  /** `'owner/repo@skill'`, from GitHub. */
  registry: (id: string, options?: Pick<SkillOptions, 'version' | 'placement'>): Skill =>
    descriptor({ kind: 'skill', source: 'registry', id }, options),
  /** A skill written in place. */
  inline: (written: InlineSkill, options?: Pick<SkillOptions, 'placement'>): Skill =>
    descriptor(descriptor({ kind: 'skill', source: 'inline' }, written), options),
}

/** Plugins for the agent: directories with `.claude-plugin/plugin.json`. */
export const plugin = {
  local: (path: string | URL, options?: PluginChoice): Plugin =>
    descriptor({ kind: 'plugin', source: 'local', path: hostPath(path) }, options),
  git: (repo: string, options?: PluginChoice & Pick<PluginOptions, 'ref' | 'path'>): Plugin =>
    descriptor({ kind: 'plugin', source: 'git', repo: repository(repo) }, options),
  npm: (spec: string, options?: PluginChoice & Pick<PluginOptions, 'path'>): Plugin =>
    descriptor({ kind: 'plugin', source: 'npm', spec: npmSpec(spec) }, options),
  /** `'name@source'`, where the source is a git URL, `github:owner/repo` or `npm:<spec>`. */
  marketplace: (id: string, options?: PluginChoice & Pick<PluginOptions, 'ref'>): Plugin =>
    descriptor({ kind: 'plugin', source: 'marketplace', id: marketplaceId(id) }, options),
}

/**
 * MCP servers for the agent.
 *
 * @example
 * mcp: { docs: mcp.http('https://mcp.acme.dev', { headers: { 'x-key': secret.fromEnv('DOCS_KEY') } }) }
 */
export const mcp = {
  /** A server that starts in the sandbox. */
  stdio: (command: string, args: readonly string[] = [], options?: { env?: Values }): McpServer =>
    descriptor({ kind: 'mcp', transport: 'stdio', command, args }, options),
  /** A remote server over streamable HTTP. Its host is allowed under every policy. */
  http: (url: string, options?: { headers?: Values }): McpServer =>
    descriptor({ kind: 'mcp', transport: 'http', url }, options),
  /** A remote server over the older SSE transport, which some agents lack. */
  sse: (url: string, options?: { headers?: Values }): McpServer =>
    descriptor({ kind: 'mcp', transport: 'sse', url }, options),
}

/**
 * The host's variable of the same name as this one. It is masked in all output. With `hosts`, the
 * sandbox gets only a placeholder.
 *
 * @example
 * env: { GITHUB_TOKEN: secret({ hosts: secret.hosts.github }) }
 */
export function secret(options?: SecretOptions): Secret {
  return descriptor({ kind: 'secret' }, options)
}

/** A host variable of another name. */
secret.fromEnv = (name: string, options?: SecretOptions): Secret =>
  descriptor({ kind: 'secret', from: name ?? '' }, options)

/** The value of an MCP header, with each host variable's name in `${…}`. */
secret.template = ((template: string, ...extra: unknown[]) => {
  checkNoOptions('secret.template()', extra)
  return { kind: 'secret', template: template ?? '' }
}) as (template: string) => Secret

/** The API hosts of common services, for `hosts`. */
secret.hosts = Object.freeze({
  gemini: Object.freeze(['generativelanguage.googleapis.com']),
  openai: Object.freeze(['api.openai.com']),
  anthropic: Object.freeze(['api.anthropic.com']),
  github: Object.freeze(['api.github.com', 'uploads.github.com']),
})

export const builders = { secret, skill, plugin, mcp, file, directory, git }

export type Builders = typeof builders
