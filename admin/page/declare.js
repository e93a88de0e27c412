import { link, request } from "./api.js";
import { argumentsField, ask, checkbox, input, select } from "./controls.js";
import { field, hint, notify, toolbar } from "./dom.js";
import { parseTable } from "./json.js";

const flag = (label, name, checked = false) => checkbox(label, input(name, { type: "checkbox", checked }));

// declare asks for a new queue or exchange, and then shows it. bodyOf takes the form's values.
function declare({ vhost, signal }, noun, { types, flags, example, bodyOf }) {
  ask({
    title: `Add ${noun === "queue" ? "a" : "an"} ${noun}`,
    content: [
      hint(`In the virtual host ${vhost}.`),
      field("Name", input("name", { required: true })), field("Type", select("type", types)),
      toolbar(flag("Durable", "durable", true), flag("Auto-delete", "auto_delete"), flags), argumentsField(example),
    ],
    action: "Add",
    signal,
    async run(values) {
      const body = bodyOf(values, { durable: "durable" in values, auto_delete: "auto_delete" in values, arguments: parseTable("Arguments", values.arguments) });
      const { status } = await request([`${noun}s`, vhost, values.name], { method: "PUT", body });
      if (status === 201) location.hash = link(`${noun}s`, vhost, values.name);
      else notify(`The ${noun} ${values.name} was there already.`);
    },
  });
}

export const declareQueue = (place) => declare(place, "queue", {
  types: { "": "The virtual host's default", classic: "classic", quorum: "quorum", stream: "stream" },
  example: '{"x-max-length": 1000}',
  bodyOf: ({ type }, body) => (type ? { ...body, arguments: { ...body.arguments, "x-queue-type": type } } : body),
});

export const declareExchange = (place) => declare(place, "exchange", {
  types: place.session.exchange_types.map((type) => type.name),
  flags: flag("Internal", "internal"),
  example: '{"alternate-exchange": "unrouted"}',
  bodyOf: (values, body) => ({ ...body, type: values.type, internal: "internal" in values }),
});
