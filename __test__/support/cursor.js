// Mocks of Cursor's catalogue and backend.
import { text } from 'node:stream/consumers'

// Two pieces of text and a turn's end, as Protobuf in Connect frames, by the SDK's own descriptors.
const field = (number, bytes) => [(number << 3) | 2, bytes.length, ...bytes]
const frame = (flags, bytes) => [flags, 0, 0, 0, bytes.length, ...bytes]
const update = (number, bytes) => frame(0, field(1, field(number, bytes)))
const CURSOR_TURN = Buffer.from([
  ...['Hi ', 'there.'].flatMap((piece) => update(1, field(1, Buffer.from(piece)))),
  ...update(14, [1 << 3, 30, 2 << 3, 5]),
  ...frame(2, Buffer.from('{}')),
])

/** The backend trades any key for `accessToken`, and answers each turn with "Hi there.". */
export async function cursorHosts(net) {
  const part = (json) => Buffer.from(JSON.stringify(json)).toString('base64url')
  const accessToken = `${part({ alg: 'HS256' })}.${part({ exp: 4102444800 })}.signature-5e1b7d3f9a`
  const catalogue = await net.http('api.cursor.com', (_, response) => {
    const parameters = [
      { id: 'fast', values: [{ value: 'true' }, { value: 'false' }] },
      { id: 'context', values: [{ value: 'short' }, { value: 'long' }] },
    ]
    response.end(JSON.stringify({ items: [{ id: 'composer-2.5', parameters }] }))
  })
  const backend = await net.http('api2.cursor.sh', async (request, response) => {
    await text(request)
    if (request.url === '/auth/exchange_user_api_key') {
      return response.end(JSON.stringify({ accessToken, refreshToken: 'refresh-8c2a6e4f0b' }))
    }
    const isRun = request.url.endsWith('/RunSSE')
    response.setHeader('content-type', isRun ? 'application/connect+proto' : 'application/proto')
    response.end(isRun ? CURSOR_TURN : undefined)
  })
  return { accessToken, backend, catalogue }
}
