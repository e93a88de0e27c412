import { api, download, latest, link, parseHeaders, poll } from "./api.js";
import { attempt, card, counted, empty, exchangeName, field, h, notify, number, replace, svg, update } from "./dom.js";
import { box, layout, reach } from "./layout.js";

const most = 150; // nodes in one drawing
const glance = 24; // nodes among which what is lit can still be found

const clip = (text, length) => (text.length > length ? text.slice(0, length - 1) + "…" : text);

// fit clips a name to a width, by how the page's font draws it.
const ruler = h("canvas").getContext("2d");
function fit(name, width) {
  ruler.font = `600 13px ${getComputedStyle(document.body).fontFamily}`;
  let length = Math.min(name.length, 40);
  while (ruler.measureText(clip(name, length)).width > width) length--;
  return clip(name, length);
}

function drawNode(node, place, vhost, lit, pick) {
  const [x, y] = [place.x, place.y - box.height / 2];
  const isQueue = node.kind === "queue";
  const [name, inset] = isQueue ? [node.name, 12] : [exchangeName(node.name), 20];
  const note = isQueue ? `${number(node.ready ?? 0)} ready` : `${node.type.replace(/^x-/, "")} exchange`;
  const attributes = isQueue ? { href: link("queues", vhost, name) } : { href: link("topology", vhost), onclick: (event) => pick(event, name) };
  return svg("a", { ...attributes, class: `node ${node.kind} ${lit ? "lit" : ""}`, "data-key": `${node.kind} ${name}`, "aria-label": `${name}, ${note}` },
    svg("title", {}, name + (isQueue ? `: ${counted(node.consumers ?? 0, "consumer")}` : "")),
    svg("rect", { x, y, width: box.width, height: box.height, rx: isQueue ? 7 : box.height / 2 }),
    svg("text", { x: x + inset, y: y + 21 }, fit(name, box.width - 2 * inset)),
    svg("text", { x: x + inset, y: y + 37, class: "note" }, note),
    node.consumers > 0 && svg("g", { class: "consumers", transform: `translate(${x + box.width - 24} ${y + 32})` },
      svg("circle", { cx: 8, cy: -3, r: 2.6 }), svg("path", { d: "M3 6a5 5 0 0 1 10 0z" }),
      svg("text", { x: -1, y: 5, "text-anchor": "end" }, number(node.consumers))));
}

const drawEdge = (edge, { path, tip, label }, lit) =>
  svg("g", { class: `edge ${edge.kind} ${lit ? "lit" : ""}` },
    svg("title", {}, `${edge.kind} ${edge.keys?.join(", ") ?? ""}`),
    svg("path", { d: path }), svg("path", { class: "head", d: `M${tip.x - 8} ${tip.y - 4}l8 4l-8 4z` }),
    edge.label && svg("text", { ...label, "text-anchor": "end" }, edge.label));

// choose keeps the drawing small: what is lit or matches the filter, with its neighbours.
function choose(graph, lit, filter) {
  if (lit.size > 0 && !filter && graph.nodes.length > glance) return [...lit].slice(0, most);
  const matching = graph.nodes.filter((node) => node.name.toLowerCase().includes(filter.toLowerCase()));
  const chosen = new Set([...lit, ...(filter ? matching : matching.filter((node) => node.kind === "exchange"))].slice(0, most * 0.8));
  const core = new Set(chosen);
  const neighbours = graph.edges.filter((edge) => core.has(edge.from) || core.has(edge.to)).flatMap((edge) => [edge.from, edge.to]);
  for (const node of [...neighbours, ...matching]) if (chosen.size < most) chosen.add(node);
  return graph.nodes.filter((node) => chosen.has(node));
}

export function topology({ vhost, signal }) {
  let graph = { nodes: [], edges: [] };
  let routed = null; // the names of the queues that the key reaches, once one is typed
  let asked;
  const next = latest(signal);
  const exchange = h("select", { name: "exchange", onchange: attempt(route) });
  const key = h("input", { name: "key", placeholder: "Type one to see where it goes", spellcheck: "false", oninput: attempt(route) });
  const headers = h("input", { name: "headers", placeholder: "{}", spellcheck: "false", onchange: attempt(route) });
  const filter = h("input", { type: "search", placeholder: "Part of a name", oninput: draw });
  const [verdict, canvas] = [h("p", { class: "verdict", role: "status" }), h("div", { class: "canvas" })];

  async function route() {
    asked = { from: exchange.value, query: { key: key.value, headers: JSON.stringify(parseHeaders(headers.value)) } };
    notify("");
    await ask(asked);
  }

  async function ask({ from, query }) {
    routed = await api(["warren", "route", vhost, from], { query, signal: next() });
    draw();
  }

  // The queues are exact. Between them and the exchange, every way is lit.
  function litNodes() {
    if (!routed) return new Set();
    const [names, ways] = [new Set(routed), graph.edges.filter((edge) => edge.kind !== "dead-letter")];
    const start = graph.nodes.filter((node) => node.kind === "exchange" && exchangeName(node.name) === asked.from);
    const ends = graph.nodes.filter((node) => node.kind === "queue" && names.has(node.name));
    return new Set([...start, ...ends, ...reach(start, ways).intersection(reach(ends, ways, "to", "from"))]);
  }

  function draw() {
    const lit = litNodes();
    const nodes = choose(graph, lit, filter.value);
    const shown = new Set(nodes);
    const edges = graph.edges.filter((edge) => shown.has(edge.from) && shown.has(edge.to));
    const { places, lines, width, height } = layout(nodes, edges);
    const pick = (event, name) => {
      event.preventDefault();
      if (![...exchange.options].some((option) => option.value === name)) return; // it is missing
      exchange.value = name;
      attempt(route)();
    };
    update(canvas, nodes.length === 0 ? empty("Nothing to draw.") :
      svg("svg", { viewBox: `0 0 ${width} ${height}`, width, height, class: routed ? "routing" : "" },
        edges.map((edge) => [edge, edge.kind !== "dead-letter" && lit.has(edge.from) && lit.has(edge.to)])
          .sort(([, a], [, b]) => a - b).map(([edge, on]) => drawEdge(edge, lines.get(edge), on)),
        nodes.map((node) => drawNode(node, places.get(node), vhost, lit.has(node), pick))));
    update(verdict,
      routed && h("b", {}, routed.length === 0 ? "It would reach no queue. " : `It would reach ${counted(routed.length, "queue")}: ${clip(routed.join(", "), 140)}. `),
      nodes.length < graph.nodes.length && `Showing ${number(nodes.length)} of ${number(graph.nodes.length)} exchanges and queues.`);
  }

  // In a tall drawing an exchange is level with the middle of its queues.
  function centre() {
    const start = canvas.querySelector(`[data-key="exchange ${CSS.escape(exchange.value)}"] rect`);
    canvas.scrollTop = (start?.y.baseVal.value ?? 0) - canvas.clientHeight / 2;
  }

  let drawn;
  poll(signal, 3000, async () => {
    const { nodes, edges } = await api(["warren", "topology", vhost], { signal });
    graph = { nodes, edges: edges.map((edge) => ({ ...edge, from: nodes[edge.from], to: nodes[edge.to], label: clip(edge.keys?.join(", ") ?? "", 26) })) };
    const first = drawn === undefined;
    const weight = Map.groupBy(graph.edges, (edge) => edge.from);
    const exchanges = nodes.filter((node) => node.kind === "exchange" && node.type !== "missing");
    const names = [...new Set([...exchanges.map((node) => exchangeName(node.name)), "amq.default"])];
    if (drawn !== (drawn = JSON.stringify(names))) {
      const busiest = exchanges.toSorted((a, b) => (weight.get(b)?.length ?? 0) - (weight.get(a)?.length ?? 0))[0];
      const current = exchange.value || exchangeName(busiest?.name);
      replace(exchange, names.map((value) => h("option", { value, selected: value === current }, value)));
    }
    draw();
    if (first) centre();
    if (routed) await ask(asked); // the bindings may have changed
  });

  return [
    h("h1", {}, "Topology", h("button", { onclick: attempt(() => download(["warren", "topology", vhost, "mermaid"], "topology.mmd")) }, "Export as Mermaid")),
    card("",
      h("div", { class: "toolbar" }, field("Exchange", exchange), field("Routing key", key), field("Headers, as JSON", headers), field("Show only", filter)),
      verdict, canvas,
      h("div", { class: "legend lines" }, ["binding", "alternate", "dead-letter"].map((kind) => h("span", { class: kind }, kind)))),
  ];
}
