import { link } from "./api.js";
import { button } from "./controls.js";
import { declareQueue } from "./declare.js";
import { card, h, heading, number, tag } from "./dom.js";
import { list } from "./list.js";

export function features(queue) {
  const has = (name) => `x-${name}` in queue.arguments || name in queue.effective_policy_definition;
  return [
    queue.type !== "classic" && queue.type,
    queue.durable && "durable",
    queue.exclusive && "exclusive",
    queue.auto_delete && "auto-delete",
    has("message-ttl") && "TTL",
    (has("max-length") || has("max-length-bytes")) && "limit",
    has("dead-letter-exchange") && "dead-letters",
    has("max-priority") && "priorities",
  ].filter(Boolean).map((text) => tag(text));
}

export const queueColumns = [
  ["Queue", (q) => h("a", { href: link("queues", q.vhost, q.name), "data-key": `${q.vhost} ${q.name}` }, q.name), "name"],
  ["Features", features, "tags"],
  ["Ready", (q) => number(q.messages_ready), "figure"],
  ["Unacked", (q) => number(q.messages_unacknowledged), "figure"],
  ["Consumers", (q) => number(q.consumers), "figure"],
];

const orders = { name: "Name", messages_ready: "Most ready", messages_unacknowledged: "Most unacked", consumers: "Most consumers" };

export const queues = (place) => [
  heading("Queues", button("Add a queue", () => declareQueue(place))),
  card("", list(place, { path: ["queues", place.vhost], noun: "queue", columns: queueColumns, orders, whenEmpty: "No queues." }).element),
];
