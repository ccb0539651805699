// The only way that pages reach the service: the same JSON API that scripts use.

const ROLES = ["viewer", "operator", "admin"];
const ANSWER_MS = 8000; // a frozen service must not leave an old page looking live
const UPLOAD_MS = 120000;
const PERSIST_MS = 45000;
const RETRY_MS = 500;
const UNKNOWN = "The service does not answer, so it is not known whether this was done. Check before trying again.";

export const session = { user: null };

export const may = (role) => ROLES.indexOf(session.user?.role) >= ROLES.indexOf(role);

class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
    // A proxy answers 502 or 504 for a service that may have had the request.
    this.unanswered = [0, 502, 504].includes(status);
  }
}

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// How far the service's monotonic clock is ahead of this page's. Each answer bounds it on both sides.
let clockOffset_s = NaN;

function followClock(response, sent_ms) {
  const read_s = parseFloat(response.headers.get("X-Trainer-Clock"));
  const [least_s, most_s] = [read_s - performance.now() / 1000, read_s - sent_ms / 1000];
  // The lower bound can only make a click seem older than it is.
  if (read_s && !(clockOffset_s >= least_s && clockOffset_s <= most_s)) clockOffset_s = least_s;
}

/** Names and dates one command. The service obeys it at most once, and only soon after this moment. */
export function newIntent() {
  const key = crypto.getRandomValues(new Uint32Array(4)).join("-");
  const asked_s = performance.now() / 1000 + clockOffset_s;
  return { key, headers: { "Idempotency-Key": key, ...(asked_s && { "X-Asked-At": asked_s }) } };
}

/** Repeat a request until it is answered. It must be one that does no harm twice. */
export async function persist(request) {
  const began_ms = performance.now();
  while (performance.now() - began_ms < PERSIST_MS) {
    try {
      return await request();
    } catch (error) {
      if (!error.unanswered && error.status !== 503) throw error;
    }
    await pause(RETRY_MS);
  }
  throw new Refusal(UNKNOWN, 0);
}

/** path`belts/${name}` escapes what it is given. */
export function path(parts, ...values) {
  return String.raw({ raw: parts }, ...values.map(encodeURIComponent));
}

export function query(values = {}) {
  const given = Object.entries(values).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const url = (route, values) => `api/${route}${query(values)}`;

async function call(method, address, body, intent, limit_ms = method === "GET" || intent ? ANSWER_MS : UPLOAD_MS) {
  const isFile = body instanceof Blob;
  const [sent_ms, sender] = [performance.now(), session.user];
  const silence = method === "GET" ? "The service does not answer. Check the network." : UNKNOWN;
  let response, answer;
  try {
    response = await fetch(address, {
      method,
      headers: {
        "Content-Type": isFile ? "application/octet-stream" : "application/json",
        "X-CSRF-Token": session.user?.csrf_token ?? "",
        ...intent?.headers,
      },
      body: isFile || body === undefined ? body : JSON.stringify(body),
      signal: AbortSignal.timeout(limit_ms),
    });
    followClock(response, sent_ms);
    const isJson = response.headers.get("Content-Type")?.includes("json");
    answer = isJson && response.status !== 204 ? await response.json() : null;
  } catch {
    throw new Refusal(silence, 0);
  }
  if (response.ok) return answer;
  if (response.status === 401 && session.user === sender) session.user = null;
  if (response.status === 413) throw new Refusal("That file is too large to upload.", 413);
  const refusal = new Refusal(answer?.detail ?? `The service failed (${response.status}).`, response.status);
  if (refusal.unanswered) refusal.message = silence;
  throw refusal;
}

export const get = (route, values, limit_ms) => call("GET", url(route, values), undefined, undefined, limit_ms);
export const post = (route, body, values, intent) => call("POST", url(route, values ?? {}), body, intent);
export const put = (route, body, values) => call("PUT", url(route, values), body);
export const remove = (route, intent) => call("DELETE", url(route), undefined, intent);
