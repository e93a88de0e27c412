import { api, download } from "./api.js";
import { attempt, button, confirm, input, select, singly, submit } from "./controls.js";
import { card, counted, field, h, heading, hint, replace, toolbar } from "./dom.js";

// What is wrong with a file is for the broker to say.
const describesBroker = (file) => file.text().then(JSON.parse).then(({ vhosts, users }) => vhosts?.length > 0 || users?.length > 0).catch(() => false);

export function definitions({ vhost, signal }) {
  const scope = select("scope", { vhost: `The virtual host ${vhost}`, broker: "The whole broker" });
  const path = () => (scope.value === "vhost" ? ["definitions", vhost] : ["definitions"]);
  const file = input("file", { type: "file", accept: ".json,application/json", required: true });
  const result = h("div", { class: "result", role: "status" });

  const send = attempt(async (body) => {
    replace(result, h("progress"));
    const { skipped = [] } = (await api(path(), { method: "POST", body })) ?? {};
    replace(result,
      h("b", {}, `Imported ${body.name}${skipped.length > 0 ? `, but for ${counted(skipped.length, "thing")} with no effect here:` : "."}`),
      h("ul", {}, skipped.map((line) => h("li", { class: "name" }, line))));
  }, (words) => replace(result, h("p", { class: "alarm lines-kept" }, words)));

  const onsubmit = singly(async () => {
    const [chosen] = file.files;
    if (scope.value === "broker" || !(await describesBroker(chosen))) return send(chosen);
    replace(result);
    confirm("Import anyway", `${chosen.name} describes a whole broker. The exchanges, queues, bindings and policies of all its virtual hosts would go into ${vhost}, `
      + `and its users and permissions would be left out. To import it as it is, cancel and choose "The whole broker".`, signal, () => send(chosen));
  });

  return [
    heading("Definitions"),
    card("", toolbar(field("Export from, and import into", scope)),
      hint("The file is RabbitMQ's definitions.json. It has no messages. That of the whole broker has users, with their password hashes.")),
    h("div", { class: "columns" },
      card("Import", h("form", { onsubmit }, hint("It adds to what is there, and replaces users and policies of the same name."), toolbar(field("File", file), submit("Import")), result)),
      card("Export", button("Download definitions", () => download(path(), () => "definitions.json")))),
  ];
}
