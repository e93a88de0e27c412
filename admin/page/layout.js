// Sizes, in pixels. Between two columns an edge bends to its lane, runs along that
// under its label, and joins its target.
export const nodeHeight = 48;
const [margin, spacing, laneHeight, bend, join, letter] = [14, 20, 21, 56, 26, 6.4];

// layout puts a graph's nodes in columns, so that messages flow to the right. An
// edge passes between nodes, never under one, and each label has a lane to itself.
// A node gives its width, and an edge the room for its label, in letters.
// It returns the size, each node's { x, y } and each edge's { path, tip, label }.
export function layout(nodes, edges) {
  const places = intoColumns(nodes, edges);
  const slots = [...places.values()];
  const routes = edges.map((edge) => route(edge, places, slots));
  const columns = [...Map.groupBy(slots, (slot) => slot.column)].sort(([a], [b]) => a - b).map(([, column]) => column);
  for (const [place, arriving] of Map.groupBy(routes, (route) => route.to)) {
    place.arriving = arriving;
    place.lanes = arriving.some((route) => route.edge.room > 0) ? arriving.length : 1;
    place.height = Math.max(place.height, place.lanes * laneHeight + spacing / 2);
  }

  let right = margin;
  for (const column of columns) {
    const arriving = column.flatMap((slot) => slot.arriving ?? []);
    const start = right + (arriving.length > 0 || right > margin ? bend : 0);
    const x = start + Math.max(0, ...arriving.map((route) => route.edge.room * letter + join + 6));
    right = x + Math.max(...column.map((slot) => slot.width));
    for (const slot of column) Object.assign(slot, { start, x, right });
    stack(column, "sources");
  }
  if (columns.length > 0) stack(columns[0], "targets");

  const top = Math.min(...slots.map((slot) => slot.y - slot.height / 2));
  for (const slot of slots) slot.y -= top;
  let floor = Math.max(...slots.map((slot) => slot.y + slot.height / 2));
  const lines = new Map();
  for (const { arriving = [], lanes } of places.values()) {
    const level = (route) => (route.back ? 1e9 : route.stops.at(-1).y);
    arriving.sort((a, b) => level(a) - level(b)).forEach((route, i) => {
      const lane = route.to.y + (lanes > 1 ? (i - (lanes - 1) / 2) * laneHeight : 0);
      lines.set(route.edge, trace(route, lane, route.back && (floor += 10)));
    });
  }
  return { places, lines, width: right + 2 * margin, height: floor + margin };
}

// intoColumns leaves an edge that closes a cycle to point back.
function intoColumns(nodes, edges) {
  const outgoing = Map.groupBy(edges, (edge) => edge.from);
  const targets = new Set(edges.filter((edge) => edge.kind !== "dead-letter").map((edge) => edge.to));
  const dead = new Set(edges.filter((edge) => edge.kind === "dead-letter").map((edge) => edge.to));
  const rank = (node) => (targets.has(node) ? 3 : dead.has(node) ? 2 : node.kind === "queue" ? 1 : 0);

  const [places, finished] = [new Map(), []];
  function visit(node) {
    if (places.has(node)) return;
    places.set(node, newSlot(node.kind === "queue" ? 1 : 0, nodeHeight + spacing, node.width));
    for (const edge of outgoing.get(node) ?? []) visit(edge.to);
    finished.unshift(node);
  }
  nodes.toSorted((a, b) => rank(a) - rank(b)).forEach(visit);

  const order = new Map(finished.map((node, i) => [node, i]));
  for (const node of finished) {
    for (const { to } of outgoing.get(node) ?? []) {
      if (order.get(to) > order.get(node)) places.get(to).column = Math.max(places.get(to).column, places.get(node).column + 1);
    }
  }
  return places;
}

const newSlot = (column, height, width = 0) => ({ column, height, width, sources: [], targets: [] });

// route keeps a slot free for an edge in each column that it crosses.
function route(edge, places, slots) {
  const [stops, to] = [[places.get(edge.from)], places.get(edge.to)];
  const back = to.column <= stops[0].column;
  for (let column = stops[0].column + 1; column <= to.column; column++) {
    const next = column === to.column ? to : newSlot(column, spacing);
    next.sources.push(stops.at(-1));
    stops.at(-1).targets.push(next);
    if (next === to) break;
    stops.push(next);
    slots.push(next);
  }
  return { edge, stops, to, back };
}

// stack puts each slot of a column as near the middle of its neighbours as there
// is room: slots that would overlap move as one block. Those with none go last,
// the ones that lead somewhere first, so that no empty stretch parts what they lead to.
function stack(column, side) {
  const mean = (numbers) => numbers.reduce((sum, n) => sum + n, 0) / numbers.length;
  const wanted = (slot) => mean(slot[side].map((other) => other.y));
  const onward = column.map((slot) => slot.targets[0]); // those that lead to one place go together
  const tied = column.filter((slot) => slot[side].length > 0)
    .sort((a, b) => wanted(a) - wanted(b) || onward.indexOf(a.targets[0]) - onward.indexOf(b.targets[0]));
  const blocks = [];
  let used = 0;
  for (const slot of tied) {
    let shifts = [wanted(slot) - used - slot.height / 2];
    while (blocks.length > 0 && mean(blocks.at(-1)) > mean(shifts)) shifts = [...blocks.pop(), ...shifts];
    blocks.push(shifts);
    used += slot.height;
  }
  const shifts = blocks.flatMap((block) => Array(block.length).fill(mean(block)));
  used = 0;
  const loose = column.filter((slot) => slot[side].length === 0).sort((a, b) => Math.sign(b.targets.length) - Math.sign(a.targets.length));
  [...tied, ...loose].forEach((slot, i) => {
    slot.y = (shifts[i] ?? shifts.at(-1) ?? 0) + used + slot.height / 2;
    used += slot.height;
  });
}

function trace({ stops, to, back }, lane, floor) {
  let [x, y] = [stops[0].right, stops[0].y];
  let path = `M${stops[0].x + stops[0].width} ${y}H${x}`;
  const curve = (toX, toY) => {
    path += `C${(x + toX) / 2} ${y} ${(x + toX) / 2} ${toY} ${toX} ${toY}`;
    [x, y] = [toX, toY];
  };
  const run = (toX) => (path += `H${(x = toX)}`);
  for (const stop of stops.slice(1)) {
    curve(stop.start, stop.y);
    run(stop.right);
  }
  if (back) path += `q10 0 10 10V${floor - 10}q0 10-10 10H${to.start}q-10 0-10-10V${(y = lane) + 10}q0-10 10-10`;
  else curve(to.start, lane);
  run(to.x - join);
  curve(to.x - 7, to.y);
  return { path, tip: to, label: { x: to.x - join - 2, y: lane - 6 } };
}
