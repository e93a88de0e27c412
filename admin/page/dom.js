// All that the page shows is built here, from nodes. No string is ever parsed as
// markup, so names, headers and bodies stay text.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// replace keeps the keyboard's place, by the data-key of what has the focus.
export function replace(parent, ...children) {
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  parent.replaceChildren(...present(children));
  if (key) parent.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

// update is replace for what is polled. If nothing has changed, it leaves the
// nodes, and with them a selection or a click that is under way.
export function update(parent, ...children) {
  const fresh = fill(parent.cloneNode(), {}, children);
  if (!fresh.isEqualNode(parent)) replace(parent, ...fresh.childNodes);
}

// text writes a value of any type, as a header may have.
export const text = (value) => (typeof value === "string" ? value : JSON.stringify(value) ?? "");

export const number = (n) => Math.round(n).toLocaleString("en");

export const counted = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

export function bytes(n) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  const power = Math.max(0, Math.floor(Math.log2(n || 1) / 10));
  return `${+(n / 1024 ** power).toFixed(1)} ${units[power]}`;
}

export const clock = (time) => new Date(time).toLocaleTimeString("en-GB", { timeStyle: "medium" });

export const exchangeName = (name) => name || "amq.default";

export const card = (title, ...children) => h("section", { class: "card" }, title && h("h2", {}, title), children);

export const field = (label, control) => h("label", { class: "field" }, h("span", {}, label), control);

export const hint = (...words) => h("p", { class: "hint" }, words);

export const toolbar = (...children) => h("div", { class: "toolbar" }, children);

export const heading = (title, ...buttons) => h("h1", {}, h("span", { class: "name" }, title), h("span", { class: "actions" }, buttons));

export const empty = (...words) => h("p", { class: "empty" }, words);

export const tag = (words, kind = "") => h("span", { class: `tag ${kind}` }, words);

export const tile = (label, value, note) =>
  h("div", { class: "card tile" }, h("span", {}, label), h("strong", {}, value), h("small", {}, note ?? "\u00a0"));

// A column is [heading, cell(row), class].
export function table(columns, rows, whenEmpty) {
  if (rows.length === 0) return empty(whenEmpty);
  const head = h("tr", {}, columns.map(([title, , kind]) => h("th", { class: kind, scope: "col" }, title)));
  const body = rows.map((row) => h("tr", {}, columns.map(([title, cell, kind]) => h("td", { class: kind, "data-label": title }, cell(row)))));
  return h("table", {}, h("thead", {}, head), h("tbody", {}, body));
}

export const pairs = (object) =>
  h("dl", {}, Object.entries(object).map(([name, value]) => [
    h("dt", {}, name),
    h("dd", {}, text(value)),
  ]));

let fading;
export function notify(words, kind = "") {
  const notice = document.getElementById("notice");
  Object.assign(notice, { hidden: !words, textContent: words, className: kind });
  clearTimeout(fading);
  if (words && kind !== "error") fading = setTimeout(notify, 6000, "");
}
