// Everyday clients work through the gateway with no set-up, and again behind a company proxy.
import assert from 'node:assert/strict'
import { execFileSync, spawn, spawnSync } from 'node:child_process'
import fs from 'node:fs'
import path from 'node:path'
import { buffer } from 'node:stream/consumers'
import { after, before, describe, test } from 'node:test'
import { DEFAULT_EGRESS_ALLOW } from '../dist/index.js'
import { network, program } from './support/network.js'
import { assertIncludes, casesProject, sandboxes, targets } from './support/network-cases.js'
import { scratch, until } from './support/project.js'

const TOKEN = 'Gt7Kp2Xw9Lq4Zr6Vm'
const [NPM, PYPI, PYPI_FILES] = [0, -2, -1].map((index) => DEFAULT_EGRESS_ALLOW.at(index))
const CLIENT_PACKAGES = 'default-jre-headless python3-pip redis-tools'
const install = [
  `apt-get update -qq && apt-get install -qq -y --no-install-recommends ${CLIENT_PACKAGES}`,
]
const SANDBOX = { docker: `docker({ install: ${JSON.stringify(install)} })`, local: 'local()' }

/** The real path of a Python, since a version manager's shim does not work under another HOME. */
const python = (name, env) =>
  spawnSync(name, ['-c', 'import pip, sys; print(sys.executable)'], {
    env: { ...process.env, ...env },
    encoding: 'utf8',
  }).stdout?.trim()
const hostPython = python('python3')
const python313 = python('python3.13', { PYENV_VERSION: '3.13' })

const missing = ['javac', 'redis-server', 'squid', 'git'].filter((name) => !program(name))
if (!hostPython) missing.push('python3 with pip')

const JAVA = `public class Get { public static void main(String[] urls) throws Exception {
  for (String url : urls) System.out.println(new String(new java.net.URL(url).openStream().readAllBytes()));
} }`
const PYTHON = `import ssl, sys, urllib.request
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
for url in sys.argv[1:]: print(urllib.request.urlopen(url, context=context).read().decode())`
const FETCH =
  'for (const url of process.argv.slice(2)) console.log(await (await fetch(url)).text())'

// `tunnelled.test` is passed through, and `git.test` is decrypted because it has a secret.
const URLS = 'https://tunnelled.test/ https://git.test/ http://tunnelled.test/'
const ANSWERS = ['tunnelled.test', 'git.test', 'tunnelled.test']
const hosts = {
  egress: { allow: ['tunnelled.test'] },
  environment: "env: { TOKEN: secret({ hosts: ['git.test'] }) }",
  files: { 'get.py': PYTHON, 'get.mjs': FETCH },
}

const installs = (py) => ({
  curl: { ...hosts, script: `curl -sS -w '\\n' ${URLS}` },
  git: {
    ...hosts,
    script: 'git clone -q "https://me:$TOKEN@git.test/repo.git" && cat repo/hello.txt',
  },
  npm: {
    egress: { allow: [NPM] },
    script: `echo {} > package.json; npm install --silent --no-audit is-number@7.0.0
      node -p "require('is-number')(7)"`,
  },
  pip: {
    egress: { allow: [PYPI, PYPI_FILES] },
    script: `${py} -m pip install -qq --no-cache-dir --disable-pip-version-check --target . six==1.16.0
      ${py} -c 'import six; print(six.__version__)'`,
  },
})

const clients = (py, javaClass) => ({
  python: { ...hosts, script: `${py} get.py ${URLS}` },
  node: { ...hosts, script: `node get.mjs ${URLS}` },
  java: {
    ...hosts,
    script: `echo ${javaClass} | base64 -d > Get.class; java Get ${URLS} 2>&1 | grep -v '^Picked up'`,
  },
  chain: {
    ...hosts,
    script: `openssl s_client -connect git.test:443 -servername git.test < /dev/null 2>/dev/null > leaf
      openssl verify -x509_strict -purpose sslserver -verify_hostname git.test leaf`,
  },
  redis: {
    egress: { allow: ['localhost:6400'] },
    script: 'redis-cli -h localhost -p 6400 ping; redis-cli -h localhost -p 6401 ping',
  },
})

function compileJava() {
  const dir = scratch()
  fs.writeFileSync(path.join(dir, 'Get.java'), JAVA)
  execFileSync('javac', ['--release', '11', '-nowarn', 'Get.java'], { cwd: dir })
  return fs.readFileSync(path.join(dir, 'Get.class')).toString('base64')
}

/** git's own server, behind a check for the real token. */
function gitServer() {
  const root = scratch()
  const git = (...args) => execFileSync('git', ['-C', path.join(root, 'repo.git'), ...args])
  fs.mkdirSync(path.join(root, 'repo.git'))
  fs.writeFileSync(path.join(root, 'repo.git/hello.txt'), 'cloned\n')
  git('init', '-q')
  git('add', '.')
  git('-c', 'user.name=Test', '-c', 'user.email=test@git.test', 'commit', '-qm', 'Greet')
  return async (request, response) => {
    const { pathname, search } = new URL(request.url, 'https://git.test')
    if (pathname === '/') return response.end('git.test')
    if (request.headers.authorization !== `Basic ${btoa(`me:${TOKEN}`)}`) {
      return response.writeHead(401, { 'www-authenticate': 'Basic realm="git"' }).end()
    }
    const env = {
      PATH: process.env.PATH,
      GIT_PROJECT_ROOT: root,
      GIT_HTTP_EXPORT_ALL: '1',
      PATH_INFO: pathname,
      QUERY_STRING: search.slice(1),
      REQUEST_METHOD: request.method,
      CONTENT_TYPE: request.headers['content-type'] ?? '',
    }
    const backend = spawn('git', ['http-backend'], { env })
    request.pipe(backend.stdin.on('error', () => {}))
    const output = await buffer(backend.stdout)
    const end = output.indexOf('\r\n\r\n')
    const lines = output.toString('latin1', 0, end).split('\r\n')
    response.writeHead(200, Object.fromEntries(lines.map((line) => line.split(': '))))
    response.end(output.subarray(end + 4))
  }
}

/** A proxy that asks for a login and, as most do, tunnels to port 443 only. */
async function startSquid(net) {
  const log = path.join(scratch(), 'access.log')
  await net.squid(`
    http_port 127.0.0.1:3128
    logformat brief %un %rm %ru
    access_log stdio:${log} brief
    auth_param basic program /usr/lib/squid/basic_fake_auth
    acl known proxy_auth REQUIRED
    acl tls port 443
    http_access deny CONNECT !tls
    http_access allow known`)
  return { log: () => fs.readFileSync(log, 'utf8') }
}

function testInstalls(run) {
  test('curl reaches tunnelled, decrypted and plain hosts', () => {
    assert.deepEqual(run().seen('curl').lines, ANSWERS)
  })

  test('git clones with a brokered token', () => {
    const { lines, egress } = run().seen('git')
    assert.deepEqual([lines, targets(egress.contacted)], [['cloned'], ['git.test:443']])
  })

  test('npm installs a package', () => {
    const { lines, egress } = run().seen('npm')
    assert.deepEqual([lines, targets(egress.contacted)], [['true'], [`${NPM}:443`]])
  })

  test('pip installs a package', () => {
    const { lines, egress } = run().seen('pip')
    assert.equal(lines.at(-1), '1.16.0', lines.join('\n'))
    assert.ok(targets(egress.contacted).includes(`${PYPI}:443`))
  })
}

for (const [sandbox, options] of sandboxes) {
  const skip = options.skip || (missing.length > 0 && `needs ${missing.join(', ')}`)
  describe(`clients in ${sandbox}()`, { skip }, () => {
    const py = sandbox === 'local' ? hostPython : 'python3'
    let net, run
    before(async () => {
      net = await network()
      await net.http('tunnelled.test', undefined, { plain: [80, 8080] })
      await net.http('git.test', gitServer())
      for (const name of [NPM, PYPI, PYPI_FILES]) await net.registry(name)
      for (const port of ['6400', '6401']) {
        const redis = ['redis-server', '--port', port, '--save', '']
        await net.daemon(redis, /Ready to accept/, { cwd: scratch() })
      }
      const cases = { ...installs(py), ...clients(py, compileJava()) }
      if (sandbox === 'local' && python313) {
        cases.python313 = { ...hosts, script: `${python313} get.py ${URLS}` }
      }
      const project = casesProject(SANDBOX[sandbox], cases)
      if (sandbox === 'docker') {
        // Outside the test's network, since the image's clients come from Debian's mirror.
        const built = await project.reeval(['image', 'build'])
        assert.equal(built.code, 0, built.output)
      }
      run = await project.run(net.options({ env: { TOKEN } }))
    })
    after(() => net.close())

    testInstalls(() => run)

    for (const client of ['python', 'node', 'java']) {
      test(`${client} reaches tunnelled, decrypted and plain hosts`, () => {
        const { lines, egress } = run.seen(client)
        assert.deepEqual(lines, ANSWERS)
        const expected = ['tunnelled.test:443', 'git.test:443', 'tunnelled.test:80']
        assert.deepEqual(targets(egress.contacted), expected)
      })
    }

    test("the gateway's certificates pass openssl's strict check", () => {
      assert.deepEqual(run.seen('chain').lines, ['leaf: OK'])
    })

    if (sandbox === 'local') {
      test('and Python 3.13 accepts them', { skip: !python313 && 'needs python3.13' }, () => {
        assert.deepEqual(run.seen('python313').lines, ANSWERS)
      })
    }

    test('redis-cli reaches a listed localhost port, and not the next', () => {
      const { lines, egress } = run.seen('redis')
      assert.equal(lines[0], 'PONG')
      assertIncludes(lines[1], 'Connection refused')
      assert.deepEqual(targets(egress.contacted), ['localhost:6400'])
    })

    describe('behind a company proxy', () => {
      let proxied, squid
      before(async () => {
        await net.http('exempt.test')
        squid = await startSquid(net)
        const url = 'http://clerk:s3cr3t-l0gin@localhost:3128'
        const env = { TOKEN, HTTP_PROXY: url, HTTPS_PROXY: url, NO_PROXY: 'exempt.test' }
        const rules = {
          egress: { allow: ['exempt.test', 'tunnelled.test'] },
          script: `curl -sS https://exempt.test/; echo; status https://b.test/
            status https://tunnelled.test:8443/; env | grep -c s3cr3t`,
        }
        const plainTunnel = {
          egress: { allow: ['tunnelled.test'] },
          script: `curl -sS --proxytunnel -w '\\n' http://tunnelled.test/ http://tunnelled.test:8080/`,
        }
        const project = casesProject(SANDBOX[sandbox], { ...installs(py), rules, plainTunnel })
        proxied = await project.run(net.options({ env }))
      })

      testInstalls(() => proxied)

      test('each of them went through it', async () => {
        const tunnels = ['tunnelled.test', 'git.test', NPM, PYPI].map(
          (name) => `CONNECT ${name}:443`,
        )
        for (const line of [...tunnels, 'GET http://tunnelled.test/']) {
          await until(() => squid.log().includes(`clerk ${line}`), `squid to log ${line}`)
        }
      })

      test("plain HTTP may come in a tunnel, as Node's fetch sends it", () => {
        assert.deepEqual(proxied.seen('plainTunnel').lines, Array(2).fill('tunnelled.test'))
      })

      test('NO_PROXY and the policy still hold, and its login stays outside', () => {
        const { lines, egress } = proxied.seen('rules')
        assert.deepEqual(lines, ['exempt.test', '403 000', '200 502', '0'])
        assert.doesNotMatch(squid.log(), /exempt\.test|b\.test/)
        assertIncludes(egress.unresolved[0].reason, 'answered 403 Forbidden')
      })
    })
  })
}

describe("an image's roots", sandboxes[0][1], () => {
  const layouts = {
    Debian: '/etc/ssl/certs/ca-certificates.crt',
    Alpine: '/etc/ssl/cert.pem',
    Fedora: '/etc/pki/tls/certs/ca-bundle.crt',
    none: undefined,
  }
  let net, run
  before(async () => {
    net = await network()
    for (const name of ['tunnelled.test', 'git.test']) await net.http(name)
    const cases = {}
    for (const [name, bundle] of Object.entries(layouts)) {
      const marked = `mkdir -p ${path.dirname(bundle ?? '')} && mv /tmp/roots ${bundle}`
      const install = [
        'cp /etc/ssl/certs/ca-certificates.crt /tmp/roots',
        'rm -rf /etc/ssl/certs /usr/share/ca-certificates /usr/lib/ssl/cert.pem',
        bundle ? `echo '# kept by ${name}' >> /tmp/roots && ${marked}` : 'rm /tmp/roots',
      ].join(' && ')
      cases[name] = {
        ...hosts,
        environment: `${hosts.environment}, sandbox: docker({ install: [${JSON.stringify(install)}] })`,
        script: `curl -sS -w '\\n' ${URLS}; node get.mjs ${URLS}; grep 'kept by' "$SSL_CERT_FILE"`,
      }
    }
    run = await casesProject('docker()', cases).run(net.options({ env: { TOKEN } }))
  })
  after(() => net.close())

  for (const [name, bundle] of Object.entries(layouts)) {
    test(`${bundle ? `in ${name}'s place` : 'missing'}: both kinds of host verify`, () => {
      const kept = bundle ? [`# kept by ${name}`] : []
      assert.deepEqual(run.seen(name).lines, [...ANSWERS, ...ANSWERS, ...kept])
    })
  }
})
