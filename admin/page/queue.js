import { api, link } from "./api.js";
import { bindings } from "./bindings.js";
import { charts } from "./chart.js";
import { button, confirm } from "./controls.js";
import { bytes, card, counted, empty, h, heading, notify, number, pairs, tile, update } from "./dom.js";
import { holders } from "./holders.js";
import { messages } from "./messages.js";
import { whileItExists } from "./poll.js";
import { features } from "./queues.js";

const queueTiles = (q) => [
  tile("Ready", number(q.messages_ready), `${bytes(q.message_bytes_ready)} of bodies`),
  tile("Unacked", number(q.messages_unacknowledged), `with ${counted(q.consumers, "consumer")}`),
  tile("Acked", number(q.message_stats.ack), `${number(q.message_stats.redeliver)} redelivered`),
  tile("Dead-lettered", number(q.message_stats.dead_lettered), `${number(q.message_stats.discarded)} discarded`),
];

const streamTiles = (q) => [
  tile("Kept", number(q.messages_ready), `${bytes(q.message_bytes_ready)} of bodies`),
  tile("First offset", number(q.next_offset - q.messages_ready), `${number(q.message_stats.discarded)} dropped by retention`),
  tile("Next offset", number(q.next_offset), `with ${counted(q.consumers, "reader")}`),
];

function settingsOf(q) {
  const all = { ...q.arguments, ...(q.policy && { policy: q.policy }), ...(q.operator_policy && { "operator policy": q.operator_policy }), ...q.effective_policy_definition };
  return Object.keys(all).length > 0 ? pairs(all) : empty("No arguments and no policy.");
}

export function queue(outer) {
  const { vhost, name } = outer;
  const [path, where] = [["queues", vhost, name], `${name} in the virtual host ${vhost}`];
  return whileItExists(outer, "queue", path, (place, first) => {
    const { signal } = place;
    const isStream = first.type === "stream";
    const [badges, tiles, settings, graphs] = [h("span", { class: "tags" }), h("div", { class: "tiles" }), h("div"), charts(signal)];
    const ready = messages(place, isStream);

    async function purge() {
      const q = await api(path, { signal });
      confirm("Purge", `Delete all ready messages of ${where}? It has ${number(q.messages_ready)} now.`, signal, async () => {
        await api([...path, "contents"], { method: "DELETE" });
        notify("Purged.");
        await ready.reload();
      });
    }
    async function remove() {
      const q = await api(path, { signal });
      confirm("Delete", `Delete the queue ${where}? It has ${counted(q.messages, "message")} and ${counted(q.consumers, "consumer")} now.`, signal, async () => {
        await api(path, { method: "DELETE" });
        location.hash = link("queues", vhost);
      });
    }

    return {
      nodes: [
        heading([name, badges], !isStream && button("Purge", purge, { class: "danger" }), button("Delete queue", remove, { class: "danger" })),
        tiles, graphs.element, card(isStream ? "Messages" : "Ready messages", ready.element),
        card(isStream ? "Readers" : "Consumers, and who holds unacked messages", holders(place, isStream)),
        h("div", { class: "columns" },
          bindings(place, "Bindings", [...path, "bindings"], { destination: name, destination_type: "queue" }), card("Settings", settings)),
      ],
      show(q) {
        graphs.add(q.message_stats, q);
        update(badges, features(q));
        update(tiles, isStream ? streamTiles(q) : queueTiles(q));
        update(settings, settingsOf(q));
      },
    };
  });
}
