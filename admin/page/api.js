import { notify } from "./dom.js";

// The address is rebuilt because fetch refuses one that has a login in it.
export function url(parts, query = {}) {
  // A browser would resolve these, and so ask for another path.
  if (parts.some((part) => part === "." || part === "..")) throw new Error('A name that is "." or ".." cannot be put in an address.');
  const address = new URL("api/" + parts.map(encodeURIComponent).join("/"), location.origin + location.pathname);
  address.search = new URLSearchParams(query);
  return address;
}

// exactly revives a number that JavaScript would round or respell as it was written.
export const exactly = (_, value, { source } = {}) =>
  (typeof value === "number" && source && source !== String(value) ? JSON.rawJSON(source) : value);

export async function api(parts, { method = "GET", query, body, signal, reviver } = {}) {
  const headers = { "X-Requested-With": "Warren" };
  const response = await fetch(url(parts, query), { method, signal, headers, body: body && JSON.stringify(body) });
  const answer = await response.text().then((text) => JSON.parse(text, reviver)).catch(() => null);
  signal?.throwIfAborted();
  if (!response.ok) throw new Error(answer?.reason ?? `The server answered ${response.status}.`);
  return answer;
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
