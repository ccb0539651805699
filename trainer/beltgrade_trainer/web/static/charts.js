// Charts, as SVG. Lines stretch to fit their box while labels stay ordinary text, so one drawing
// suits every width.

import { h } from "./dom.js";
import { number, percent } from "./format.js";

/** A round number at or above `most`, whose half is round too. */
function roundUp(most) {
  if (!(most > 0)) return 1;
  const power = 10 ** Math.floor(Math.log10(most));
  return power * [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].find((step) => step * power >= most * 0.999);
}

/** Round ends for an axis that need not reach zero, with a round middle. */
function roundRange(values) {
  if (!values.length) return [0, 1];
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const power = 10 ** Math.floor(Math.log10(most - least || Math.abs(most) || 1)) / 2;
  const bottom = Math.floor(least / power) * power;
  return [bottom, bottom + roundUp(most - bottom || power)];
}

/** A path through `values`, broken where there are none. A value joined to nothing is a dot. */
function trace(values, top, joined = true, bottom = 0) {
  const x = (index) => ((100 * index) / Math.max(1, values.length - 1)).toFixed(2);
  const y = (value) => (100 - (100 * (value - bottom)) / (top - bottom)).toFixed(2);
  return values.map((value, index) => {
    if (value == null) return "";
    const point = `${x(index)} ${y(value)}`;
    return joined && values[index - 1] != null ? `L${point}` : `M${point}h0.01`;
  }).join("");
}

const canvas = (...shapes) =>
  h("svg.lines", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true }, shapes);

export function sparkline(values) {
  const top = Math.max(0.02, ...values) * 1.15;
  return h(".sparkline", canvas(h("path.grid", { d: "M0 100H100" }), h("path.line.info", { d: trace(values, top) })));
}

/**
 * `series` are { name, values, tone, style }, evenly spaced. `xLabel(index)` and `yLabel(value)`
 * give text, and `cursor` marks one index. Pointing at the chart shows the values there.
 */
export function lineChart({ label, series, xLabel, yLabel, cursor, least = 0, fromZero = true }) {
  const length = series[0].values.length;
  const all = series.flatMap((one) => one.values).filter((value) => value != null);
  const [bottom, top] = fromZero ? [0, roundUp(Math.max(least, ...all))] : roundRange(all);
  const present = series.filter((one) => one.values.some((value) => value != null));
  const reading = (index) =>
    [xLabel(index), ...present.filter((one) => one.values[index] != null && one.name)
      .map((one) => `${one.name}: ${yLabel(one.values[index], true)}`)].join("\n");
  const step = 100 / Math.max(1, length - 1);
  return h("figure.chart", { role: "img", "aria-label": label },
    h(".y-axis", [top, (top + bottom) / 2, bottom].map((value) => h("span", yLabel(value)))),
    h(".plot", canvas(
      h("path.grid", { d: "M0 0H100M0 50H100M0 100H100" }),
      cursor != null && h("path.cursor", { d: `M${cursor * step} 0V100` }),
      series.map((one) => h("path.line", {
        class: `${one.tone} ${one.style ?? ""}`,
        d: trace(one.values, top, one.style !== "dots", bottom),
      })),
      series[0].values.map((_, index) =>
        h("rect.probe", { x: (index - 0.5) * step, width: step, height: 100 }, h("title", reading(index)))))),
    h(".x-axis", [0, Math.floor((length - 1) / 2), length - 1].map((index) => h("span", xLabel(index)))),
    legend(present.filter((one) => one.name)));
}

/** Stacked bars of { name, values, tone }, between `edges` that rise by one factor. */
export function histogram({ label, edges, series, xLabel }) {
  const below = (layer, bar) => series.slice(0, layer).reduce((sum, one) => sum + one.values[bar], 0);
  const totals = edges.slice(1).map((_, bar) => below(series.length, bar));
  const all = totals.reduce((a, b) => a + b);
  const top = Math.min(1, roundUp(Math.max(...totals) / all));
  const [width, height] = [100 / totals.length, (count) => (100 * count) / all / top];
  const bars = (one, layer) => one.values.map((count, bar) =>
    (count ? `M${(bar + 0.06) * width} ${100 - height(below(layer, bar))}h${0.88 * width}v${-height(count)}h${-0.88 * width}Z` : "")).join("");
  const reading = (bar) => [`${xLabel(edges[bar])} to ${xLabel(edges[bar + 1])}`,
    ...series.filter((one) => one.values[bar]).map((one) => `${one.name}: ${number(one.values[bar])}`)].join("\n");
  const [first, last] = [edges[0], edges.at(-1)];
  return h("figure.chart", { role: "img", "aria-label": label },
    h(".y-axis", [top, top / 2, 0].map((share) => h("span", percent(share, top < 0.06 ? 1 : 0)))),
    h(".plot", canvas(
      h("path.grid", { d: "M0 0H100M0 50H100M0 100H100" }),
      series.map((one, layer) => h("path.bars", { class: one.tone, d: bars(one, layer) })),
      totals.map((_, bar) => h("rect.probe", { x: bar * width, width, height: 100 }, h("title", reading(bar)))))),
    h(".x-axis", [first, Math.sqrt(first * last), last].map((size) => h("span", xLabel(size)))),
    legend(series.map((one) => ({ ...one, style: "bars" }))));
}

export function legend(series) {
  return h("figcaption.legend", series.map((one) =>
    h("span", h("i", { class: `${one.tone} ${one.style ?? ""}` }), one.name)));
}

/** Closed curves of { values, tone, style } over `anglesDeg`, which go once round the circle. */
export function polarChart(label, anglesDeg, curves) {
  const top = roundUp(Math.max(...curves.flatMap((curve) => curve.values)));
  const at = (degrees, radius) => {
    const radians = (degrees * Math.PI) / 180;
    return [radius * Math.cos(radians), -radius * Math.sin(radians)].map((value) => value.toFixed(1));
  };
  const outline = (values) => `M${values.map((value, i) => at(anglesDeg[i], (100 * value) / top)).join("L")}Z`;
  return h("figure.polar",
    h("svg", { viewBox: "-132 -122 264 244", role: "img", "aria-label": label },
      [50, 100].map((r) => h("circle.grid", { r })),
      h("path.grid", { d: [0, 45, 90, 135].map((a) => `M${at(a, 100)}L${at(a + 180, 100)}`).join("") }),
      [0, 90, 180, 270].map((degrees) => {
        const [x, y] = at(degrees, degrees % 180 ? 112 : 117);
        return h("text", { x, y }, `${degrees}°`);
      }),
      curves.map((curve) => h("path.line", { class: `${curve.tone} ${curve.style ?? ""}`, d: outline(curve.values) }))),
    h("figcaption", label, h("span.muted", ` · rim ${number(top, top < 10 ? 1 : 0)}`)));
}

/** Rows of { name, value, interval, tone } on one scale, to show whether the intervals overlap. */
export function intervalChart(rows) {
  const top = Math.min(1, roundUp(Math.max(0.05, ...rows.map((row) => row.interval[1]))));
  const place = (share) => `${(100 * share) / top}%`;
  return h(".intervals", rows.map(({ name, value, interval: [low, high], tone }) => [
    h("span", name),
    h(".track", { class: tone },
      h("i.range", { style: `left: ${place(low)}; width: ${place(high - low)}` }),
      h("i.point", { style: `left: ${place(value)}` })),
    h("span", h("strong", percent(value)), h("span.muted", ` (${number(100 * low)}–${percent(high, 0)})`)),
  ]));
}

export function confusionMatrix(caption, classes, counts) {
  const cell = (count, row, column) => {
    const share = count / (counts[row].reduce((a, b) => a + b) || 1);
    const strength = count ? 10 + Math.round(30 * share) : 0;
    return h("td", { class: row === column ? "good" : "bad", style: `--strength: ${strength}%` }, number(count));
  };
  return h(".scroll", h("table.confusion",
    h("caption", caption),
    h("thead", h("tr", h("th.corner", "Labelled ↓  Graded →"), classes.map((name) => h("th", { scope: "col" }, name)))),
    h("tbody", classes.map((name, row) =>
      h("tr", h("th", { scope: "row" }, name), counts[row].map((count, column) => cell(count, row, column)))))));
}
