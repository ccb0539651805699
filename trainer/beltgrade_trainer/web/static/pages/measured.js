// What was measured of a product: its objects, and quantities such as percent broken.
// The belt's page and the reports show the same cards.

import { histogram, lineChart } from "../charts.js";
import { h } from "../dom.js";
import { NONE, moment, number, percent, sentence } from "../format.js";
import { badge, card, notice, stat, table } from "../ui.js";

const CLASS_TONES = ["info", "warn", "good"];
const UNFAMILIAR = "Unfamiliar";
const BAGS_ON_BELT_PAGE = 5;

/** To three digits or so, as `figure` in reports/wording.py does. */
function figure(value, name) {
  const size = Math.abs(value);
  const digits = size >= 100 ? 0 : size >= 10 ? 1 : 2;
  const text = size > 0 && size < 0.1 ? Number(value.toPrecision(3)) : number(value, digits);
  return `${text}${name.endsWith("_percent") ? "%" : ""}`;
}

const interval = ({ low, high }, name) => `${figure(low, name)} to ${figure(high, name)}`;

/** `chooser` picks the period, and `xLabel` names a step of it. */
export function beltMeasurements({ product, points, step_s }, chooser, xLabel) {
  if (!product) return null;
  return [
    product.quantities.map((quantity) => card(sentence(quantity.heading), chooser,
      quantitySummary(quantity, "Mean of this period", latest(quantity, points, xLabel)),
      quantityChart(quantity, points, step_s, xLabel),
      bagChecks(quantity.bags.slice(-BAGS_ON_BELT_PAGE), quantity.name))),
    product.objects && card("Objects", chooser, objectsBody(product.objects, h(".short", lineChart({
      label: "Objects a minute",
      least: 10,
      xLabel,
      yLabel: (rate) => number(rate),
      series: [{ name: "Objects a minute", tone: "info", values: points.map((point) => point.objects_per_min) }],
    })))),
  ];
}

export function reportMeasurements({ products, problem, lot }) {
  if (problem) return notice("warn", `Objects, sizes and estimates are missing. ${sentence(problem.message)}`);
  if (!products) return h("small.muted", "Adding up objects, sizes and estimates…");
  return products.map(({ recipe, quantities, objects }) => [
    quantities.map((quantity) => card(sentence(quantity.heading), `${recipe} · before ejection`,
      quantitySummary(quantity, lot == null ? "The shift's figure" : "The lot's figure"),
      bagChecks(quantity.bags, quantity.name, true))),
    objects && card("Objects", `${recipe} · before ejection`, objectsBody(objects)),
  ]);
}

function latest({ name }, points, xLabel) {
  const index = points.findLastIndex((point) => point.estimates[name]);
  return index >= 0 && stat("Latest", figure(points[index].estimates[name].estimate, name), `from ${xLabel(index)}`);
}

function quantitySummary(quantity, title, first) {
  const { name, estimate, low, high, limit, measured_share, partial, contradicted, findings } = quantity;
  const [side, tone] = low > limit ? ["Above", "bad"] : high <= limit ? ["Within", "good"] : ["Too close to call", "warn"];
  // Product that was not measured, or a wrong model, could put it on either side.
  const [verdict, verdictTone] = partial || contradicted ? ["Not known", "warn"] : [side, tone];
  return [
    h(".stats", first,
      stat(title, figure(estimate, name), ["90% interval", h("br"), interval(quantity, name)]),
      limit != null && stat(`Limit of ${figure(limit, name)}`, verdict, partial ? "not all was measured" : contradicted && "the lab disagrees", verdictTone),
      stat("Measured", partial && measured_share >= 0.99 ? "In part" : percent(Math.floor(1000 * measured_share + 1e-6) / 1000),
        "of the belt", partial ? "warn" : null)),
    h("p", { class: partial || contradicted ? "notice warn" : "muted" }, findings.join(" ")),
  ];
}

function quantityChart({ name, heading, limit, bags }, points, step_s, xLabel) {
  const values = (field) => points.map((point) => point.estimates[name]?.[field] ?? null);
  // A series has one value a step, so bags that share a step go into further series.
  const dots = (legend, tone, chosen) => {
    const byStep = points.map(({ start_s }) => chosen.filter((bag) => !bag.bound && bag.start_s >= start_s && bag.start_s < start_s + step_s));
    return Array.from({ length: Math.max(...byStep.map((own) => own.length)) }, (_, layer) =>
      ({ name: layer ? null : legend, tone, style: "dots", values: byStep.map((own) => own[layer]?.lab ?? null) }));
  };
  return lineChart({
    label: `${sentence(heading)}, as the belt estimates it and as the lab found it`,
    fromZero: false,
    xLabel,
    yLabel: (value) => figure(value, name),
    series: [
      { name: "Belt's estimate", tone: "info", values: values("estimate") },
      { name: "90% interval", tone: "info", style: "dashed", values: values("high") },
      { tone: "info", style: "dashed", values: values("low") },
      { name: "Limit", tone: "warn", style: "thin", values: points.map(() => limit) },
      ...dots("Lab", "good", bags.filter((bag) => bag.agrees !== false)),
      ...dots("Lab, outside the interval", "bad", bags.filter((bag) => bag.agrees === false)),
    ],
  });
}

function bagChecks(bags, name, withBelt) {
  const agreement = ({ agrees }) =>
    (agrees == null ? badge("quiet", "No estimate") : agrees ? badge("good", "Within") : badge("bad", "Outside"));
  return bags.length > 0 && table([
    ["Bag", (bag) => h("strong.mono", bag.id)],
    withBelt && ["Belt", (bag) => bag.board, "name"],
    ["Taken", (bag) => moment(bag.start_s), "when"],
    ["Lab", (bag) => bag.bound + figure(bag.lab, name), "number"],
    ["Estimate", ({ belt }) => (belt ? [figure(belt.estimate, name), h("span.muted", ` (${interval(belt, name)})`)] : NONE), "number"],
    ["Interval", agreement],
  ], bags);
}

function objectsBody({ objects, per_min, ejected, suppressed, lost, lost_share, classes, sizes }, trend) {
  const amount = (heading, field) => [heading, (row) => number(row[field]), "number"];
  return [
    h(".stats",
      stat("Counted", number(objects)),
      stat("A minute", number(per_min), "on one belt"),
      stat("Ejected", number(ejected), suppressed > 0 && h("span.warn", `${number(suppressed)} more were not`)),
      stat("Good, lost to air", number(lost), lost > 0 && `${percent(lost_share)} of the good`, lost ? "warn" : null)),
    trend,
    table([
      ["Class", (row) => row.label ?? h("span.muted", UNFAMILIAR), "name"],
      amount("Objects", "objects"),
      ["By count", (row) => percent(row.by_count), "number"],
      ["By area", (row) => percent(row.by_area), "number"],
      amount("Ejected", "ejected"), suppressed > 0 && amount("Not ejected", "suppressed"), amount("Lost", "lost"),
    ], classes),
    h(".columns.narrow", sizes.map((size) => sizeChart(size, classes, objects))),
  ];
}

function sizeChart({ name, objects, median, p5, p95, edges, counts }, classes, total) {
  const [what, unit] = name.split("_");
  const size = (value) => `${figure(value, name)} ${unit}`;
  const known = counts.filter((_, index) => classes[index].label != null);
  const names = classes.map((one) => one.label).filter((label) => label != null);
  const sum = (rows) => rows.length > 0 && rows.reduce((sums, own) => sums.map((count, bar) => count + own[bar]));
  const series = [
    ...CLASS_TONES.map((tone, index) => ({ name: names[index], tone, values: known[index] })),
    { name: "Other classes", tone: "quiet", values: sum(known.slice(CLASS_TONES.length)) },
    { name: UNFAMILIAR, tone: "bad", values: counts[classes.findIndex((one) => one.label == null)] },
  ].filter((one) => one.values);
  return h(".stack.tight",
    h("div", h("strong", sentence(what)), ` · median ${size(median)}`,
      h("p.muted", `90% from ${figure(p5, name)} to ${size(p95)}`, objects < total && `, of the ${number(objects)} measured in ${unit}`)),
    histogram({ label: `Objects by ${what}`, edges, series, xLabel: size }));
}
