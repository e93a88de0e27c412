import { api, link } from "./api.js";
import { bindings } from "./bindings.js";
import { button, confirm } from "./controls.js";
import { declareExchange } from "./declare.js";
import { card, exchangeName, h, heading, pairs, tag, update } from "./dom.js";
import { list } from "./list.js";
import { whileItExists } from "./poll.js";

const features = (x) => [x.durable && "durable", x.auto_delete && "auto-delete", x.internal && "internal"].filter(Boolean).map((words) => tag(words));

export function exchanges(place) {
  const columns = [
    ["Exchange", (x) => h("a", { href: link("exchanges", place.vhost, exchangeName(x.name)), "data-key": x.name }, exchangeName(x.name)), "name"],
    ["Type", (x) => x.type],
    ["Features", features, "tags"],
  ];
  return [
    heading("Exchanges", button("Add an exchange", () => declareExchange(place))),
    card("", list(place, { path: ["exchanges", place.vhost], noun: "exchange", columns }).element),
  ];
}

export function exchange(outer) {
  const { vhost, name } = outer;
  const path = ["exchanges", vhost, name];
  return whileItExists(outer, "exchange", path, (place, first) => {
    const [badges, settings] = [h("span", { class: "tags" }), h("div")];
    const remove = () => confirm("Delete", `Delete the exchange ${name} in the virtual host ${vhost}, with its bindings and any messages that it delays?`, place.signal, async () => {
      await api(path, { method: "DELETE" });
      location.hash = link("exchanges", vhost);
    });
    return {
      nodes: [
        heading([name, badges], !name.startsWith("amq.") && button("Delete exchange", remove, { class: "danger" })),
        bindings(place, "Routes to", [...path, "bindings", "source"], { source: name }),
        h("div", { class: "columns" },
          first.name && bindings(place, "Gets messages from", [...path, "bindings", "destination"], { destination: name, destination_type: "exchange" }),
          card("Settings", settings)),
      ],
      show(x) {
        update(badges, features(x));
        update(settings, pairs({ type: x.type, ...x.arguments, ...(x.policy && { policy: x.policy }), ...(x.messages_delayed && { "messages delayed": x.messages_delayed }) }));
      },
    };
  });
}
