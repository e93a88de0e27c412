import { notify } from "./dom.js";

// The address is rebuilt because fetch refuses one that has a login in it.
function url(parts, query = {}) {
  // A browser would resolve these, and so ask for another path.
  if (parts.some((part) => part === "." || part === "..")) throw new Error('A name that is "." or ".." cannot be put in an address.');
  const address = new URL("api/" + parts.map(encodeURIComponent).join("/"), location.origin + location.pathname);
  address.search = new URLSearchParams(query);
  return address;
}

// exactly revives a number that JavaScript would round or respell as it was written.
export const exactly = (_, value, { source } = {}) =>
  (typeof value === "number" && source && source !== String(value) ? JSON.rawJSON(source) : value);

// The login lasts as long as the tab. Handlers under different prefixes each have their own.
const loginKey = `warren login ${location.pathname}`;

export function keepLogin(user, password) {
  sessionStorage.setItem(loginKey, btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${password}`))));
}

export const hasLogin = () => loginKey in sessionStorage;

// logOut makes the page ask for a login, which it hears of as the event "logout".
export function logOut() {
  sessionStorage.removeItem(loginKey);
  dispatchEvent(new Event("logout"));
}

// request returns the response, or throws the reason for a refusal.
export async function request(parts, { method = "GET", query, body, signal } = {}) {
  const headers = { "X-Requested-With": "Warren" };
  if (hasLogin()) headers.Authorization = `Basic ${sessionStorage.getItem(loginKey)}`;
  const response = await fetch(url(parts, query), { method, signal, headers, body: body && JSON.stringify(body) });
  if (response.ok) return response;
  const reason = (await response.json().catch(() => null))?.reason;
  signal?.throwIfAborted();
  if (response.status === 401) {
    logOut();
    if (!headers.Authorization) throw new DOMException("Nobody has logged in yet.", "AbortError");
  }
  throw new Error(reason === "Not_Authorized" ? "The name or the password is wrong." : reason ?? `The server answered ${response.status}.`);
}

export async function api(parts, options = {}) {
  const response = await request(parts, options);
  const answer = await response.text().then((text) => JSON.parse(text, options.reviver)).catch(() => null);
  options.signal?.throwIfAborted();
  return answer;
}

// download saves an answer as a file. A plain link would not carry the login.
export async function download(parts, name) {
  const href = URL.createObjectURL(await (await request(parts)).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(URL.revokeObjectURL, 60000, href);
}

// events yields the data of each server-sent event. EventSource would not carry the login.
export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data:")) yield JSON.parse(line.slice(5));
  }
}

// poll refreshes until the view is left, and rests while the page is hidden.
export async function poll(signal, milliseconds, refresh) {
  for (let failing = false; !signal.aborted; ) {
    try {
      if (!document.hidden) await refresh();
      if (failing) notify("");
      failing = false;
    } catch (error) {
      failing = error.name !== "AbortError";
      if (failing && !signal.aborted) notify(error.message, "error");
    }
    await new Promise((resolve) => setTimeout(resolve, milliseconds));
  }
}

// latest returns a function that gives a signal, and aborts the one before.
export function latest(signal) {
  let current;
  return () => {
    current?.abort();
    current = new AbortController();
    return AbortSignal.any([signal, current.signal]);
  };
}

export const link = (view, vhost, ...rest) => "#/" + [view, vhost, ...rest].map(encodeURIComponent).join("/");

// parseHeaders reads what was typed as a JSON object.
export function parseHeaders(text) {
  try {
    return JSON.parse(text.trim() || "{}", exactly);
  } catch {
    throw new Error('Headers must be a JSON object, such as {"kind": "order"}.');
  }
}
