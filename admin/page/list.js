import { api } from "./api.js";
import { attempt, button, input, keep, select } from "./controls.js";
import { counted, field, h, number, table, toolbar, update } from "./dom.js";
import { exactly } from "./json.js";
import { latest, poll } from "./poll.js";

// pager is the buttons to go through so many pages, which count from 1.
export const pager = (words, page, pages, go) => [
  h("span", {}, words),
  pages > 2 && button("First", () => go(1), { disabled: page <= 1 }),
  button("Previous", () => go(page - 1), { disabled: page <= 1 }),
  button("Next", () => go(page + 1), { disabled: page >= pages }),
  pages > 2 && button("Last", () => go(pages), { disabled: page >= pages }),
];

// list is a table of one of the API's lists, which the server filters, sorts and pages.
// A minor one has a toolbar only when it is long.
export function list(place, { path, noun, columns, whenEmpty, orders, minor }) {
  const [kept, next, size] = [(place.kept[noun] ??= { page: 1 }), latest(place.signal), minor ? 10 : 50];
  const restart = attempt(() => go(1));
  const filter = keep(kept, input("filter", { type: "search", placeholder: "Part of a name", oninput: restart }));
  const order = orders && keep(kept, select("order", orders, { onchange: restart }));
  const [rows, pages] = [h("div"), h("div", { class: "pager" })];
  const tools = toolbar(field("Filter", filter), order && field("Order", order), pages);
  tools.hidden = minor;

  async function go(page) {
    kept.page = page;
    const query = { page, page_size: size, name: filter.value, ...(order && { sort: order.value, sort_reverse: order.value !== "name" }) };
    const found = await api(path, { query, signal: next(), reviver: exactly }).catch((error) => {
      if (error.kind !== "page_out_of_range") throw error;
    });
    if (!found) return go(1);
    tools.hidden = minor && found.total_count <= size && !filter.value;
    update(rows, table(columns, found.items, found.total_count > 0 ? `No ${noun} matches the filter.` : whenEmpty));
    update(pages, pager(`${counted(found.filtered_count, noun)} · page ${page} of ${number(Math.max(found.page_count, 1))}`, page, found.page_count, go));
  }

  const refresh = () => go(kept.page);
  poll(place.signal, 2000, refresh);
  return { element: h("div", { class: `list ${noun}s` }, tools, rows), refresh: attempt(refresh) };
}
