// Talks to the daemon. Every address is relative, since the API can be mounted under a prefix.

const POLL_MS = 1000;
const PATIENCE_MS = 10_000;
const TOKEN_KEY = `heeler token ${location.pathname}`;

/** Fires "answered", "unauthorized", "trouble" (see `troubles`) and "changed". */
const daemon = new EventTarget();
const announce = (name) => daemon.dispatchEvent(new Event(name));
const troubles = new Map();
let clockSkew = 0;

class Problem extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Unix time by the daemon's clock. */
function now() {
  return Date.now() / 1000 + clockSkew;
}

function taskPath(id, rest = "") {
  return `v1/tasks/${encodeURIComponent(id)}${rest}`;
}

/** Keeps the digits of an integer that a double would round, such as an account number. */
function parseJson(text) {
  if (!/[^.\d]\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, context) => {
    if (!Number.isInteger(value) || Number.isSafeInteger(value)) return value;
    return JSON.rawJSON?.(context.source) ?? `about ${value}: this browser rounds it`;
  });
}

function unreachable(error) {
  const state = error.name === "TimeoutError" ? "not answering" : "unreachable";
  throw new Problem(0, `The daemon is ${state}.`);
}

async function request(path, { headers = {}, ...options }) {
  const token = sessionStorage.getItem(TOKEN_KEY);
  if (token) headers.Authorization = `Bearer ${token}`;
  const response = await fetch(path, { ...options, headers, cache: "no-store" }).catch(unreachable);
  // The header is in whole seconds and may be one old, so a small difference says nothing.
  const skew = (Date.parse(response.headers.get("Date")) - Date.now()) / 1000 + 1;
  clockSkew = Math.abs(skew) > 3 ? skew : 0;
  if (response.status !== 401) announce("answered");
  else if (token === sessionStorage.getItem(TOKEN_KEY)) announce("unauthorized");
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  const said = problem.detail ?? problem.title ?? `The daemon answered ${response.status}.`;
  throw new Problem(response.status, brief(String(said), 1000));
}

async function get(path, signal) {
  const signals = [AbortSignal.timeout(PATIENCE_MS), ...(signal ? [signal] : [])];
  const response = await request(path, { signal: AbortSignal.any(signals) });
  return parseJson(await response.text().catch(unreachable));
}

async function post(path, body, headers = {}) {
  headers = { ...headers, "Content-Type": "application/json" };
  const response = await request(path, { method: "POST", headers, body: JSON.stringify(body) });
  announce("changed");
  return parseJson(await response.text().catch(unreachable));
}

/** Server-sent events, a batch at a time. EventSource cannot send the token. */
async function* eventBatches(path, signal) {
  const response = await request(path, { signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  yield []; // it is connected, though the next event may be hours away
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read().catch(unreachable);
    if (done) return;
    const lines = value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    yield lines.filter((line) => line.startsWith("data:")).map((line) => parseJson(line.slice(5)));
  }
}

/** Runs `work(signal, recovered)` again and again. Long work calls `recovered` once it gets on. */
class Poller {
  #work;
  #run = null;

  constructor(work) {
    this.#work = work;
  }

  /** Begins at once. An answer that is still on its way is dropped. */
  async start() {
    this.#run?.abort();
    const { signal } = (this.#run = new AbortController());
    while (!signal.aborted) {
      try {
        await this.#work(signal, () => this.#report(null));
        if (!signal.aborted) this.#report(null);
      } catch (error) {
        if (!(error instanceof Problem)) reportError(error);
        if (!signal.aborted) this.#report(error.message);
      }
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    }
  }

  stop() {
    this.#run?.abort();
    this.#report(null);
  }

  #report(trouble) {
    if (trouble) troubles.set(this, trouble);
    else troubles.delete(this);
    announce("trouble");
  }
}
