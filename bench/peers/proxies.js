// The proxies that the gateway is measured against.
import fs from 'node:fs'
import path from 'node:path'
import { folder } from '../project.js'
import { fromDebian, fromPypi } from './install.js'

async function mitmproxy(net, port) {
  const bin = await fromPypi('mitmproxy', '12.3.2')
  const dir = folder()
  const settings = {
    listen_host: '127.0.0.1',
    listen_port: port,
    flow_detail: 0,
    confdir: dir,
    ssl_verify_upstream_trusted_ca: net.ca.file,
    stream_large_bodies: '1m',
  }
  const args = Object.entries(settings).flatMap(([name, value]) => ['--set', `${name}=${value}`])
  await net.daemon([`${bin}/mitmdump`, ...args], /listening/, { env: { PYTHONUNBUFFERED: '1' } })
  return { CURL_CA_BUNDLE: path.join(dir, 'mitmproxy-ca-cert.pem') }
}

async function tinyproxy(net, port) {
  const { root, env } = await fromDebian('tinyproxy-bin', '1.11.1')
  const cwd = folder({ settings: `Port ${port}\nListen 127.0.0.1\nLogLevel Info\n` })
  await net.daemon([`${root}/usr/bin/tinyproxy`, '-d', '-c', 'settings'], /Accepting/, { cwd, env })
}

async function squid(net, port) {
  const { root, env } = await fromDebian('squid', '5.7')
  const dir = folder()
  const settings = `http_port 127.0.0.1:${port}
http_access allow all
access_log none
cache deny all
cache_log /dev/null
pid_filename none
pinger_enable off
visible_hostname squid.test
mime_table /dev/null
icon_directory ${dir}
error_directory ${dir}
unlinkd_program ${root}/usr/lib/squid/unlinkd
logfile_daemon ${root}/usr/lib/squid/log_file_daemon
`
  fs.writeFileSync(`${dir}/settings`, settings)
  // Started as root, squid would change to a user who cannot read these files.
  const unprivileged = ['unshare', '--user', '--map-user=1000', '--map-group=1000']
  const args = ['-N', '-d1', '-n', `bench${process.pid}`, '-f', `${dir}/settings`]
  await net.daemon([...unprivileged, `${root}/usr/sbin/squid`, ...args], /Accepting HTTP/, { env })
}

/** Starts each in the namespace `net`, and gives the variables that send curl through it. */
export async function startProxies(net) {
  const variables = {}
  for (const [index, start] of [mitmproxy, tinyproxy, squid].entries()) {
    const port = 8001 + index
    variables[start.name] = { HTTPS_PROXY: `http://127.0.0.1:${port}`, ...(await start(net, port)) }
  }
  return variables
}
