import { events, poll, request } from "./api.js";
import { card, counted, empty, exchangeName, field, h, notify, replace, tag } from "./dom.js";

const most = 300;

function where(line) {
  if (line.kind === "topology") return [line.detail, line.exchange, line.routing_key, line.queue].filter(Boolean).join(" · ");
  const from = line.queue ?? exchangeName(line.exchange);
  return `${from} · ${line.routing_key}${line.queues ? ` → ${line.queues.join(", ")}` : ""}${line.detail ? ` (${line.detail})` : ""}`;
}

const row = (line) => line.dropped
  ? h("li", { class: "dropped" }, `${counted(line.dropped, "event")} dropped, so as not to slow the broker`)
  : h("li", {},
    h("time", {}, new Date(line.time).toLocaleTimeString("en-GB", { timeStyle: "medium" })),
    h("span", {}, tag(line.kind, line.kind)), h("span", {}, where(line)), h("code", {}, line.body));

export function tail({ vhost, signal }) {
  let [lines, paused] = [[], false];
  const list = h("div");
  const filter = h("input", { type: "search", placeholder: "Kind, name, key or body", oninput: draw });
  const pause = h("button", { onclick: togglePause }, "Pause");

  function togglePause() {
    paused = !paused;
    pause.textContent = paused ? "Resume" : "Pause";
    draw();
  }

  function draw() {
    const shown = lines.filter((line) => line.dropped || `${line.kind} ${where(line)} ${line.body ?? ""}`.includes(filter.value));
    replace(list, shown.length > 0 ? h("ol", { class: "tail" }, shown.map(row)) : empty("Waiting for something to happen."));
  }

  poll(signal, 1000, async () => {
    const response = await request(["warren", "tail", vhost], { signal });
    notify("");
    list.dataset.state = "connected";
    for await (const batch of events(response)) {
      lines = [...(batch.dropped ? [{ dropped: batch.dropped }] : []), ...batch.lines.reverse(), ...lines].slice(0, most);
      if (!paused) draw();
    }
    throw new Error("The tail is not connected, and misses what happens meanwhile.");
  });

  draw();
  return [h("h1", {}, "Live tail"), card("", h("div", { class: "toolbar" }, field("Filter", filter), h("span", { class: "hint" }, "Newest first."), pause), list)];
}
