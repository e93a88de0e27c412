import { events, NoAnswer } from "./api.js";
import { button, input } from "./controls.js";
import { card, clock, counted, empty, exchangeName, field, h, heading, replace, tag, toolbar } from "./dom.js";
import { poll } from "./poll.js";

const most = 300;

function where(line) {
  if (line.kind === "topology") return [line.detail, line.exchange, line.routing_key, line.queue].filter(Boolean).join(" · ");
  return [
    `${line.queue ?? exchangeName(line.exchange)} · ${line.routing_key}`, line.published_key && `(published as ${line.published_key})`,
    line.queues && `→ ${line.queues.join(", ")}`, line.detail && `(${line.detail})`,
  ].filter(Boolean).join(" ");
}

const row = (line) => (line.note
  ? h("li", { class: "note" }, line.note)
  : h("li", {}, h("time", {}, clock(line.time)), h("span", {}, tag(line.kind, line.kind)), h("span", {}, where(line)), h("code", {}, line.body)));

// Tail collects a virtual host's events, newest first, whichever view is showing. The
// server applies the filter, and each line has the one by which it was chosen.
class Tail {
  lines = [];
  frozen = null; // the lines as they were at a pause
  filter = "";
  state = "stopped"; // or "connecting", or "connected"
  onchange = () => {};
  #connection;

  constructor(vhost) {
    this.vhost = vhost;
    this.start();
  }

  get shown() {
    const fits = (line) => line.filter.includes(this.filter) || `${line.kind} ${where(line)} ${line.body ?? ""}`.includes(this.filter);
    return (this.frozen ?? this.lines).filter((line) => line.note || fits(line));
  }

  start() {
    this.#connection?.abort();
    const { signal } = (this.#connection = new AbortController());
    this.#enter("connecting");
    poll(signal, 1000, () => this.#follow(signal));
  }

  stop() {
    this.#connection.abort();
    this.#note("The tail was stopped here.");
    this.#enter("stopped");
  }

  setFilter(filter) {
    if (!filter.includes(this.filter)) this.#note("Before this, the filter left out other events.");
    this.filter = filter;
    if (this.state !== "stopped") this.start();
    this.onchange();
  }

  async #follow(signal) {
    const { filter } = this;
    try {
      for await (const { lines, dropped } of events(["warren", "tail", this.vhost], { query: { filter }, signal })) {
        signal.throwIfAborted();
        this.lines = [...lines.reverse().map((line) => ({ ...line, filter })), ...this.lines].slice(0, most);
        if (dropped) this.#note(`Up to ${counted(dropped, "event")} dropped, so as not to slow the broker.`);
        this.#enter("connected");
      }
      throw new NoAnswer();
    } finally {
      if (!signal.aborted) {
        this.#note("The tail was not connected here, and missed what happened.");
        this.#enter("connecting");
      }
    }
  }

  #note(note) {
    if (this.lines[0]?.note !== note) this.lines = [{ note }, ...this.lines].slice(0, most);
  }

  #enter(state) {
    this.state = state;
    this.onchange();
  }
}

let current; // a tab has one, since a browser allows only a few connections to a server

function forget() {
  current?.stop();
  current = undefined;
}
addEventListener("logout", forget);

export function tail({ vhost, signal }) {
  if (current?.vhost !== vhost) forget();
  const t = (current ??= new Tail(vhost));
  const filter = input("filter", { type: "search", value: t.filter, placeholder: "Kind, name, key, header or body", oninput: () => t.setFilter(filter.value) });
  const pause = button("Pause", () => {
    t.frozen = t.frozen ? null : t.lines;
    draw();
  });
  const stop = button("Stop", () => (t.state === "stopped" ? t.start() : t.stop()));
  const lines = h("div");
  let drawn = [];

  function draw() {
    const { shown } = t;
    [pause.textContent, stop.textContent] = [t.frozen ? "Resume" : "Pause", t.state === "stopped" ? "Start" : "Stop"];
    lines.dataset.state = t.state;
    if (shown.length > 0 && shown.length === drawn.length && shown.every((line, i) => line === drawn[i])) return; // and a selection stays
    replace(lines, shown.length > 0 ? h("ol", { class: "tail" }, shown.map(row)) : empty("Waiting for something to happen."));
    drawn = shown;
  }

  t.onchange = draw;
  signal.addEventListener("abort", () => (t.onchange = () => {}));
  draw();
  return [heading("Live tail"), card("",
    toolbar(field("Filter", filter), h("span", { class: "hint" }, "Newest first. It goes on while you are in another view."), pause, stop), lines)];
}
