import { api, link } from "./api.js";
import { exchangeNames, ownFirst } from "./bindings.js";
import { checkbox, input, keep, options, select, singly, submit } from "./controls.js";
import { card, clock, counted, field, h, heading, replace, toolbar } from "./dom.js";
import { parseTable } from "./json.js";
import { once } from "./poll.js";

const textProperties = {
  content_type: "Content type", content_encoding: "Content encoding", message_id: "Message ID", correlation_id: "Correlation ID",
  reply_to: "Reply to", type: "Type", app_id: "App ID", user_id: "User ID", expiration: "Expiration, in milliseconds",
};
const numberProperties = { priority: ["Priority", 255], timestamp: ["Timestamp, in Unix seconds", Number.MAX_SAFE_INTEGER] };

function propertiesOf(values) {
  const given = (names, convert) => Object.keys(names).filter((name) => values[name]).map((name) => [name, convert(values[name])]);
  return {
    ...Object.fromEntries([...given(textProperties, String), ...given(numberProperties, Number)]),
    headers: parseTable("Headers", values.headers),
    delivery_mode: "persistent" in values ? 2 : 1,
  };
}

const reasons = { maxlen: "the queue is full", expired: "it expired", no_dead_letter_route: "its dead letter has nowhere to go", cycle: "it would go round in a cycle" };

function fate({ outcome, reason, displaced }) {
  if (outcome === "refused") return " refused it, because the queue is full.";
  if (outcome !== "taken") return ` ${outcome} it at once, because ${reasons[reason]}.`;
  return displaced ? ` took it, and pushed out ${counted(displaced, "other message")} to make room.` : " took it.";
}

function describe({ queues, delayed }, vhost) {
  const [taken, most] = [queues.filter((q) => q.outcome === "taken"), 50];
  const headline = delayed ? "An exchange is delaying it."
    : queues.length === 0 ? "It matched no queue, and was dropped."
    : `${taken.length} of ${counted(queues.length, "queue")} took it.`;
  const lines = [...queues.filter((q) => q.outcome !== "taken"), ...taken].slice(0, most);
  return [
    h("b", { class: !delayed && (taken.length < queues.length || taken.length === 0) && "alarm" }, `${clock(Date.now())} · ${headline}`),
    h("ul", {}, lines.map((q) => h("li", { class: "name" }, h("a", { href: link("queues", vhost, q.name) }, q.name), fate(q))),
      queues.length > most && h("li", {}, `And ${counted(queues.length - most, "other queue")}.`)),
  ];
}

export function publish({ vhost, signal, kept }) {
  const control = (name, attributes) => keep(kept, input(name, attributes));
  const exchange = keep(kept, select("exchange", [], { required: true }));
  const result = h("div", { class: "result", role: "status" });

  const onsubmit = singly(async () => {
    replace(result);
    const values = Object.fromEntries(new FormData(form));
    const body = { routing_key: values.key, properties: propertiesOf(values), payload: payload.value, payload_encoding: values.encoding };
    replace(result, describe(await api(["warren", "publish", vhost, values.exchange], { method: "POST", body }), vhost));
  }, (words) => replace(result, h("b", { class: "alarm" }, words)));

  once(signal, async () => {
    const names = await exchangeNames(vhost, signal, (x) => !x.internal);
    replace(exchange, options(names));
    exchange.value = kept.exchange ?? ownFirst(names); // none, if that one has gone
  });

  const payload = keep(kept, h("textarea", { name: "body", rows: 9, spellcheck: "false" }));
  const anyProperty = Object.keys({ ...textProperties, ...numberProperties }).some((name) => kept[name]);
  const form = h("form", { onsubmit },
    toolbar(field("Exchange", exchange), field("Routing key", control("key", { placeholder: "order.eu.paid" })),
      field("Headers, as JSON", control("headers", { placeholder: '{"kind": "order"}' })),
      field("Body is written as", keep(kept, select("encoding", { string: "Text", base64: "Base64" })))),
    field("Body", payload),
    h("details", { open: anyProperty }, h("summary", {}, "Properties"), h("div", { class: "properties" },
      Object.entries(textProperties).map(([name, label]) => field(label, control(name))),
      Object.entries(numberProperties).map(([name, [label, max]]) => field(label, control(name, { type: "number", min: 0, max }))))),
    toolbar(checkbox("Persistent", control("persistent", { type: "checkbox" })), h("span", { class: "hint" }), submit("Publish")),
    result);
  return [heading("Publish a message"), card("", form)];
}
