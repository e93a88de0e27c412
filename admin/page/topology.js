import { api, download, link } from "./api.js";
import { exchangeNames, ownFirst } from "./bindings.js";
import { attempt, button, checkbox, input, keep, options, select } from "./controls.js";
import { card, counted, empty, exchangeName, field, h, heading, notify, number, toolbar, update } from "./dom.js";
import { choose, clip, drawing, idOf, merge } from "./drawing.js";
import { parseTable } from "./json.js";
import { latest, poll } from "./poll.js";

function sentence({ nodes, notes }) {
  const queues = nodes.filter((node) => node.kind === "queue").map((node) => node.name).sort();
  return [
    h("b", {}, queues.length === 0 ? "It would reach no queue. " : `It would reach ${counted(queues.length, "queue")}: ${clip(queues.join(", "), 140)}. `),
    notes.length > 0 && `${clip(notes.join(" "), 400)} `,
  ];
}

// busiest names the exchange with the most edges, if any has one.
function busiest({ nodes, edges }) {
  const fromExchanges = edges.filter((edge) => nodes[edge.from].kind === "exchange");
  const [first] = [...Map.groupBy(fromExchanges, (edge) => edge.from)].sort(([, a], [, b]) => b.length - a.length);
  return first && exchangeName(nodes[first[0]].name);
}

export function topology({ vhost, signal, kept }) {
  let graph; // once it has come
  let route = null; // the hops of what is typed, if that has an answer
  let problem = ""; // or else why not
  let revealed;
  const [nextGraph, nextRoute] = [latest(signal), latest(signal)];
  const typed = attempt(() => tryRoute(false));
  const exchange = keep(kept, select("exchange", [], { onchange: attempt(() => tryRoute(true)) }));
  const key = keep(kept, input("key", { placeholder: "Type one to see where it goes", oninput: typed }));
  const headers = keep(kept, input("headers", { placeholder: "{}", oninput: typed }));
  const filter = keep(kept, input("only", { type: "search", placeholder: "Part of a name", oninput: attempt(loadGraph) }));
  const routeOnly = keep(kept, input("route", { type: "checkbox", onchange: draw }));
  const [verdict, canvas] = [h("p", { class: "verdict", role: "status" }), h("div", { class: "canvas" })];

  // An empty key is tried only when an exchange has just been picked.
  function tryRoute(picked) {
    kept.picked = picked;
    return loadRoute();
  }

  async function loadRoute() {
    const signal = nextRoute();
    try {
      const query = { key: key.value, headers: JSON.stringify(parseTable("Headers", headers.value)) };
      const asked = exchange.value && (kept.picked || key.value || headers.value.trim());
      [route, problem] = [asked ? await api(["warren", "hops", vhost, exchange.value], { query, signal }) : null, ""];
    } catch (error) {
      signal.throwIfAborted();
      [route, problem] = [null, error.message.replace(/\.?$/, ". ")];
    }
    draw();
  }

  async function loadGraph() {
    graph = await api(["warren", "topology", vhost], { query: { only: filter.value }, signal: nextGraph() });
    draw();
  }

  function pick(event, name) {
    event.preventDefault();
    if (![...exchange.options].some((option) => option.value === name)) return; // it is missing
    exchange.value = name;
    exchange.dispatchEvent(new Event("change"));
  }

  function draw() {
    if (!graph) return;
    const all = merge(graph, route);
    const named = (node) => (filter.value ? node.name.toLowerCase().includes(filter.value.toLowerCase()) : node.kind === "exchange");
    const shown = choose(route && routeOnly.checked ? merge(null, route) : all, named);
    update(canvas, shown.nodes.length > 0 ? drawing(shown, vhost, pick) : filter.value ? empty("No exchange or queue has that in its name.") :
      empty("There is nothing here yet. Add ", h("a", { href: link("queues", vhost) }, "a queue"), " or ", h("a", { href: link("exchanges", vhost) }, "an exchange"), "."));
    update(verdict, route && sentence(route), problem && h("b", { class: "alarm" }, problem),
      shown.nodes.length < all.nodes.length && `Showing ${number(shown.nodes.length)} of ${number(all.nodes.length)} exchanges and queues.`);
    reveal(route?.nodes.find((node) => node.kind === "queue") ?? (filter.value ? shown.nodes.find(named) : { kind: "exchange", name: exchange.value }));
  }

  // reveal scrolls the drawing to a node, when that is another than the last time.
  function reveal(node) {
    const box = node && canvas.querySelector(`[data-key="${CSS.escape(idOf(node))}"] rect`)?.getBoundingClientRect();
    const why = box && JSON.stringify([idOf(node), filter.value, routeOnly.checked]);
    if (!box || why === revealed) return;
    revealed = why;
    const frame = canvas.getBoundingClientRect();
    if (box.top < frame.top || box.bottom > frame.bottom) canvas.scrollTop += box.top - frame.top - (frame.height - box.height) / 2;
    if (box.left < frame.left || box.right > frame.right) canvas.scrollLeft += box.left - frame.left - Math.max(frame.width - box.width - 24, 12);
  }

  async function exportMermaid() {
    const inParts = (blob) => blob.type.startsWith("text/markdown");
    const file = await download(["warren", "topology", vhost, "mermaid"], (blob) => (inParts(blob) ? "topology.md" : "topology.mmd"), { only: filter.value });
    if (inParts(file)) notify("This is more than Mermaid takes in one diagram, so the file has several.");
  }

  poll(signal, 3000, async () => {
    const [names] = await Promise.all([exchangeNames(vhost, signal), loadGraph()]);
    kept.exchange ??= busiest(graph) ?? ownFirst(names);
    // One that has been deleted stays chosen, so that the sentence says so.
    update(exchange, options([...new Set([...names, kept.exchange])]));
    exchange.value = kept.exchange;
    await loadRoute(); // the bindings may have changed
  });

  return [
    heading("Topology", button("Export as Mermaid", exportMermaid)),
    card("",
      toolbar(field("Exchange", exchange), field("Routing key", key), field("Headers, as JSON", headers), field("Show only", filter), checkbox("Only the route", routeOnly)),
      verdict, canvas,
      h("div", { class: "legend lines" }, ["binding", "alternate", "dead-letter"].map((kind) => h("span", { class: kind }, kind)))),
  ];
}
