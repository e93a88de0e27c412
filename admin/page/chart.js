import { card, h, number, replace, svg } from "./dom.js";
import { poll } from "./poll.js";

const [width, height, left, top, bottom, seconds] = [560, 190, 46, 10, 22, 60];
const longestGap = 4000; // between samples that a line joins, and after which the last is not current
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

// ceiling is the least of 2, 4 and 10 times a power of ten that holds n.
function ceiling(n) {
  const power = 10 ** Math.floor(Math.log10(Math.max(n, 1)));
  return [2, 4, 10].find((step) => step * power >= n) * power;
}

// stretches splits samples where nothing is known.
function stretches(samples) {
  const all = [];
  samples.forEach((sample, i) => {
    if (i === 0 || sample.time - samples[i - 1].time > longestGap) all.push([]);
    all.at(-1).push(sample);
  });
  return all;
}

// chart draws the last minute of some series. Call add with one value for each.
function chart(title, names, signal) {
  let samples = [];
  const legend = h("div", { class: "legend" });
  const plot = svg("svg", { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title });
  const current = () => samples.length > 0 && Date.now() - samples.at(-1).time <= longestGap && samples.at(-1);

  function draw() {
    const [now, last] = [Date.now(), current()];
    samples = samples.filter((sample) => sample.time >= now - seconds * 1000);
    const most = ceiling(Math.max(0, ...samples.flatMap((sample) => sample.values)));
    const x = (time) => width - 4 - ((now - time) / (seconds * 1000)) * (width - 4 - left);
    const y = (value) => height - bottom - (value / most) * (height - top - bottom);
    const grid = [0, most / 2, most].map((value) => [
      svg("line", { x1: left, x2: width, y1: y(value), y2: y(value) }),
      svg("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, compact.format(value)),
    ]);
    const lines = names.map((_, i) => svg("g", { class: `series-${i}` },
      stretches(samples).map((stretch) => {
        const points = stretch.map((sample) => `${x(sample.time)},${y(sample.values[i])}`).join(" ");
        return [svg("polygon", { points: `${x(stretch[0].time)},${y(0)} ${points} ${x(stretch.at(-1).time)},${y(0)}` }), svg("polyline", { points })];
      }),
      last && svg("circle", { cx: x(last.time), cy: y(last.values[i]), r: 3 })));
    replace(plot, grid, lines,
      svg("text", { x: left, y: height - 4 }, "a minute ago"),
      svg("text", { x: width, y: height - 4, "text-anchor": "end" }, "now"));
    replace(legend, names.map((name, i) => h("span", { class: `series-${i}` }, name, h("b", {}, last ? number(last.values[i]) : "–"))));
  }

  poll(signal, 500, () => current() || draw()); // time goes on while no sample comes
  return {
    element: card(title, legend, plot),
    add(time, values) {
      samples.push({ time, values });
      draw();
    },
  };
}

// charts shows rates and depths. Call add with the API's counts and depths.
export function charts(signal) {
  const counters = ["publish", "deliver_get", "ack", "dead_lettered"];
  const rates = chart("Messages a second", ["Published", "Delivered", "Acked", "Dead-lettered"], signal);
  const depths = chart("Messages queued", ["Ready", "Unacked"], signal);
  let last;
  return {
    element: h("div", { class: "columns" }, rates.element, depths.element),
    add(counts, totals) {
      const time = Date.now();
      const changes = last && time - last.time <= longestGap && counters.map((name) => counts[name] - last.counts[name]);
      // Counts go down when the broker has started afresh.
      if (changes && changes.every((change) => change >= 0)) rates.add(time, changes.map((change) => (change * 1000) / (time - last.time)));
      depths.add(time, [totals.messages_ready, totals.messages_unacknowledged]);
      last = { time, counts };
    },
  };
}
