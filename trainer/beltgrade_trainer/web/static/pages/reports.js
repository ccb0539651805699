import { get, query, url } from "../api.js";
import { h, hooks } from "../dom.js";
import { NONE, ZONE, count, duration, metres, moment, number, percent, withOffset, words } from "../format.js";
import { badge, button, card, empty, field, form, heading, linkButton, notice, select, stat, table, tabs } from "../ui.js";
import { modelName } from "./belts.js";
import { bagTable } from "./lab.js";
import { reportMeasurements } from "./measured.js";

const ROWS_AT_FIRST = 200;
const LONG_REPORT_MS = 120000;
const FEW_ROWS = 8; // more than these get a summary above them
const SHIFT_STARTS_H = [6, 14, 22];

function rejectRate({ passed, stray_air, ejected, suppressed }) {
  const graded = passed + stray_air + ejected + suppressed;
  return graded ? (ejected + suppressed) / graded : null;
}
const length = (mm) => (mm < 1000 ? `${number(Math.max(mm, 1))} mm` : metres(mm));
const lotLink = (lot) => (lot ? h("a", { href: `#/reports/lot${query({ lot })}` }, lot) : NONE);

export function reportsHeading(current) {
  const sections = [["Lots", ""], ["Shifts", "/shift"], ["Alarms", "/alarms"], ["Audit log", "/audit"]];
  return [
    h(".on-screen", heading("Reports")),
    tabs(sections.map(([text, page]) => [text, `#/reports${page}`]), current),
  ];
}

export const searchBox = (label, search) =>
  h("input.search", { type: "search", placeholder: label, "aria-label": label, oninput: (event) => search(event.target.value.trim()) });

function gotThrough({ uninspected_passed_mm, no_verdicts_s, suppressed, suppressed_mm, unfamiliar_passed }) {
  const problems = [
    uninspected_passed_mm > 0 && `${length(uninspected_passed_mm)} uninspected`,
    no_verdicts_s > 0 && `${duration(no_verdicts_s)} without verdicts`,
    suppressed > 0 ? count(suppressed, "reject") : suppressed_mm > 0 && "part of a reject",
    unfamiliar_passed > 0 && `${number(unfamiliar_passed)} unfamiliar`,
  ].filter(Boolean);
  return problems.length ? h("span.warn", problems.join(" · ")) : h("span.muted", "Nothing");
}

export function lotsPage() {
  let search = "";
  const find = (text) => {
    search = text;
    return hooks.reload();
  };
  const view = ({ lots, searched }) => [
    reportsHeading("Lots"),
    !lots.length && !searched
      ? empty("reports", "No lots yet", "Start a lot on a belt's page. Everything that the belt sorts from then on is reported under its name.",
        linkButton("Go to the fleet", "#/fleet"))
      : card(searched ? "Lots that match" : "Latest lots", searchBox("Search lots", find), table([
        ["Lot", (row) => h("strong", lotLink(row.lot)), "name"],
        ["Got through", gotThrough],
        ["From", (row) => moment(row.start_s), "when"],
        ["For", (row) => duration(row.end_s - row.start_s), "number"],
        ["Belts", (row) => row.belts, "number"],
        ["Passed", (row) => number(row.passed), "number"],
        ["Reject rate", (row) => percent(rejectRate(row)), "number"],
      ], lots, "No lot has that in its name.")),
  ];
  return { title: "Lots", everyMs: 5000, load: async () => ({ searched: search, lots: await get("lots", { search }) }), view };
}

/** What the two kinds of report share. `top` is whatever chooses the report. */
function reportPage(kind, title, scope, top) {
  let limit = ROWS_AT_FIRST;
  const showAll = () => {
    limit = null;
    return hooks.reload();
  };
  const load = async () => {
    // Adding up what many belts have measured can take seconds, for which the rest does not wait.
    const later = kind === "shift" && limit && !scope.board;
    const [report, belts] = await Promise.all([get(`reports/${kind}`, { ...scope, limit, products: later ? false : null }, LONG_REPORT_MS), get("belts")]);
    if (later) {
      get("reports/shift/products", scope, LONG_REPORT_MS)
        .then((products) => (report.products = products), (problem) => (report.problem = problem)).then(hooks.redraw);
    }
    return { report, belts };
  };
  const view = ({ report, belts }) => [
    reportsHeading(kind === "lot" ? "Lots" : "Shifts"),
    top?.(belts),
    heading(title, `${moment(report.start_s)} to ${moment(report.end_s)} · ${report.board ?? count(report.belts.length, "belt")}`,
      button("Print", () => showAll().then(() => print()), { icon: "print" }),
      linkButton("CSV", url(`reports/${kind}.csv`, { ...scope, zone: ZONE }), { icon: "download", download: true })),
    !report.complete && notice("warn", `Long lists are cut to ${ROWS_AT_FIRST} rows here. Totals, Print and CSV have everything. `,
      button("Show all", showAll, { kind: "small" })),
    report.belts.length
      ? reportBody(report)
      : empty("reports", "No belt has run", kind === "lot" ? "Verdicts appear here once the lot's belt moves." : "Choose another time, or another belt."),
    h("small.muted", `Made ${moment(report.made_s)}. Times are in ${ZONE}, by the trainer's clock.`),
  ];
  return { title, load, view };
}

export const lotPage = ({ lot, board }) => reportPage("lot", `Lot ${lot}`, { lot, board });

/** The shift under way, or one `back` shifts before it, by the local clock. */
function shift(back) {
  const now = new Date();
  const starts = [-2, -1, 0, 1].flatMap((days) =>
    SHIFT_STARTS_H.map((hour) => new Date(now.getFullYear(), now.getMonth(), now.getDate() + days, hour)));
  const index = starts.findLastIndex((start) => start <= now) - back;
  return { start: starts[index], end: starts[index + 1] };
}

export function shiftPage(parameters) {
  const { board, ...edges } = { ...shift(0), ...parameters };
  // A link gives its times' offset, so that it opens the same shift in any time zone.
  const times = (values) => Object.fromEntries(["start", "end"].map((edge) => {
    const date = new Date(values[edge]);
    return [edge, Number.isNaN(date.getTime()) ? values[edge] : withOffset(date)];
  }));
  const { start, end } = times(edges);
  const address = (values) => `#/reports/shift${query({ board, ...values, ...times(values) })}`;
  const show = (values) => {
    const days = (new Date(values.end) - new Date(values.start)) / 86400000;
    if (!(days > 0 && days <= 31)) throw new Error("The end must come after the start, and within 31 days of it.");
    if (location.hash === address(values)) return hooks.reload();
    location.hash = address(values);
  };
  const chooser = (belts) => form("inline", show,
    field("From", "start", { type: "datetime-local", value: start.slice(0, 16), required: true }),
    field("To", "end", { type: "datetime-local", value: end.slice(0, 16), required: true }),
    select("Belt", "board", [["", "All belts"], ...belts.map((belt) => belt.name)], { value: board ?? "" }),
    h(".actions", h("button.button.primary", "Show"),
      linkButton("This shift", address(shift(0))), linkButton("Last shift", address(shift(1)))));
  return reportPage("shift", "Shift report", { start, end, board, zone: ZONE }, chooser);
}

function fate({ length_mm, passed_mm }) {
  if (passed_mm === 0) return "Ejected";
  if (passed_mm == null) return h("span.warn", "May have passed");
  return h("span.bad", passed_mm < length_mm - 1 ? `${length(passed_mm)} passed` : "Passed");
}

function reportBody(report) {
  const { lot, all_clear, findings, unsorted, totals, belts, reasons, reject_reasons, foreign_bodies, gallery } = report;
  const { runs, stretches, suppressions, changes, bags } = report;
  const total = (label, name, tone) => stat(label, number(totals[name]), metres(totals[`${name}_mm`]), totals[name] ? tone : null);
  const counts = [
    ["Passed", "passed"], ["Ejected", "ejected"], ["Not ejected", "suppressed"], ["Empty", "empty"], ["Uninspected", "uninspected"],
    ["Unfamiliar", "unfamiliar"],
  ].map(([label, name]) => [label, (row) => number(row[name]), "number"]);
  const belt = ["Belt", (row) => row.board, "name"];
  const from = ["From", (row) => [moment(row.start_s), row.time_estimated && " *"], "when"];
  const lasted = ["For", (row) => duration(row.end_s - row.start_s), "number"];
  const reason = ["Reason", (row) => [row.description, row.pieces > 1 && h("span.muted", ` · ${number(row.pieces)} times`)]];
  const pictures = (text, why) => h("a", { href: `${gallery.slice(1)}&${new URLSearchParams({ reason: why })}` }, text);
  const itsLot = !lot && ["Lot", (row) => lotLink(row.lot), "name"];
  return [
    card("What passed uninspected", badge(all_clear ? "good" : "bad", all_clear ? "All clear" : "Check this product"),
      h("ul.findings", [...findings, ...unsorted].map((finding) => h("li", finding)))),
    reportMeasurements(report),
    stretches.length > 0 && card("Uninspected stretches", null,
      stretches.length > FEW_ROWS && h(".stats", reasons.map(({ description, stretches: times, duration_s }) =>
        stat(description, duration(duration_s), count(times, "stretch", "stretches")))),
      table([
        belt, from, lasted,
        ["Length", (row) => (row.length_mm == null ? "Unknown" : length(row.length_mm)), "number"],
        reason, ["Product", fate], itsLot,
      ], stretches)),
    suppressions.length > 0 && card("Rejects not ejected", null, table([
      belt, from, lasted, ["Rejects", (row) => number(row.rejects), "number"], reason, itsLot,
    ], suppressions)),
    card("Totals", "Verdicts, and the length of lane that they cover",
      h(".stats", total("Passed", "passed"), total("Ejected", "ejected"), total("Rejects not ejected", "suppressed", "warn"),
        total("Empty", "empty"), total("Uninspected", "uninspected", "warn"),
        total("Good, hit by stray air", "stray_air", "warn"), total("Unfamiliar", "unfamiliar", "warn"),
        foreign_bodies > 0 && stat("Foreign bodies", number(foreign_bodies), pictures("See the pictures", "anomaly"), "warn"),
        stat("Reject rate", percent(rejectRate(totals)), "of what was graded")),
      belts.length > 1 && table([belt, ["Got through", gotThrough], ...counts, ["Reject rate", (row) => percent(rejectRate(row)), "number"]], belts)),
    reject_reasons.length > 0 && card("Why product was rejected", null, table([
      reason, ["Rejects", (row) => number(row.rejects), "number"], ["Length", (row) => length(row.length_mm), "number"],
      ["Pictures", (row) => (row.pictures ? pictures(count(row.pictures, "picture"), row.reason) : NONE), "number"],
    ], reject_reasons)),
    card("Model and settings in force", null,
      table([
        belt, from, lasted, itsLot,
        ["Recipe", (run) => run.recipe ?? NONE],
        ["Model", (run) => [modelName(run), run.model_id && h("span.mono.muted", ` ${run.model.slice(0, 7)}`)], "when"],
        ["Reject classes", (run) => run.reject_classes.join(", ") || NONE],
        ["Sensitivity", (run) => number(run.sensitivity, 2), "number"],
        ["Nozzles", (run) => (run.armed && !run.dry_run ? "Armed" : h("span.warn", run.dry_run ? "Dry run" : "Disarmed"))],
        ...counts.slice(0, 2),
      ], runs, "No belt ran."),
      runs.some((run) => run.time_estimated) && h("small.muted",
        "* The board was cut off from when it started until it restarted, so this time is an estimate.")),
    card("Who changed what", null, changeTable(changes, "Nothing was changed from the dashboard or the command line.")),
    bags.length > 0 && card("Lab samples", null, bagTable(bags)),
  ];
}

export function changeTable(changes, whenEmpty) {
  return table([
    ["When", (row) => moment(row.at_s), "when"],
    ["Who", (row) => row.actor],
    ["What", (row) => words(row.action)],
    ["Where", (row) => row.board ?? row.recipe, "name"],
    ["Detail", (row) => row.detail],
  ], changes, whenEmpty);
}
