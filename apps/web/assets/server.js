// Requests to `floret api`, and the key that they carry.

const KEY_ITEM = 'floret-key';
const PATIENCE_MS = 8000;

// A browser may forbid storage, and then the key lasts until a reload.
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

let key = withStorage((storage) => storage.getItem(KEY_ITEM)) ?? '';

export const hasKey = () => key !== '';

export function setKey(text) {
  key = text;
  withStorage((storage) => storage.setItem(KEY_ITEM, key));
}

/** The server answered, and said no. */
export class Refusal extends Error {
  constructor(message, status, code) {
    super(message);
    this.status = status;
    this.code = code;
  }
}

async function request(path, options) {
  const headers = {...options.headers};
  if (key) headers.Authorization = `Bearer ${key}`;
  const response = await fetch(path, {...options, headers});
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  const {message = `status ${response.status}`, code} = body?.error ?? {};
  throw new Refusal(message, response.status, code);
}

export async function getJson(path) {
  return (await request(path, {signal: AbortSignal.timeout(PATIENCE_MS)})).json();
}

/** Yields the chunks of a chat completion. */
export async function* streamChat(parameters, signal) {
  const response = await request('v1/chat/completions', {
    method: 'POST',
    headers: {'Content-Type': 'application/json'},
    body: JSON.stringify({...parameters, stream: true}),
    signal,
  });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = '';
  for (;;) {
    const {value, done} = await reader.read();
    if (done) throw new Error('the answer broke off');
    const lines = (unfinished + value).split('\n');
    unfinished = lines.pop();
    for (const line of lines.filter((each) => each.startsWith('data: '))) {
      const data = line.slice('data: '.length);
      if (data === '[DONE]') return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Refusal(chunk.error.message);
      yield chunk;
    }
  }
}
