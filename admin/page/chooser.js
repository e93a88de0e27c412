import { attempt, button, checkbox } from "./controls.js";
import { clock, counted, empty, h, notify, number, replace, toolbar, update } from "./dom.js";
import { pager } from "./list.js";
import { latest, once } from "./poll.js";

const size = 20;

// chooser pages through messages or events, of which the operator can choose some to act
// on. It holds still while it is read, so it says when it was loaded.
//
// load(skip, count, signal) returns { items, total }, and each item has an id. summary and
// details draw an item. buttons(chosen, items, total), if it is given, returns the actions.
export function chooser(place, { noun, whenEmpty, load, summary, details, buttons }) {
  const kept = (place.kept[noun] ??= { page: 1 });
  const [chosen, next] = [new Map(), latest(place.signal)];
  const [pages, actions, rows] = [h("div", { class: "pager" }), toolbar(), h("div")];
  let [items, total] = [[], 0];

  function choose(some, wanted) {
    for (const item of some) {
      if (wanted) chosen.set(item.id, item);
      else chosen.delete(item.id);
    }
    rows.querySelectorAll(".message > input").forEach((box, i) => (box.checked = chosen.has(items[i].id)));
    const all = h("input", {
      type: "checkbox", name: "page", "data-key": "page", checked: items.every((item) => chosen.has(item.id)), onchange: () => choose(items, all.checked),
    });
    replace(actions, buttons && items.length > 0 &&
      [checkbox("All on this page", all), h("span", { class: "hint" }, `${number(chosen.size)} chosen`), buttons([...chosen.values()], items, total)]);
  }

  function row(item, index) {
    const fill = () => more.open && more.children.length === 1 && more.append(h("div", {}, details(item)));
    const more = h("details", { open: index === 0, ontoggle: fill }, h("summary", {}, summary(item)));
    const box = buttons && h("input", { type: "checkbox", "aria-label": `Choose ${noun} ${index + 1}`, onchange: () => choose([item], box.checked) });
    fill();
    return h("div", { class: "message" }, box, more);
  }

  async function go(page) {
    const skip = (page - 1) * size;
    const loaded = await load(skip, size, next());
    if (loaded.items.length === 0 && page > 1) return go(1);
    ({ items, total } = loaded);
    kept.page = page;
    const range = total > 0 ? `${number(skip + 1)} to ${number(skip + items.length)} of ${counted(total, noun)}, at` : "At";
    update(pages, pager(`${range} ${clock(Date.now())}`, page, Math.ceil(total / size), go));
    replace(rows, items.length > 0 ? items.map(row) : empty(whenEmpty));
    choose([], false);
  }

  const refresh = () => go(kept.page);
  once(place.signal, refresh);
  const reload = attempt(() => {
    chosen.clear();
    return refresh();
  });

  // change runs an action that may be cancelled, or fail, when it is partly done.
  async function change(cancelled, run) {
    try {
      await run();
    } catch (error) {
      if (cancelled.aborted) notify("Stopped. What was done until then stays done.");
      reload();
      throw error;
    }
    await reload();
  }

  return {
    element: h("div", { class: "chooser" }, toolbar(button("Refresh", refresh), h("span", { class: "hint" }, "Looking disturbs nothing."), pages), actions, rows),
    reload,
    change,
  };
}
