// Clients for the exchanges that curl cannot make. Runs inside a sandbox: node probes.mjs <name> ...
import { once } from 'node:events'
import http from 'node:http'
import https from 'node:https'
import net from 'node:net'
import { Duplex } from 'node:stream'
import { text } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import tls from 'node:tls'

const proxy = process.env.HTTPS_PROXY && new URL(process.env.HTTPS_PROXY)
const viaProxy = proxy && { host: proxy.hostname, port: proxy.port }
const authorized = { headers: { authorization: `Bearer ${process.env.TOKEN}` } }

async function tunnel(target) {
  const request = http.request({ ...viaProxy, method: 'CONNECT', path: target }).end()
  const [response, socket, head] = await once(request, 'connect')
  if (response.statusCode !== 200) throw new Error(`CONNECT got ${response.statusCode}`)
  socket.unshift(head)
  return socket.setNoDelay()
}

async function getOver(socket, host) {
  await once(socket, 'secureConnect')
  const [response] = await once(http.get({ host, createConnection: () => socket }), 'response')
  return text(response)
}

const probes = {
  async hello(host, servername) {
    const socket = tls.connect({ socket: await tunnel(`${host}:443`), servername })
    return getOver(socket, servername).catch((error) => error.code)
  },

  /** A hello of over 2 KB in three parts, its name last. Reordered, it cannot finish a handshake. */
  async splitHello(host) {
    const socket = await tunnel(`${host}:443`)
    let helloLength
    const slow = new Duplex({
      read() {},
      async write(bytes, _, done) {
        const size = helloLength ? bytes.length : Math.ceil(bytes.length / 3)
        if (!helloLength) bytes = nameLast(bytes)
        helloLength ??= bytes.length
        for (let at = 0; at < bytes.length; at += size) {
          socket.write(bytes.subarray(at, at + size))
          await sleep(50)
        }
        done()
      },
    })
    const ALPNProtocols = [...'abcdefghij'].map((letter) => letter.repeat(200)).concat('http/1.1')
    tls.connect({ socket: slow, servername: host, ALPNProtocols })
    const [reply] = await once(socket, 'data')
    return `${helloLength > 2048} ${reply[0] === 22 && reply[5] === 2 ? 'server hello' : 'other'}`
  },

  async keptAlive(...urls) {
    const agent = new http.Agent({ keepAlive: true, maxSockets: 1 })
    const answers = []
    for (const path of urls) {
      const request = http.get({ ...viaProxy, agent, path, headers: { host: new URL(path).host } })
      const [response] = await once(request, 'response')
      await text(response)
      answers.push(`${response.statusCode}${request.reusedSocket ? ' reused' : ''}`)
    }
    return answers.join(', ')
  },

  /** As BusyBox's wget does: leaves TLS to the proxy, and closes its side after the request. */
  async halfClosed(url) {
    const socket = net.connect(viaProxy).end(`GET ${url} HTTP/1.1\r\nConnection: close\r\n\r\n`)
    return (await text(socket)).split('\r\n')[0]
  },

  /** Says `message`, if there is one, and gives the first reply. */
  async raw(host, port, message) {
    const socket = net.connect(port, host).setEncoding('utf8')
    if (message) socket.write(message)
    const reply = Promise.race([once(socket, 'data'), once(socket, 'end').then(() => ['closed'])])
    return reply.then(
      ([data]) => data,
      (error) => error.code,
    )
  },

  /** Asks for the second event only once it has the first, then hangs up. */
  async events(origin) {
    const response = await fetch(`${origin}/events`, authorized)
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader()
    let seen = ''
    const until = async (count) => {
      while (seen.split('\n\n').length <= count) seen += (await reader.read()).value
    }
    await until(1)
    await fetch(`${origin}/events/next`)
    await until(2)
    await reader.cancel()
    return `${seen}${await (await fetch(`${origin}/events/closed`)).text()}`
  },

  /** Sends the rest of a large body only once the host has answered its start. */
  async upload(origin) {
    const request = https.request(`${origin}/upload`, { ...authorized, method: 'POST' })
    request.write('x')
    const [response] = await once(request, 'response')
    request.end(Buffer.alloc(8 << 20))
    return text(response)
  },

  async websocket(url) {
    const socket = new WebSocket(url)
    await once(socket, 'open')
    socket.send('ping')
    const [{ data }] = await once(socket, 'message')
    return data
  },
}

/** Moves a hello's server name behind its other extensions. */
function nameLast(hello) {
  let at = 5 + 4 + 2 + 32
  at += 1 + hello[at]
  at += 2 + hello.readUInt16BE(at)
  at += 1 + hello[at] + 2
  while (hello.readUInt16BE(at) !== 0) at += 4 + hello.readUInt16BE(at + 2)
  const end = at + 4 + hello.readUInt16BE(at + 2)
  return Buffer.concat([hello.subarray(0, at), hello.subarray(end), hello.subarray(at, end)])
}

const [name, ...args] = process.argv.slice(2)
process.stdout.write(`${await probes[name](...args)}\n`, () => process.exit())
