import { api, parseHeaders } from "./api.js";
import { attempt, card, exchangeName, field, h, notify, replace } from "./dom.js";

export function publish({ vhost, signal }) {
  const exchange = h("select", { name: "exchange" });
  const key = h("input", { name: "key", placeholder: "order.eu.paid", spellcheck: "false" });
  const headers = h("input", { name: "headers", placeholder: '{"kind": "order"}', spellcheck: "false" });
  const body = h("textarea", { name: "body", rows: 9, spellcheck: "false" });
  const persistent = h("input", { type: "checkbox", name: "persistent" });

  async function send() {
    const { routed } = await api(["exchanges", vhost, exchange.value, "publish"], {
      method: "POST",
      body: {
        routing_key: key.value,
        properties: { headers: parseHeaders(headers.value), delivery_mode: persistent.checked ? 2 : 1 },
        payload: body.value,
        payload_encoding: "string",
      },
    });
    notify(routed ? "Published." : "Published, but it matched no queue.", routed ? "" : "error");
  }

  attempt(async () => {
    const names = (await api(["exchanges", vhost], { signal })).filter((x) => !x.internal).map((x) => exchangeName(x.name));
    const own = names.find((name) => !name.startsWith("amq."));
    replace(exchange, names.map((value) => h("option", { value, selected: value === own }, value)));
  })();

  return [h("h1", {}, "Publish a message"), card("", h("form", { onsubmit: attempt(send) },
    h("div", { class: "toolbar" }, field("Exchange", exchange), field("Routing key", key), field("Headers, as JSON", headers)),
    field("Body", body),
    h("div", { class: "toolbar" }, h("label", { class: "hint" }, persistent, " Persistent"), h("button", { class: "primary" }, "Publish"))))];
}
