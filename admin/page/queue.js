import { api, exactly, poll } from "./api.js";
import { charts } from "./chart.js";
import { attempt, bytes, card, counted, empty, exchangeName, h, notify, number, pairs, replace, table, tag, text, tile, update } from "./dom.js";
import { features } from "./queues.js";

const longestPeeked = 64 << 10; // as the server has it

function deaths(history) {
  return h("div", { class: "deaths" }, h("h3", {}, "Deaths, latest first"), table([
    ["Queue", (death) => text(death.queue), "name"],
    ["Reason", (death) => tag(text(death.reason), "dead-lettered")],
    ["Came by", (death) => `${exchangeName(text(death.exchange))} · ${[death["routing-keys"]].flat().map(text).join(", ")}`],
    ["First at", (death) => new Date(text(death.time) * 1000).toLocaleString()],
    ["Times", (death) => text(death.count), "figure"],
  ], history.filter(Boolean), "None."));
}

function message(m, index) {
  const { headers = {}, ...properties } = m.properties;
  const history = Array.isArray(headers["x-death"]) && headers["x-death"];
  const own = Object.entries(headers).filter(([name]) => !history || !/^x-(death$|(first|last)-death-)/.test(name));
  return h("details", { class: "message", open: index === 0 },
    h("summary", {},
      h("b", {}, m.routing_key || "(no key)"), m.redelivered && tag("redelivered"), history && tag("dead letter", "dead-lettered"),
      h("code", {}, m.payload.slice(0, 120)), h("small", {}, bytes(m.payload_bytes))),
    pairs({ exchange: exchangeName(m.exchange), ...properties, ...Object.fromEntries(own.map(([name, value]) => [`header ${name}`, value])) }),
    m.payload_encoding === "base64" && h("h3", {}, "Not text, so in base64"),
    h("pre", { tabindex: 0 }, m.payload),
    m.payload_bytes > longestPeeked && h("p", { class: "hint" }, `The first ${bytes(longestPeeked)} of ${bytes(m.payload_bytes)}.`),
    history && deaths(history));
}

export function queue({ vhost, name, signal }) {
  const [badges, tiles, graphs] = [h("span"), h("div", { class: "tiles" }), charts()];
  const [messages, consumers, bindings, settings] = [h("div"), h("div"), h("div"), h("div")];

  async function peek() {
    const peeked = await api(["warren", "peek", vhost, name], { signal, reviver: exactly });
    replace(messages, peeked.length > 0 ? peeked.map(message) : empty("No message is ready."));
  }
  async function purge() {
    if (!confirm(`Delete all ready messages of ${name}?`)) return;
    await api(["queues", vhost, name, "contents"], { method: "DELETE" });
    notify("Purged.");
    await peek();
  }
  async function replay() {
    const { replayed, left, reason } = await api(["warren", "replay", vhost, name], { method: "POST" });
    notify(`Sent ${counted(replayed, "message")} back.` + (left ? ` ${number(left)} stayed: ${reason}.` : ""), left ? "error" : "");
    await peek();
  }

  poll(signal, 1000, async () => {
    const q = await api(["queues", vhost, name], { signal });
    graphs.add(q.message_stats, q);
    update(badges, features(q));
    update(tiles,
      tile("Ready", number(q.messages_ready), `${bytes(q.message_bytes_ready)} of bodies`),
      tile("Unacked", number(q.messages_unacknowledged), `with ${counted(q.consumers, "consumer")}`),
      tile("Acked", number(q.message_stats.ack), `${number(q.message_stats.redeliver)} redelivered`),
      tile("Dead-lettered", number(q.message_stats.dead_lettered), `${number(q.message_stats.discarded)} discarded`));
    update(consumers, table([
      ["Tag", (c) => [c.consumer_tag, !c.active && tag("waiting")], "name"],
      ["Channel", (c) => c.channel_details.name ?? "in Go"],
      ["Prefetch", (c) => (c.ack_required ? c.prefetch_count || "no limit" : "auto-ack"), "figure"],
      ["Unacked", (c) => number(c.unacked), "figure"],
    ], q.consumer_details.slice(0, 100), "No consumers."));
    const policies = [q.policy && ["policy", q.policy], q.operator_policy && ["operator policy", q.operator_policy]].filter(Boolean);
    const all = { ...q.arguments, ...Object.fromEntries(policies), ...q.effective_policy_definition };
    update(settings, Object.keys(all).length > 0 ? pairs(all) : empty("No arguments and no policy."));
  });
  attempt(async () => {
    const all = await api(["queues", vhost, name, "bindings"], { signal });
    replace(bindings, table([
      ["From", (b) => b.source, "name"],
      ["Key", (b) => h("code", {}, b.routing_key, Object.keys(b.arguments).length > 0 && ` ${JSON.stringify(b.arguments)}`)],
    ], all.filter((b) => b.source).slice(0, 100), "Only the default exchange routes here."));
    await peek();
  })();

  return [
    h("h1", {}, h("span", { class: "name" }, name), badges), tiles, graphs.element,
    card("Next messages",
      h("div", { class: "toolbar" },
        h("span", { class: "hint" }, "Looking disturbs nothing."),
        h("button", { onclick: attempt(peek) }, "Peek again"),
        h("button", { onclick: attempt(replay) }, "Replay dead letters"),
        h("button", { class: "danger", onclick: attempt(purge) }, "Purge")),
      messages),
    h("div", { class: "columns" }, card("Bindings", bindings), card("Settings", settings)),
    card("Consumers", consumers),
  ];
}
