import { api, link } from "./api.js";
import { bodyView, preview } from "./body.js";
import { chooser } from "./chooser.js";
import { button, confirm } from "./controls.js";
import { card, counted, h, heading, hint, notify, number, pairs, table, tag, update } from "./dom.js";
import { holderName } from "./holders.js";
import { list } from "./list.js";
import { poll } from "./poll.js";

const groupsPath = ["warren", "bus", "groups"];
const home = "/"; // the virtual host where a bus is

function age(seconds) {
  const [unit, size] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.floor(seconds / size)} ${unit}`;
}

const groupColumns = (vhost) => [
  ["Group", (g) => h("a", { href: link("bus", vhost, g.name), "data-key": g.name }, g.name), "name"],
  ["Topics", (g) => g.topics.join(", "), "key"],
  ["Members", (g) => number(g.members), "figure"],
  ["Waiting", (g) => [number(g.waiting), g.set_aside > 0 && tag(`${number(g.set_aside)} set aside`)], "figure"],
  ["Oldest", (g) => (g.waiting > 0 ? age(g.oldest_seconds) : "–"), "figure"],
  ["Retries", (g) => number(g.retries), "figure"],
  ["Parked", (g) => h("span", { class: g.parked > 0 && "alarm" }, number(g.parked)), "figure"],
];

const streams = (place) => list(place, {
  path: ["warren", "streams", home],
  noun: "stream",
  minor: true,
  whenEmpty: "No streams. A bus that retains topics has one.",
  columns: [
    ["Stream", (s) => h("a", { href: link("queues", home, s.name), "data-key": s.name }, s.name), "name"],
    ["Readers", (s) => s.readers.map((r) => h("div", {}, holderName(r), ` at ${number(r.offset)}, ${number(s.next_offset - r.offset)} behind`)), "key"],
    ["First offset", (s) => number(s.first_offset), "figure"],
    ["Next offset", (s) => number(s.next_offset), "figure"],
  ],
}).element;

const when = (time) => (time ? new Date(time).toLocaleString() : "not known");

function parked(place) {
  const { name, signal } = place;

  async function load(skip, count, signal) {
    const events = await api([...groupsPath, name, "parked"], { query: { skip, count }, signal });
    const group = (await api(groupsPath, { signal })).find((g) => g.name === name);
    // Several events may have one ID, and those that are alike in everything have one ref.
    const alike = Map.groupBy(events, (e) => e.ref);
    const items = events.map((e) => ({ ...e, id: `${e.ref} ${skip + alike.get(e.ref).indexOf(e)}`, eventID: e.id }));
    return { items, total: Math.max(skip + events.length, group?.parked ?? 0) };
  }

  const action = (label, chosen, total) => button(label, () => {
    const verb = label.split(" ")[0];
    const which = chosen ? counted(chosen.length, "parked event") : `all parked events, ${number(total)} when last counted,`;
    confirm(verb, `${verb} ${which} of the group ${name}?`, signal, async (_, cancelled, status) => {
      status.append(h("progress"));
      const body = chosen ? { refs: chosen.map((event) => event.ref) } : { all: true };
      await view.change(cancelled, async () => {
        const { count } = await api([...groupsPath, name, verb.toLowerCase()], { method: "POST", body, signal: cancelled });
        notify(`${verb}ed ${counted(count, "event")}.`);
      });
    });
  }, { class: label.startsWith("Discard") && "danger", disabled: chosen?.length === 0 });

  const view = chooser(place, {
    noun: "event",
    whenEmpty: "No event is parked.",
    load,
    summary: (e) => [h("b", {}, e.topic), h("span", { class: "alarm" }, e.error), preview(e)],
    details: (e) => [
      pairs({
        id: e.eventID, error: e.error, attempts: e.attempts, published: when(e.published), parked: when(e.parked),
        ...Object.fromEntries(Object.entries(e.headers ?? {}).map(([header, value]) => [`header ${header}`, value])),
      }),
      bodyView(e),
    ],
    buttons: (chosen, _, total) => [
      action("Replay chosen", chosen), action("Replay all", null, total), action("Discard chosen", chosen), action("Discard all", null, total),
    ],
  });
  return view.element;
}

// bus shows all groups or, if the address names one, that one with its parked events.
export function bus(place) {
  const { vhost, name, signal } = place;
  const groups = h("div", { class: "groups" });
  poll(signal, 2000, async () => {
    const all = await api(groupsPath, { signal });
    update(groups, table(groupColumns(vhost), all.filter((g) => !name || g.name === name), name ? "There is no group of this name." : "No groups."));
  });
  return [
    heading(name ?? "Bus"), vhost !== home && hint(`The bus is in the virtual host ${home}, whichever is chosen above.`),
    card(name ? "" : "Groups", groups), name ? card("Parked events, oldest first", parked(place)) : card("Streams", streams(place)),
  ];
}
