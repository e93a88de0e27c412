import { api } from "./api.js";
import { button, confirm } from "./controls.js";
import { card, h, heading, number, tag, text } from "./dom.js";
import { list } from "./list.js";

// A name in the address, as a queue's link has, is the filter to start with.
export function connections(place) {
  const { vhost, name, signal, kept } = place;
  kept.connection ??= { page: 1, filter: name ?? "" };

  const close = (c) => confirm("Close", `Close the connection ${c.user_provided_name ?? c.name}, in the virtual host ${vhost}? Its unacked messages go back to their queues.`, signal, async () => {
    await api(["connections", c.name], { method: "DELETE" });
    await rows.refresh();
  });
  const rows = list(place, {
    path: ["warren", "connections", vhost],
    noun: "connection",
    whenEmpty: "No connections. Go code that uses plain handles needs none.",
    columns: [
      ["Connection", (c) => [c.user_provided_name ?? c.name, c.state === "blocked" && tag("blocked", "discarded"), c.user_provided_name && h("small", {}, c.name)], "name"],
      ["User", (c) => c.user, "key"],
      ["Client", (c) => text(c.client_properties.product), "key"],
      ["Since", (c) => new Date(c.connected_at).toLocaleString()],
      ["Channels", (c) => number(c.channels), "figure"],
      ["", (c) => button("Close", () => close(c), { class: "danger", "data-key": c.name }), "figure"],
    ],
  });
  return [heading("Connections"), card("", rows.element)];
}
