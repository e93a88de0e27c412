import { link } from "./api.js";
import { counted, exchangeName, h, number, svg } from "./dom.js";
import { layout, nodeHeight } from "./layout.js";

const most = 150; // nodes in one drawing

export const clip = (text, length) => (text.length > length ? text.slice(0, length - 1) + "…" : text);

const nameOf = (node) => (node.kind === "queue" ? node.name : exchangeName(node.name));

export const idOf = (node) => `${node.kind} ${nameOf(node)}`;

const insetOf = (node) => (node.kind === "queue" ? 12 : 20);

const noteOf = (node) => (node.kind === "queue" ? `${number(node.ready ?? 0)} ready` : `${node.type.replace(/^x-/, "")} exchange`);

const ruler = h("canvas").getContext("2d");
function measure(words, font) {
  ruler.font = `${font} ${getComputedStyle(document.body).fontFamily}`;
  return Math.ceil(ruler.measureText(words).width);
}

// A node is as wide as its words, by how the page's font draws them.
const widthOf = (node) => Math.max(168, Math.max(measure(nameOf(node), "600 13px"), measure(noteOf(node), "11px")) + 2 * insetOf(node));

// merge joins the API's graph with that of a route, whose nodes and edges are lit. A lit
// edge is labelled with only the keys that match.
export function merge(graph, route) {
  const [nodes, edges] = [new Map(), new Map()];
  for (const part of [graph, route].filter(Boolean)) {
    const lit = part === route;
    const own = part.nodes.map((node) => {
      if (!nodes.has(idOf(node))) nodes.set(idOf(node), { ...node });
      return Object.assign(nodes.get(idOf(node)), { lit });
    });
    for (const { kind, from, to, keys = [] } of part.edges) {
      const [id, label] = [JSON.stringify([kind, idOf(own[from]), idOf(own[to])]), clip(keys.join(", "), 26)];
      edges.set(id, { kind, from: own[from], to: own[to], keys, label, lit, room: Math.max(label.length, edges.get(id)?.room ?? 0) });
    }
  }
  return { nodes: [...nodes.values()], edges: [...edges.values()] };
}

// choose keeps a drawing small: what is lit or wanted, with its neighbours, and then the rest.
export function choose({ nodes, edges }, wanted) {
  const chosen = new Set(nodes.filter((node) => node.lit).slice(0, most));
  for (const node of nodes.filter(wanted)) if (chosen.size < most * 0.8) chosen.add(node);
  const neighbours = edges.filter((edge) => chosen.has(edge.from) || chosen.has(edge.to)).flatMap((edge) => [edge.from, edge.to]);
  for (const node of [...neighbours, ...nodes]) if (chosen.size < most) chosen.add(node);
  return { nodes: nodes.filter((node) => chosen.has(node)), edges: edges.filter((edge) => chosen.has(edge.from) && chosen.has(edge.to)) };
}

function drawNode(node, place, vhost, pick) {
  const [x, y, name, isQueue] = [place.x, place.y - nodeHeight / 2, nameOf(node), node.kind === "queue"];
  const note = noteOf(node);
  const attributes = isQueue ? { href: link("queues", vhost, name) } : { href: link("topology", vhost), onclick: (event) => pick(event, name) };
  return svg("a", { ...attributes, class: `node ${node.kind} ${node.lit ? "lit" : ""}`, "data-key": idOf(node), "aria-label": `${name}, ${note}` },
    svg("title", {}, name + (isQueue ? `: ${counted(node.consumers ?? 0, "consumer")}` : "")),
    svg("rect", { x, y, width: node.width, height: nodeHeight, rx: isQueue ? 7 : nodeHeight / 2 }),
    svg("text", { x: x + insetOf(node), y: y + 21 }, name),
    svg("text", { x: x + insetOf(node), y: y + 37, class: "note" }, note),
    node.consumers > 0 && svg("g", { class: "consumers", transform: `translate(${x + node.width - 24} ${y + 32})` },
      svg("circle", { cx: 8, cy: -3, r: 2.6 }), svg("path", { d: "M3 6a5 5 0 0 1 10 0z" }),
      svg("text", { x: -1, y: 5, "text-anchor": "end" }, number(node.consumers))));
}

const drawEdge = (edge, { path, tip, label }) =>
  svg("g", { class: `edge ${edge.kind} ${edge.lit ? "lit" : ""}` },
    svg("title", {}, `${edge.kind} from ${nameOf(edge.from)} to ${nameOf(edge.to)} ${edge.keys.join(", ")}`.trim()),
    svg("path", { d: path }), svg("path", { class: "head", d: `M${tip.x - 8} ${tip.y - 4}l8 4l-8 4z` }),
    edge.label && svg("text", { ...label, "text-anchor": "end" }, edge.label));

// drawing calls pick with the event and the name when an exchange is clicked.
export function drawing({ nodes, edges }, vhost, pick) {
  for (const node of nodes) node.width = widthOf(node);
  const { places, lines, width, height } = layout(nodes, edges);
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, width, height, class: nodes.some((node) => node.lit) && "routing" },
    edges.toSorted((a, b) => a.lit - b.lit).map((edge) => drawEdge(edge, lines.get(edge))),
    nodes.map((node) => drawNode(node, places.get(node), vhost, pick)));
}
