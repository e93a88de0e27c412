import { api, hasLogin, link, logOut } from "./api.js";
import { attempt, empty, h, notify, replace } from "./dom.js";
import { connections } from "./connections.js";
import { login } from "./login.js";
import { overview } from "./overview.js";
import { publish } from "./publish.js";
import { queue } from "./queue.js";
import { queues } from "./queues.js";
import { tail } from "./tail.js";
import { topology } from "./topology.js";

// A view takes { vhost, name, signal } and returns its nodes. The signal ends when it is left.
const views = {
  overview: ["Overview", overview],
  topology: ["Topology", topology],
  queues: ["Queues", (place) => (place.name ? queue(place) : queues(place))],
  connections: ["Connections", connections],
  publish: ["Publish", publish],
  tail: ["Live tail", tail],
};

const [main, nav, picker, leave] = ["main", "nav", ".vhost select", "#logout"].map((selector) => document.querySelector(selector));
let leaving = new AbortController();

async function show(event) {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  notify("");
  const vhosts = await api(["warren", "vhosts"], { signal });
  const [, wanted, vhost = vhosts[0], name] = location.hash.split("/").map(decodeURIComponent);
  const view = Object.hasOwn(views, wanted) ? wanted : "overview";

  replace(nav, Object.entries(views).map(([key, [title]]) =>
    h("a", { href: link(key, vhost), "aria-current": key === view && "page" }, title)));
  replace(picker, vhosts.map((value) => h("option", { value, selected: value === vhost }, value)));
  picker.parentElement.hidden = false;
  leave.hidden = !hasLogin();
  picker.onchange = () => (location.hash = link(view, picker.value));
  document.title = `${name ?? views[view][0]} · Warren`;
  replace(main, vhost === undefined ? empty("You have access to no virtual host.") : views[view][1]({ vhost, name, signal }));
  if (event && document.activeElement !== picker) main.focus({ preventScroll: true });
}

function askForLogin() {
  leaving.abort();
  replace(nav);
  replace(picker);
  picker.parentElement.hidden = leave.hidden = true;
  document.title = "Warren";
  if (!main.querySelector(".login")) replace(main, login(show));
}

leave.onclick = logOut;
addEventListener("logout", askForLogin);
addEventListener("hashchange", attempt(show));
attempt(show)();
