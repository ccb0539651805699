// The only way that pages reach the service: the same JSON API that scripts use.

const ROLES = ["viewer", "operator", "admin"];

export const session = { user: null };

export const may = (role) => ROLES.indexOf(session.user?.role) >= ROLES.indexOf(role);

class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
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

async function call(method, address, body) {
  const isFile = body instanceof Blob;
  let response;
  try {
    response = await fetch(address, {
      method,
      headers: {
        "Content-Type": isFile ? "application/octet-stream" : "application/json",
        "X-CSRF-Token": session.user?.csrf_token ?? "",
      },
      body: isFile || body === undefined ? body : JSON.stringify(body),
      // A frozen service must not leave an old page looking live.
      signal: AbortSignal.timeout(method === "GET" ? 8000 : 120000),
    });
  } catch {
    throw new Refusal("The service does not answer. Check the network and try again.", 0);
  }
  const isJson = response.headers.get("Content-Type")?.includes("json");
  const answer = isJson && response.status !== 204 ? await response.json() : null;
  if (response.ok) return answer;
  if (response.status === 401) session.user = null;
  if (response.status === 413) throw new Refusal("That file is too large to upload.", 413);
  throw new Refusal(answer?.detail ?? `The service failed (${response.status}).`, response.status);
}

export const get = (route, values) => call("GET", url(route, values));
export const post = (route, body, values) => call("POST", url(route, values), body);
export const put = (route, body, values) => call("PUT", url(route, values), body);
export const remove = (route) => call("DELETE", url(route));
