import { api } from "./api.js";
import { charts } from "./chart.js";
import { bytes, card, counted, h, heading, number, table, tile, update } from "./dom.js";
import { poll } from "./poll.js";
import { queueColumns } from "./queues.js";

const memoryTile = ({ memory, memory_limit: limit, blocked }) =>
  tile("Memory, whole broker", bytes(memory),
    blocked ? h("b", { class: "alarm" }, "publishers are blocked") : limit > 2 ** 62 ? "with no limit" : `of ${bytes(limit)}`);

export function overview({ vhost, signal }) {
  const [tiles, deepest, discards, graphs] = [h("div", { class: "tiles" }), h("div"), h("div"), charts(signal)];

  poll(signal, 1000, async () => {
    const s = await api(["warren", "summary", vhost], { signal });
    graphs.add(s, s);
    update(tiles,
      tile("Ready", number(s.messages_ready), `in ${counted(s.queues, "queue")}`),
      tile("Unacked", number(s.messages_unacknowledged), `with ${counted(s.consumers, "consumer")}`),
      tile("Published", number(s.publish), `${number(s.refused)} refused, ${number(s.discards.unroutable ?? 0)} unroutable`),
      tile("Connections", number(s.connections), counted(s.channels, "channel")),
      s.broker && memoryTile(s.broker));
    update(discards, table(
      [["Reason", ([reason]) => reason.replaceAll("_", " "), "name"], ["Messages", ([, count]) => number(count), "figure"]],
      Object.entries(s.discards), "Nothing has been dropped here."));
  });
  poll(signal, 3000, async () => {
    const query = { page: 1, page_size: 6, sort: "messages", sort_reverse: true };
    update(deepest, table(queueColumns, (await api(["queues", vhost], { query, signal })).items, "No queues."));
  });

  return [
    heading(`Overview of ${vhost}`), tiles, graphs.element,
    h("div", { class: "columns wide-narrow" }, card("Deepest queues", deepest), card("Discarded", discards)),
  ];
}
