import { api, latest, link, parseHeaders, poll, url } from "./api.js";
import { attempt, card, counted, empty, exchangeName, field, h, notify, number, replace, svg } from "./dom.js";
import { layout, reach } from "./layout.js";

const most = 150; // nodes in one drawing
const box = { width: 172, height: 48, across: 322, down: 68, margin: 16 };

const clip = (text, length) => (text.length > length ? text.slice(0, length - 1) + "…" : text);
const corner = ({ column, row }) => [box.margin + column * box.across, box.margin + row * box.down];

function drawNode(node, place, vhost, lit, choose) {
  const [x, y] = corner(place);
  const isQueue = node.kind === "queue";
  const name = isQueue ? node.name : exchangeName(node.name);
  const note = isQueue ? `${number(node.ready ?? 0)} ready` : `${node.type} exchange`;
  const attributes = isQueue ? { href: link("queues", vhost, name) } : { href: link("topology", vhost), onclick: () => choose(name) };
  return svg("a", { ...attributes, class: `node ${node.kind} ${lit ? "lit" : ""}`, "data-key": `${node.kind} ${name}`, "aria-label": `${name}, ${note}` },
    svg("title", {}, name + (isQueue ? `: ${counted(node.consumers ?? 0, "consumer")}` : "")),
    svg("rect", { x, y, width: box.width, height: box.height, rx: isQueue ? 7 : box.height / 2 }),
    svg("text", { x: x + (isQueue ? 12 : 20), y: y + 21 }, clip(name, 20)),
    svg("text", { x: x + (isQueue ? 12 : 20), y: y + 37, class: "note" }, note),
    node.consumers > 0 && svg("g", { class: "consumers", transform: `translate(${x + box.width - 22} ${y + 33})` },
      svg("circle", { cx: 8, cy: -3, r: 2.6 }), svg("path", { d: "M3 6a5 5 0 0 1 10 0z" }),
      svg("text", { x: -1, y: 5, "text-anchor": "end" }, number(node.consumers))));
}

function drawEdge(edge, places, floor, lit) {
  const [[fromX, fromY], [toX, toY]] = [corner(places.get(edge.from)), corner(places.get(edge.to))];
  const [x1, y1, x2, y2] = [fromX + box.width, fromY + box.height / 2, toX - 5, toY + box.height / 2];
  const forward = x2 > x1;
  const d = forward
    ? `M${x1} ${y1}H${x2 - 145}C${x2 - 105} ${y1} ${x2 - 140} ${y2} ${x2 - 100} ${y2}H${x2}`
    : `M${x1} ${y1}q12 0 12 12V${floor - 12}q0 12-12 12H${x2}q-10 0-10-12V${y2 + 12}q0-12 10-12`;
  const label = edge.keys?.join(", ") ?? "";
  return svg("g", { class: `edge ${edge.kind} ${lit ? "lit" : ""}` },
    svg("title", {}, `${edge.kind} ${label}`),
    svg("path", { d }), svg("path", { class: "head", d: `M${x2 - 3} ${y2 - 4}l8 4l-8 4z` }),
    svg("text", forward ? { x: x2 - 8, y: y2 - 7, "text-anchor": "end" } : { x: x2 + 12, y: floor - 6 }, clip(label, 17)));
}

// choose keeps the drawing small: what is lit or matches the filter, with its neighbours.
function choose(graph, lit, filter) {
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
  const next = latest(signal);
  const exchange = h("select", { name: "exchange", onchange: attempt(route) });
  const key = h("input", { name: "key", placeholder: "Type one to see where it goes", spellcheck: "false", oninput: attempt(route) });
  const headers = h("input", { name: "headers", placeholder: "{}", spellcheck: "false", onchange: attempt(route) });
  const filter = h("input", { type: "search", placeholder: "Part of a name", oninput: draw });
  const [verdict, canvas] = [h("p", { class: "verdict", role: "status" }), h("div", { class: "canvas" })];

  async function route() {
    const query = { key: key.value, headers: JSON.stringify(parseHeaders(headers.value)) };
    routed = await api(["warren", "route", vhost, exchange.value], { query, signal: next() });
    notify("");
    draw();
  }

  // The queues are exact. Between them and the exchange, every way is lit.
  function litNodes() {
    if (!routed) return new Set();
    const [names, ways] = [new Set(routed), graph.edges.filter((edge) => edge.kind !== "dead-letter")];
    const start = graph.nodes.filter((node) => node.kind === "exchange" && exchangeName(node.name) === exchange.value);
    const ends = graph.nodes.filter((node) => node.kind === "queue" && names.has(node.name));
    return new Set([...start, ...ends, ...reach(start, ways).intersection(reach(ends, ways, "to", "from"))]);
  }

  function draw() {
    const lit = litNodes();
    const nodes = choose(graph, lit, filter.value);
    const shown = new Set(nodes);
    const edges = graph.edges.filter((edge) => shown.has(edge.from) && shown.has(edge.to));
    const places = layout(nodes, edges);
    const far = [...places.values()].map(corner);
    const [width, height] = [Math.max(...far.map(([x]) => x)) + box.width + 2 * box.margin, Math.max(...far.map(([, y]) => y)) + box.down + 16];
    const pick = (name) => {
      exchange.value = name;
      attempt(route)();
    };
    replace(canvas, nodes.length === 0 ? empty("Nothing to draw.") :
      svg("svg", { viewBox: `0 0 ${width} ${height}`, width, height, class: routed ? "routing" : "" },
        edges.map((edge) => [edge, edge.kind !== "dead-letter" && lit.has(edge.from) && lit.has(edge.to)])
          .sort(([, a], [, b]) => a - b).map(([edge, on]) => drawEdge(edge, places, height - 8, on)),
        nodes.map((node) => drawNode(node, places.get(node), vhost, lit.has(node), pick))));
    replace(verdict,
      routed && h("b", {}, routed.length === 0 ? "It would reach no queue. " : `It would reach ${counted(routed.length, "queue")}: ${clip(routed.join(", "), 140)}. `),
      nodes.length < graph.nodes.length && `Showing ${number(nodes.length)} of ${number(graph.nodes.length)} exchanges and queues.`);
  }

  let drawn;
  poll(signal, 3000, async () => {
    const { nodes, edges } = await api(["warren", "topology", vhost], { signal });
    graph = { nodes, edges: edges.map((edge) => ({ ...edge, from: nodes[edge.from], to: nodes[edge.to] })) };
    const weight = Map.groupBy(graph.edges, (edge) => edge.from);
    const exchanges = nodes.filter((node) => node.kind === "exchange" && node.type !== "missing");
    const names = [...new Set([...exchanges.map((node) => exchangeName(node.name)), "amq.default"])];
    if (drawn !== (drawn = JSON.stringify(names))) {
      const busiest = exchanges.toSorted((a, b) => (weight.get(b)?.length ?? 0) - (weight.get(a)?.length ?? 0))[0];
      const current = exchange.value || exchangeName(busiest?.name);
      replace(exchange, names.map((value) => h("option", { value, selected: value === current }, value)));
    }
    draw();
  });

  return [
    h("h1", {}, "Topology", h("a", { class: "button", href: url(["warren", "topology", vhost, "mermaid"]), download: "topology.mmd" }, "Export as Mermaid")),
    card("",
      h("div", { class: "toolbar" }, field("Exchange", exchange), field("Routing key", key), field("Headers, as JSON", headers), field("Show only", filter)),
      verdict, canvas,
      h("div", { class: "legend lines" }, ["binding", "alternate", "dead-letter"].map((kind) => h("span", { class: kind }, kind)))),
  ];
}
