import { api, poll } from "./api.js";
import { attempt, card, h, number, table, tag, text, update } from "./dom.js";

const most = 200;

export function connections({ vhost, signal }) {
  const list = h("div");

  async function refresh() {
    const { items, total_count } = await api(["vhosts", vhost, "connections"], { query: { page: 1, page_size: most }, signal });
    update(list, table([
      ["Connection", (c) => [c.user_provided_name ?? c.name, c.state === "blocked" && tag("blocked", "discarded")], "name"],
      ["User", (c) => c.user],
      ["Client", (c) => text(c.client_properties.product)],
      ["Since", (c) => new Date(c.connected_at).toLocaleString()],
      ["Channels", (c) => number(c.channels), "figure"],
      ["Action", (c) => h("button", { class: "danger", "data-key": c.name, onclick: attempt(() => close(c.name)) }, "Close"), "figure"],
    ], items, "No connections. Go code that uses plain handles needs none."),
    total_count > most && h("p", { class: "hint" }, `The oldest ${most} of ${number(total_count)}.`));
  }
  async function close(name) {
    if (!confirm(`Close the connection ${name}?`)) return;
    await api(["connections", name], { method: "DELETE" });
    await refresh();
  }

  poll(signal, 2000, refresh);
  return [h("h1", {}, "Connections"), card("", list)];
}
