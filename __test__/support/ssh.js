// A real sshd on loopback, in a test's own network namespace. It needs root.
import { execFileSync } from 'node:child_process'
import fs from 'node:fs'
import path from 'node:path'
import { program } from './network.js'
import { scratch } from './project.js'

let keys
let lastPort = 2200

function makeKeys() {
  const dir = scratch()
  for (const name of ['host', 'user', 'stranger']) {
    execFileSync('ssh-keygen', ['-q', '-t', 'ed25519', '-N', '', '-f', `${dir}/${name}`])
  }
  return dir
}

/**
 * A server whose logins get the variables `env`, and in `home` an `ssh` that has the key `key` and
 * knows the key `known` for the host.
 */
export async function sshServer(net, { env, key = 'user', known = 'host' }) {
  keys ??= makeKeys()
  const [home, port] = [scratch(), ++lastPort]
  const write = (name, text) => fs.writeFileSync(path.join(home, name), text, { mode: 0o700 })
  write(
    'sshd_config',
    `ListenAddress 127.0.0.1:${port}
    HostKey ${keys}/host
    AuthorizedKeysFile ${keys}/user.pub
    PermitRootLogin yes
    StrictModes no
    PidFile none
    SetEnv HOME=${home} ${env}`,
  )
  const serve = 'mount -t tmpfs none /run && mkdir -m 755 /run/sshd && exec "$0" -De -f "$1"'
  const argv = ['sh', '-c', serve, program('sshd'), `${home}/sshd_config`]
  const sshd = await net.daemon(argv, /Server listening/)

  const hostKey = known && fs.readFileSync(`${keys}/${known}.pub`, 'utf8')
  write('known_hosts', hostKey ? `[127.0.0.1]:${port} ${hostKey}` : '')
  write(
    'ssh_config',
    `IdentityFile ${keys}/${key}
    UserKnownHostsFile ${home}/known_hosts
    GlobalKnownHostsFile none`,
  )
  // ssh finds its settings by the account and not by HOME.
  write('ssh', `#!/bin/sh\nexec ${program('ssh')} -F ${home}/ssh_config "$@"\n`)
  return { home, port, sshd, write }
}
