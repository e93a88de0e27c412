import { api, poll } from "./api.js";
import { charts } from "./chart.js";
import { bytes, card, counted, h, number, table, tile, update } from "./dom.js";
import { queueTable } from "./queues.js";

export function overview({ signal }) {
  const [tiles, deepest, discards, graphs] = [h("div", { class: "tiles" }), h("div"), h("div"), charts()];

  poll(signal, 1000, async () => {
    const { message_stats, queue_totals: depths, object_totals: objects, warren } = await api(["overview"], { signal });
    graphs.add(message_stats, depths);
    update(tiles,
      tile("Ready", number(depths.messages_ready), `in ${counted(objects.queues, "queue")}`),
      tile("Unacked", number(depths.messages_unacknowledged), `with ${counted(objects.consumers, "consumer")}`),
      tile("Published", number(message_stats.publish), `to ${counted(objects.exchanges, "exchange")}`),
      tile("Connections", number(objects.connections), counted(objects.channels, "channel")),
      warren && tile("Memory", bytes(warren.memory),
        warren.blocked ? h("b", { class: "alarm" }, "publishers are blocked") : warren.memory_limit > 2 ** 62 ? "with no limit" : `of ${bytes(warren.memory_limit)}`));
    update(discards, table(
      [["Reason", ([reason]) => reason.replaceAll("_", " ")], ["Messages", ([, count]) => number(count), "figure"]],
      Object.entries(warren?.discards ?? {}),
      warren ? "The broker has dropped nothing." : "This takes the monitoring tag."));
  });
  poll(signal, 3000, async () => {
    const query = { page: 1, page_size: 6, sort: "messages", sort_reverse: true };
    update(deepest, queueTable((await api(["queues"], { query, signal })).items));
  });

  return [
    h("h1", {}, "Overview"), tiles, graphs.element,
    h("div", { class: "columns wide-narrow" }, card("Deepest queues", deepest), card("Discarded", discards)),
  ];
}
