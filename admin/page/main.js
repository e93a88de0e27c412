import { api, hasLogin, link, logOut, NoAnswer } from "./api.js";
import { bus } from "./bus.js";
import { connections } from "./connections.js";
import { button } from "./controls.js";
import { definitions } from "./definitions.js";
import { clock, empty, h, notify, replace, update } from "./dom.js";
import { exchange, exchanges } from "./exchanges.js";
import { login } from "./login.js";
import { overview } from "./overview.js";
import { latest, poll } from "./poll.js";
import { publish } from "./publish.js";
import { queue } from "./queue.js";
import { queues } from "./queues.js";
import { tail } from "./tail.js";
import { topology } from "./topology.js";

// A view takes a place, { vhost, name, session, kept, signal }, and returns its nodes.
// The signal ends when it is left, and kept is as the view had it the last time.
const views = {
  overview: { title: "Overview", all: overview },
  topology: { title: "Topology", all: topology },
  exchanges: { title: "Exchanges", all: exchanges, one: exchange },
  queues: { title: "Queues", all: queues, one: queue },
  connections: { title: "Connections", all: connections },
  bus: { title: "Bus", all: bus, offered: (session) => session.bus },
  publish: { title: "Publish", all: publish },
  tail: { title: "Live tail", all: tail },
  definitions: { title: "Definitions", all: definitions, offered: (session) => session.administrator },
};

const [main, nav, picker, user, outage] = ["main", "nav", ".vhost select", "#user", "#outage"].map((selector) => document.querySelector(selector));
const [nextView, nextSession] = [latest(new AbortController().signal), latest(new AbortController().signal)];
const memory = new Map();
let session = null; // until somebody has logged in

const offered = (view) => Object.hasOwn(views, view) && (views[view].offered?.(session) ?? true);

function whereTo() {
  let parts = [];
  try {
    parts = location.hash.split("/").map(decodeURIComponent);
  } catch {
    // A damaged address leads to the overview.
  }
  const [, wanted, named, name] = parts;
  const vhost = named || session.vhosts[0];
  return { view: offered(wanted) ? wanted : "overview", vhost, name, allowed: session.vhosts.includes(vhost) };
}

function drawFrame() {
  const { view, vhost, allowed } = whereTo();
  const home = allowed ? vhost : session.vhosts[0] ?? "";
  update(nav, Object.keys(views).filter(offered).map((key) =>
    h("a", { href: link(key, home), "data-key": key, "aria-current": key === view && "page" }, views[key].title)));
  update(picker, !allowed && h("option", { value: "", disabled: true }, "Choose one"), session.vhosts.map((value) => h("option", { value }, value)));
  picker.value = allowed ? vhost : "";
  picker.parentElement.hidden = false;
  picker.onchange = () => (location.hash = link(view, picker.value));
  update(user, h("b", { class: "name" }, session.user), hasLogin() && button("Log out", logOut));
}

const elsewhere = (view, vhost) => (vhost === undefined
  ? empty("You have access to no virtual host.")
  : empty(`The virtual host ${vhost} does not exist, or you have no access to it. `,
    session.vhosts.length > 0 && h("a", { href: link(view, session.vhosts[0]) }, `Go to ${session.vhosts[0]}`)));

// show asks the broker for nothing itself, so it works during an outage.
function show() {
  const { view, vhost, name, allowed } = whereTo();
  const [key, signal] = [link(view, vhost, name ?? ""), nextView()];
  if (!memory.has(key)) memory.set(key, {});
  drawFrame();
  document.title = `${name ?? views[view].title} · Warren`;
  const draw = (name && views[view].one) || views[view].all;
  replace(main, allowed ? draw({ vhost, name, session, kept: memory.get(key), signal }) : elsewhere(view, vhost));
  nav.querySelector("[aria-current]").scrollIntoView({ block: "nearest", inline: "nearest" });
}

function showOutage(words) {
  Object.assign(outage, { hidden: !words, textContent: words });
  main.classList.toggle("stale", Boolean(words));
}

// watch follows who is logged in, and whether the broker answers. One that is frozen
// refuses nothing, so an answer that is late counts as none.
function watch() {
  const signal = nextSession();
  let answered;
  const since = () => (answered ? ` What is shown is from ${clock(answered)}.` : "") + " The page keeps trying.";
  poll(signal, 2000, async () => {
    const late = setTimeout(() => showOutage(new NoAnswer().message + since()), 3000);
    const answer = await api(["warren", "session"], { signal }).catch((error) => {
      if (signal.aborted) throw error;
      showOutage(error.message.replace(/\.?$/, ".") + since());
    }).finally(() => clearTimeout(late));
    if (!answer) return;
    answered = Date.now();
    showOutage("");
    const before = session && JSON.stringify(whereTo());
    session = answer;
    if (before === JSON.stringify(whereTo())) drawFrame();
    else show();
  });
}

addEventListener("logout", () => {
  nextView();
  nextSession();
  session = null;
  memory.clear();
  for (const element of [nav, picker, user]) replace(element);
  picker.parentElement.hidden = true;
  showOutage("");
  document.title = "Warren";
  if (!main.querySelector(".login")) replace(main, login(watch));
});

addEventListener("hashchange", () => {
  if (!session) return;
  notify("");
  show();
  if (document.activeElement !== picker) main.focus({ preventScroll: true });
});

watch();
