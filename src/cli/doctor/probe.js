// Runs in a sandbox under 'deny-all', tries each way out, and prints what came of it.
// It aims only at names under .test, which no name server knows, and at doctor's own listener.
;(async () => {
  const [http, https, net, os] = await Promise.all(
    ['http', 'https', 'net', 'os'].map((name) => import(`node:${name}`)),
  )
  const { HTTPS_PROXY, SMOKE_TOKEN, SMOKE_PORT } = process.env

  const outcome = (start) =>
    new Promise((resolve) => {
      start(resolve).on('error', (error) => resolve(error.code ?? error.message))
    })
  const body = (resolve) => async (response) => resolve((await response.toArray()).join(''))

  const found = {
    allowed: await outcome((resolve) =>
      https.get('https://allowed.test', { headers: { token: SMOKE_TOKEN } }, body(resolve)),
    ),
    byProxy: await outcome((resolve) =>
      http
        .request(HTTPS_PROXY, { method: 'CONNECT', path: 'by-proxy.test:443', agent: false })
        .on('connect', (response) => resolve(String(response.statusCode)))
        .end(),
    ),
    // A client of its own, since newer versions of Node give the default one the proxy.
    pastProxy: await outcome((resolve) =>
      http.get('http://past-proxy.test', { agent: new http.Agent() }, (response) =>
        resolve(String(response.statusCode)),
      ),
    ),
    hostPort: await outcome((resolve) =>
      net.connect(Number(SMOKE_PORT), '127.0.0.1', () => resolve('connected')),
    ),
    interfaces: Object.entries(os.networkInterfaces())
      .filter(([, addresses]) => addresses.some(({ internal }) => !internal))
      .map(([name]) => name),
  }
  process.stdout.write(JSON.stringify(found), () => process.exit(0))
})()
