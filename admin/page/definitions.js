import { api, download } from "./api.js";
import { button, input, select, singly, submit } from "./controls.js";
import { card, counted, field, h, heading, hint, replace, toolbar } from "./dom.js";

export function definitions({ vhost }) {
  const scope = select("scope", { vhost: `The virtual host ${vhost}`, broker: "The whole broker" });
  const path = () => (scope.value === "vhost" ? ["definitions", vhost] : ["definitions"]);
  const file = input("file", { type: "file", accept: ".json,application/json", required: true });
  const result = h("div", { class: "result", role: "status" });

  const onsubmit = singly(async () => {
    replace(result, h("progress"));
    const { skipped = [] } = (await api(path(), { method: "POST", body: file.files[0] })) ?? {};
    replace(result,
      h("b", {}, `Imported ${file.files[0].name}${skipped.length > 0 ? `, but for ${counted(skipped.length, "thing")} with no effect here:` : "."}`),
      h("ul", {}, skipped.map((line) => h("li", { class: "name" }, line))));
  }, (words) => replace(result, h("p", { class: "alarm lines-kept" }, words)));

  return [
    heading("Definitions"),
    card("", toolbar(field("Export from, and import into", scope)),
      hint("The file is RabbitMQ's definitions.json. It has no messages. That of the whole broker has users, with their password hashes.")),
    h("div", { class: "columns" },
      card("Import", h("form", { onsubmit }, hint("It adds to what is there, and replaces users and policies of the same name."), toolbar(field("File", file), submit("Import")), result)),
      card("Export", button("Download definitions", () => download(path(), () => "definitions.json")))),
  ];
}
