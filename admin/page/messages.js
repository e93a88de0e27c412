import { api, download, events, NoAnswer } from "./api.js";
import { bodyView, preview } from "./body.js";
import { chooser } from "./chooser.js";
import { button, confirm } from "./controls.js";
import { counted, exchangeName, h, hint, notify, number, pairs, replace, table, tag, text } from "./dom.js";
import { exactly } from "./json.js";

const historyOf = (m) => Array.isArray(m.properties.headers?.["x-death"]) && m.properties.headers["x-death"];

const deaths = (history) => h("div", { class: "deaths" }, h("h3", {}, "Deaths, latest first"), table([
  ["Queue", (death) => text(death.queue), "name"],
  ["Reason", (death) => tag(text(death.reason), "dead-lettered")],
  ["Came by", (death) => `${exchangeName(text(death.exchange))} · ${[death["routing-keys"]].flat().map(text).join(", ")}`, "key"],
  ["First at", (death) => new Date(text(death.time) * 1000).toLocaleString()],
  ["Times", (death) => text(death.count), "figure"],
], history.filter(Boolean), "None."));

const summary = (m) => [
  h("b", {}, m.routing_key || "(no key)"), m.redelivered && tag("redelivered"), historyOf(m) && tag("dead letter", "dead-lettered"), preview(m),
];

function details(m, save) {
  const { headers = {}, ...properties } = m.properties;
  const history = historyOf(m);
  const own = Object.entries(headers).filter(([name]) => !history || !/^x-(death$|(first|last)-death-)/.test(name));
  return [
    pairs({ exchange: exchangeName(m.exchange), ...properties, ...Object.fromEntries(own.map(([name, value]) => [`header ${name}`, value])) }),
    bodyView(m, save), history && deaths(history),
  ];
}

function report({ replayed, discarded, left, reason, missing, failure }) {
  notify([
    discarded === undefined ? `Sent ${counted(replayed, "message")} back.` : `Discarded ${counted(discarded, "message")}.`,
    left && `${number(left)} stayed: ${reason}.`,
    missing && `${number(missing)} had left the queue already.`,
    failure && `Then it stopped: ${failure}.`,
  ].filter(Boolean).join(" "), left || missing || failure ? "error" : "");
}

// messages shows those that are ready in a queue, or all that a stream has.
export function messages(place, isStream) {
  const { vhost, name, signal } = place;
  const [peek, where] = [["warren", "peek", vhost, name], `${name} in the virtual host ${vhost}`];

  async function load(skip, count, signal) {
    const items = await api(peek, { query: { skip, count }, signal, reviver: exactly });
    return { items, total: skip + items.length + (items.at(-1)?.message_count ?? 0) };
  }

  // sift replays or discards the chosen or, with none given, all.
  const sift = (action, chosen) => async (_, cancelled, status) => {
    const options = { method: "POST", query: { progress: true }, body: { ids: chosen?.map((m) => m.id) }, signal: cancelled };
    await view.change(cancelled, async () => {
      for await (const event of events(["warren", action, vhost, name], options)) {
        if (!("seen" in event)) return report(event);
        replace(status, h("progress", { value: event.seen, max: event.total }), hint(`Looked at ${number(event.seen)} of ${counted(event.total, "message")}.`));
      }
      throw new NoAnswer("POST");
    });
  };

  function buttons(chosen, items, total) {
    const some = `${counted(chosen.length, "message")} of ${where}`;
    const back = "Each dead letter goes to the queue where it last died, and any other message stays.";
    const action = (label, question, run, attributes) => button(label, () => confirm(label.split(" ")[0], question, signal, run), attributes);
    return [
      [...items, ...chosen].some(historyOf) && [
        action("Replay chosen", `Replay ${some}? ${back}`, sift("replay", chosen), { disabled: !chosen.some(historyOf) }),
        action("Replay all", `Replay all of ${where}, which had ${counted(total, "message")}? ${back}`, sift("replay")),
      ],
      action("Discard chosen", `Delete ${some} for good?`, sift("discard", chosen), { class: "danger", disabled: chosen.length === 0 }),
    ];
  }

  const view = chooser(place, {
    noun: "message",
    whenEmpty: "No message is ready.",
    load,
    summary,
    details: (m) => details(m, () => download([...peek, m.id], () => `message-${m.id}.bin`)),
    buttons: !isStream && buttons,
  });
  return view;
}
