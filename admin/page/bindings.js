import { api, link } from "./api.js";
import { argumentsField, ask, button, confirm, input, select } from "./controls.js";
import { card, exchangeName, field, h, tag, toolbar } from "./dom.js";
import { parseTable } from "./json.js";
import { list } from "./list.js";

const pathOf = (vhost, b) => ["bindings", vhost, "e", b.source, b.destination_type[0], b.destination];

const keyOf = (b) => b.routing_key + (Object.keys(b.arguments).length > 0 ? ` ${JSON.stringify(b.arguments)}` : "");

const to = (kind, vhost, name) => h("a", { href: link(`${kind}s`, vhost, name), "data-key": `${kind} ${name}` }, name);

export const exchangeNames = async (vhost, signal, keeps = () => true) =>
  (await api(["exchanges", vhost], { query: { columns: "name,internal" }, signal })).filter(keeps).map((x) => exchangeName(x.name));

// ownFirst picks one that the operator has made, if there is any.
export const ownFirst = (names) => names.find((name) => !name.startsWith("amq.")) ?? names[0];

// bindings is a card of those at one end. known is that end: a source, or a destination with its type.
export function bindings(place, title, path, known) {
  const { vhost, signal } = place;
  const outgoing = "source" in known;

  const unbind = (b) => confirm("Unbind", `Remove the binding "${keyOf(b)}" from ${b.source} to the ${b.destination_type} ${b.destination}, in the virtual host ${vhost}?`, signal, async () => {
    // The broker decodes the key once more, so even "." can be put in the address.
    await api([...pathOf(vhost, b), b.properties_key.replaceAll(".", "%2E")], { method: "DELETE" });
    await rows.refresh();
  });

  async function otherEnd() {
    if (outgoing) return [field("To", select("destination_type", { queue: "A queue", exchange: "An exchange" })), field("Name", input("destination", { required: true }))];
    const names = await exchangeNames(vhost, signal, (x) => x.name);
    return field("From the exchange", Object.assign(select("source", names), { value: ownFirst(names) }));
  }

  const bind = async () => ask({
    title: `Bind ${place.name}`,
    content: [await otherEnd(), field("Binding key", input("routing_key", { placeholder: "order.*.paid" })), argumentsField('{"x-match": "all"}')],
    action: "Bind",
    signal,
    async run(values) {
      const body = { routing_key: values.routing_key, arguments: parseTable("Arguments", values.arguments) };
      await api(pathOf(vhost, { ...values, ...known }), { method: "POST", body });
      await rows.refresh();
    },
  });

  const rows = list({ ...place, kept: (place.kept[title] ??= {}) }, {
    path,
    noun: "binding",
    minor: true,
    whenEmpty: "No bindings.",
    columns: [
      outgoing
        ? ["To", (b) => [to(b.destination_type, vhost, b.destination), b.destination_type === "exchange" && tag("exchange")], "name"]
        : ["From", (b) => to("exchange", vhost, exchangeName(b.source)), "name"],
      ["Key", (b) => h("code", {}, keyOf(b)), "key"],
      ["", (b) => b.source && button("Unbind", () => unbind(b), { class: "danger", "data-key": JSON.stringify([...pathOf(vhost, b), b.properties_key]) }), "figure"],
    ],
  });
  const bindable = known.source !== exchangeName("");
  return card(title, rows.element, bindable && toolbar(button(outgoing ? "Bind to…" : "Bind from…", bind)));
}
