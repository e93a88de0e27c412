import { card, h, number, replace, svg } from "./dom.js";

const [width, height, left, top, bottom, seconds] = [560, 190, 46, 10, 22, 60];
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

// ceiling is the least of 2, 4 and 10 times a power of ten that holds n.
function ceiling(n) {
  const power = 10 ** Math.floor(Math.log10(Math.max(n, 1)));
  return [2, 4, 10].find((step) => step * power >= n) * power;
}

// chart draws the last minute of some series. Call add with one value for each.
function chart(title, names) {
  const samples = [];
  const legend = h("div", { class: "legend" });
  const plot = svg("svg", { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title });

  function draw(now) {
    const most = ceiling(Math.max(0, ...samples.flatMap((sample) => sample.values)));
    const x = (time) => width - 4 - ((now - time) / 1000 / seconds) * (width - 4 - left);
    const y = (value) => height - bottom - (value / most) * (height - bottom - top);
    const grid = [0, most / 2, most].map((value) => [
      svg("line", { x1: left, x2: width, y1: y(value), y2: y(value) }),
      svg("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, compact.format(value)),
    ]);
    const lines = names.map((_, i) => {
      const points = samples.map((sample) => `${x(sample.time)},${y(sample.values[i])}`).join(" ");
      return samples.length > 0 && svg("g", { class: `series-${i}` },
        svg("polygon", { points: `${x(samples[0].time)},${y(0)} ${points} ${x(now)},${y(0)}` }),
        svg("polyline", { points }),
        svg("circle", { cx: x(now), cy: y(samples.at(-1).values[i]), r: 3 }));
    });
    replace(plot, grid, lines,
      svg("text", { x: left, y: height - 4 }, "a minute ago"),
      svg("text", { x: width, y: height - 4, "text-anchor": "end" }, "now"));
    replace(legend, names.map((name, i) =>
      h("span", { class: `series-${i}` }, name, h("b", {}, samples.length > 0 ? number(samples.at(-1).values[i]) : "–"))));
  }

  draw(0);
  return {
    element: card(title, legend, plot),
    add(time, values) {
      samples.push({ time, values });
      while (samples[0].time < time - seconds * 1000) samples.shift();
      draw(time);
    },
  };
}

// charts shows rates and depths. Call add with the API's message_stats and depths.
export function charts() {
  const counters = ["publish", "deliver_get", "ack", "dead_lettered"];
  const rates = chart("Messages a second", ["Published", "Delivered", "Acked", "Dead-lettered"]);
  const depths = chart("Messages queued", ["Ready", "Unacked"]);
  let last;
  return {
    element: h("div", { class: "columns" }, rates.element, depths.element),
    add(stats, totals) {
      const time = performance.now();
      if (last) rates.add(time, counters.map((name) => Math.max(0, ((stats[name] - last.stats[name]) * 1000) / (time - last.time))));
      depths.add(time, [totals.messages_ready, totals.messages_unacknowledged]);
      last = { time, stats };
    },
  };
}
