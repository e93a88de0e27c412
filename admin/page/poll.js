import { api, NoAnswer } from "./api.js";
import { empty, h, notify, replace } from "./dom.js";
import { exactly } from "./json.js";

// Other parts of the page tell of an outage, and of what has been deleted.
const isNews = (error) => error.name !== "AbortError" && !(error instanceof NoAnswer) && error.status !== 404;

// poll refreshes until the signal ends, and rests while the page is hidden.
export async function poll(signal, milliseconds, refresh) {
  for (let told = false; !signal.aborted; ) {
    try {
      if (!document.hidden) await refresh();
      if (told) notify("");
      told = false;
    } catch (error) {
      if (isNews(error) && !signal.aborted) {
        told = true;
        notify(error.message, "error");
      }
    }
    await new Promise((resolve) => setTimeout(resolve, milliseconds));
  }
}

// once tries until the broker has answered.
export function once(signal, load) {
  const loaded = new AbortController();
  poll(AbortSignal.any([signal, loaded.signal]), 1000, async () => {
    await load();
    loaded.abort();
  });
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

// whileItExists polls a queue or an exchange, and shows a view of it only while it is
// there. build takes the place and the first answer, and returns { nodes, show(answer) }.
export function whileItExists(place, noun, path, build) {
  const [element, next] = [h("div", { class: "view" }), latest(place.signal)];
  let view;
  poll(place.signal, 1000, async () => {
    try {
      const answer = await api(path, { signal: place.signal, reviver: exactly });
      if (!view) {
        view = build({ ...place, signal: next() }, answer);
        replace(element, view.nodes);
      }
      view.show(answer);
    } catch (error) {
      if (error.status !== 404) throw error;
      next();
      view = null;
      replace(element, h("h1", { class: "name" }, place.name), empty(`There is no ${noun} of this name in the virtual host ${place.vhost}.`));
    }
  });
  return element;
}
