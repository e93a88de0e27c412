import { field, h, notify, replace, toolbar } from "./dom.js";

// attempt wraps an event's handler, so that a failure is shown.
export const attempt = (handle, show = (words) => notify(words, "error")) => async (event) => {
  if (event?.type === "submit") event.preventDefault();
  try {
    await handle(event);
  } catch (error) {
    if (error.name !== "AbortError") show(error.message);
  }
};

// singly is attempt for a change, which must not start again while it runs.
export function singly(handle, show) {
  let running = false;
  return attempt(async (event) => {
    if (running) return;
    running = true;
    try {
      await handle(event);
    } finally {
      running = false;
    }
  }, show);
}

// A quick broker has answered the first click of a double click before the second comes.
const ignoreRepeats = (event) => event.detail > 1 && event.preventDefault();

export const submit = (label, kind = "primary") => h("button", { class: kind, onclick: ignoreRepeats }, label);

export const button = (label, handle, attributes = {}) =>
  h("button", { type: "button", "data-key": label, onclick: singly(handle), ...attributes }, label);

export const input = (name, attributes = {}) => h("input", { name, spellcheck: "false", autocapitalize: "none", autocomplete: "off", ...attributes });

export const checkbox = (label, control) => h("label", { class: "check" }, control, label);

// options takes a list of values, or an object with the title of each.
export const options = (choices) =>
  (Array.isArray(choices) ? choices.map((value) => [value, value]) : Object.entries(choices)).map(([value, title]) => h("option", { value }, title));

export const select = (name, choices, attributes = {}) => h("select", { name, ...attributes }, options(choices));

// keep makes a control start as it was when the view was left.
export function keep(kept, control) {
  const property = control.type === "checkbox" ? "checked" : "value";
  if (control.name in kept) control[property] = kept[control.name];
  for (const type of ["input", "change"]) control.addEventListener(type, () => (kept[control.name] = control[property]), { capture: true });
  return control;
}

// ask shows a dialog, and calls run if the operator agrees. That gets the form's values,
// a signal that Cancel ends, and an element for progress. After a failure the dialog stays.
export function ask({ title, content, action, danger, signal, run }) {
  const [cancelled, status] = [new AbortController(), h("div", { class: "status", role: "status" })];
  const onsubmit = singly(async () => {
    replace(status);
    await run(Object.fromEntries(new FormData(form)), cancelled.signal, status);
    dialog.close();
  }, (words) => replace(status, h("p", { class: "alarm" }, words)));
  const form = h("form", { onsubmit }, h("h2", {}, title), content, status,
    toolbar(h("span", { class: "hint" }), button("Cancel", () => dialog.close()), submit(action, danger ? "primary danger" : "primary")));
  const dialog = h("dialog", { "aria-label": title }, form);
  dialog.onclose = () => {
    cancelled.abort();
    dialog.remove();
  };
  signal.addEventListener("abort", () => dialog.close(), { signal: cancelled.signal });
  document.body.append(dialog);
  dialog.showModal();
}

// confirm is ask with a sentence in place of fields.
export const confirm = (action, words, signal, run) => ask({ title: `${action}?`, content: h("p", { class: "name" }, words), action, danger: true, signal, run });

export const argumentsField = (example) => field("Arguments, as JSON", input("arguments", { placeholder: example }));
