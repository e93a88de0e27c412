import { api, keepLogin } from "./api.js";
import { singly, submit } from "./controls.js";
import { card, field, h, notify } from "./dom.js";

// login is all that the page shows until the broker has taken a name and a password.
export function login(then) {
  const user = h("input", { name: "username", autocomplete: "username", autocapitalize: "none", required: true });
  const password = h("input", { name: "password", type: "password", autocomplete: "current-password" });
  const onsubmit = singly(async () => {
    keepLogin(user.value, password.value);
    await api(["whoami"]);
    notify("");
    then();
  });
  queueMicrotask(() => user.focus());
  return h("div", { class: "login" }, h("h1", {}, "Log in"),
    card("", h("form", { onsubmit }, field("User", user), field("Password", password), submit("Log in"))));
}
