// layout puts a graph's nodes in columns, so that messages flow to the right,
// and returns a Map from each node to its { column, row }. An edge that closes a
// cycle is left to point back.
export function layout(nodes, edges) {
  const outgoing = Map.groupBy(edges, (edge) => edge.from);
  const targets = new Set(edges.filter((edge) => edge.kind !== "dead-letter").map((edge) => edge.to));
  const dead = new Set(edges.filter((edge) => edge.kind === "dead-letter").map((edge) => edge.to));
  const rank = (node) => (targets.has(node) ? 3 : dead.has(node) ? 2 : node.kind === "queue" ? 1 : 0);

  const [seen, finished] = [new Set(), []];
  function visit(node) {
    if (seen.has(node)) return;
    seen.add(node);
    for (const edge of outgoing.get(node) ?? []) visit(edge.to);
    finished.unshift(node);
  }
  nodes.toSorted((a, b) => rank(a) - rank(b)).forEach(visit);

  const order = new Map(finished.map((node, i) => [node, i]));
  const places = new Map([...seen].map((node) => [node, { column: node.kind === "queue" ? 1 : 0, sources: [] }]));
  for (const node of finished) {
    for (const { to } of outgoing.get(node) ?? []) {
      if (order.get(to) <= order.get(node)) continue;
      const [from, place] = [places.get(node), places.get(to)];
      place.column = Math.max(place.column, from.column + 1);
      place.sources.push(from);
    }
  }

  // Each node goes level with its first source, or as near below as there is room.
  const columns = Map.groupBy(places.values(), (place) => place.column);
  for (const [, column] of [...columns].sort(([a], [b]) => a - b)) {
    const wanted = (place) => Math.min(...place.sources.map((source) => source.row), 1e9);
    let row = 0;
    for (const place of column.sort((a, b) => wanted(a) - wanted(b))) {
      place.row = row = place.sources.length > 0 ? Math.max(row, wanted(place)) : row;
      row++;
    }
  }
  return places;
}

// reach returns the nodes that can be reached from some, along edges from one end to the other.
export function reach(start, edges, from = "from", to = "to") {
  const [found, next] = [new Set(start), Map.groupBy(edges, (edge) => edge[from])];
  for (const node of found) for (const edge of next.get(node) ?? []) found.add(edge[to]);
  return found;
}
