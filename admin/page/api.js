import { notify } from "./dom.js";

// The address is rebuilt because fetch refuses one that has a login in it.
function url(parts, query = {}) {
  // A browser would resolve these, and so ask for another path.
  if (parts.some((part) => part === "." || part === "..")) throw new Error('A name that is "." or ".." cannot be put in an address.');
  const address = new URL("api/" + parts.map(encodeURIComponent).join("/"), location.origin + location.pathname);
  address.search = new URLSearchParams(query);
  return address;
}

export const link = (view, vhost, ...rest) => "#/" + [view, vhost, ...rest].map(encodeURIComponent).join("/");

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

// Refusal is the broker's answer that it will not do something.
export class Refusal extends Error {
  constructor(status, { error, reason }) {
    super(reason === "Not_Authorized" ? "The name or the password is wrong." : reason);
    Object.assign(this, { status, kind: error });
  }
}

// NoAnswer is a request that the broker may or may not have had.
export class NoAnswer extends Error {
  constructor(method = "GET") {
    super(method === "GET" ? "The broker does not answer." : "The broker did not answer, so this may or may not have been done.");
  }
}

// overNetwork turns what a browser throws for a broken connection into NoAnswer.
const overNetwork = (promise, method) => promise.catch((error) => {
  throw error.name === "AbortError" ? error : new NoAnswer(method);
});

// request returns the response, or throws. A body is a file, or a value to send as JSON.
export async function request(parts, { method = "GET", query, body, signal } = {}) {
  const headers = { "X-Requested-With": "Warren" };
  if (hasLogin()) headers.Authorization = `Basic ${sessionStorage.getItem(loginKey)}`;
  const content = body instanceof Blob ? body : JSON.stringify(body);
  const response = await overNetwork(fetch(url(parts, query), { method, signal, headers, body: content }), method);
  if (response.ok) return response;
  const problem = await response.json().catch(() => null);
  signal?.throwIfAborted();
  if (response.status === 401) {
    logOut();
    if (!headers.Authorization) throw new DOMException("Nobody has logged in yet.", "AbortError");
    notify("The broker no longer accepts your login. The user has been changed or deleted.", "error"); // the login form has other words
  }
  if (problem?.reason) throw new Refusal(response.status, problem);
  throw response.status > 501 ? new NoAnswer(method) : new Error(`The server answered ${response.status}.`); // as a proxy does
}

const patience = 30_000; // for a read, so that a lost connection does not end a poll for good

// api returns the answer's JSON, or null if it has none.
export async function api(parts, { method = "GET", signal = new AbortController().signal, reviver, ...options } = {}) {
  const limited = method === "GET" ? AbortSignal.any([signal, AbortSignal.timeout(patience)]) : signal;
  const response = await request(parts, { ...options, method, signal: limited });
  const text = await overNetwork(response.text(), method);
  signal.throwIfAborted();
  return text ? JSON.parse(text, reviver) : null;
}

// download saves an answer as a file, and returns it. A plain link would not carry the login.
export async function download(parts, nameFor, query) {
  const blob = await overNetwork((await request(parts, { query })).blob());
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: nameFor(blob) }).click();
  setTimeout(URL.revokeObjectURL, 60000, href);
  return blob;
}

// events yields the data of each server-sent event. EventSource would not carry the login.
export async function* events(parts, options) {
  const reader = (await request(parts, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await overNetwork(reader.read(), options.method)).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data:")) yield JSON.parse(line.slice(5));
  }
}
