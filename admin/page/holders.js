import { link } from "./api.js";
import { h, number, tag } from "./dom.js";
import { list } from "./list.js";

export const holderName = (holder) => (holder.state === "get" ? "Taken by a get" : [holder.consumer_tag, holder.state !== "consuming" && tag(holder.state)]);

function connectionOf(vhost, { connection_name: name, user_provided_name: given, channel }) {
  if (!channel) return "in Go";
  return [name && [h("a", { href: link("connections", vhost, name) }, given ?? name), ", "], `channel ${channel}`];
}

export const holders = (place, isStream) => list(place, {
  path: ["warren", "holders", place.vhost, place.name],
  noun: "holder",
  minor: true,
  whenEmpty: isStream ? "No readers." : "No consumers, and nothing is unacked.",
  columns: [
    ["Consumer", holderName, "name"],
    ["Connection", (holder) => connectionOf(place.vhost, holder), "key"],
    ...(isStream ? [["Offset", (holder) => number(holder.offset), "figure"]] : []),
    ["Prefetch", (holder) => (holder.state === "get" ? "–" : holder.auto_ack ? "auto-ack" : holder.prefetch_count || "no limit"), "figure"],
    ["Unacked", (holder) => number(holder.unacked), "figure"],
  ],
}).element;
