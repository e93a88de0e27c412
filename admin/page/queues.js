import { api, latest, link, poll } from "./api.js";
import { attempt, card, counted, field, h, number, table, tag, update } from "./dom.js";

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

export const queueTable = (items) => table([
  ["Queue", (q) => h("a", { href: link("queues", q.vhost, q.name), "data-key": `${q.vhost} ${q.name}` }, q.name), "name"],
  ["Features", features],
  ["Ready", (q) => number(q.messages_ready), "figure"],
  ["Unacked", (q) => number(q.messages_unacknowledged), "figure"],
  ["Consumers", (q) => number(q.consumers), "figure"],
], items, "No queues.");

const orders = { name: "Name", messages_ready: "Most ready", messages_unacknowledged: "Most unacked", consumers: "Most consumers" };

export function queues({ vhost, signal }) {
  let page = 1;
  const next = latest(signal);
  const go = (to) => attempt(() => {
    page = to();
    return refresh();
  });
  const filter = h("input", { type: "search", placeholder: "Part of a name", oninput: go(() => 1) });
  const order = h("select", { onchange: go(() => 1) }, Object.entries(orders).map(([value, title]) => h("option", { value }, title)));
  const [list, pager] = [h("div"), h("div", { class: "pager" })];

  async function refresh() {
    const query = { page, page_size: 50, name: filter.value, sort: order.value, sort_reverse: order.value !== "name" };
    const found = await api(["queues", vhost], { query, signal: next() }).catch((error) => {
      if (error.name === "AbortError") return null;
      page = 1; // the one in view may have gone
      throw error;
    });
    if (!found) return;
    update(list, queueTable(found.items));
    update(pager,
      h("span", {}, `${counted(found.filtered_count, "queue")} · page ${page} of ${number(Math.max(found.page_count, 1))}`),
      h("button", { "data-key": "back", disabled: page <= 1, onclick: go(() => page - 1) }, "Previous"),
      h("button", { "data-key": "on", disabled: page >= found.page_count, onclick: go(() => page + 1) }, "Next"));
  }

  poll(signal, 2000, refresh);
  return [h("h1", {}, "Queues"), card("", h("div", { class: "toolbar" }, field("Filter", filter), field("Order", order), pager), list)];
}
