import { get, query, url } from "../api.js";
import { h, hooks } from "../dom.js";
import { NONE, ZONE, count, duration, localInput, metres, moment, number, percent, words } from "../format.js";
import { button, card, empty, field, form, heading, linkButton, notice, select, stat, table, tabs } from "../ui.js";
import { modelName } from "./belts.js";
import { bagTable } from "./lab.js";

const ROWS_AT_FIRST = 200;
const SHIFT_STARTS_H = [6, 14, 22];
const GAPS = {
  not_running: "Board not running",
  unclean_stop: "Board crashed or lost power",
  records_lost: "Records lost",
  records_missing: "Records missing",
  no_records_yet: "Board offline, no records yet",
};
const REASONS = {
  ...GAPS,
  late: "Graded too late",
  no_frame: "No frame from the camera",
  gap: "Gap between frames",
  frozen: "Camera frozen",
  lighting: "Too dark or too bright",
  cut_off: "Part cut off by the frame",
  no_model: "No model",
  stopped: "Board stopping",
};

const reasonText = (reason) => (Object.hasOwn(REASONS, reason) ? REASONS[reason] : words(reason));
const rejectRate = ({ passed, ejected, suppressed }) =>
  (passed + ejected + suppressed ? (ejected + suppressed) / (passed + ejected + suppressed) : null);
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
        ["Lot", (row) => h("strong", lotLink(row.lot))],
        ["From", (row) => moment(row.start_s), "when"],
        ["To", (row) => moment(row.end_s), "when"],
        ["Belts", (row) => row.belts, "number"],
        ["Passed", (row) => number(row.passed), "number"],
        ["Ejected", (row) => number(row.ejected), "number"],
        ["Uninspected stretches", (row) => number(row.stretches), "number"],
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
    const [report, belts] = await Promise.all([get(`reports/${kind}`, { ...scope, limit }), get("belts")]);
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
    report.belts.length || report.stretches.length
      ? reportBody(report)
      : empty("reports", "No belt ran in this time", "Choose another time, or another belt."),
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
  return { start: localInput(starts[index]), end: localInput(starts[index + 1]) };
}

export function shiftPage(parameters) {
  const { start, end, board } = { ...shift(0), ...parameters };
  const address = (values) => `#/reports/shift${query({ board, ...values })}`;
  const show = (values) => {
    const days = (new Date(values.end) - new Date(values.start)) / 86400000;
    if (!(days > 0 && days <= 31)) throw new Error("The end must come after the start, and within 31 days of it.");
    if (location.hash === address(values)) return hooks.reload();
    location.hash = address(values);
  };
  const chooser = (belts) => form("inline", show,
    field("From", "start", { type: "datetime-local", value: start, required: true }),
    field("To", "end", { type: "datetime-local", value: end, required: true }),
    select("Belt", "board", [["", "All belts"], ...belts.map((belt) => belt.name)], { value: board ?? "" }),
    h(".actions", h("button.button.primary", "Show"),
      linkButton("This shift", address(shift(0))), linkButton("Last shift", address(shift(1)))));
  return reportPage("shift", "Shift report", { start, end, board, zone: ZONE }, chooser);
}

function reportBody({ totals, belts, reasons, runs, stretches, changes, bags }) {
  const total = (label, name, tone) => stat(label, number(totals[name]), metres(totals[`${name}_mm`]), totals[name] ? tone : null);
  const gaps_s = reasons.reduce((sum, { reason, duration_s }) => sum + (Object.hasOwn(GAPS, reason) ? duration_s : 0), 0);
  const counts = [
    ["Passed", "passed"], ["Ejected", "ejected"], ["Not ejected", "suppressed"], ["Empty", "empty"], ["Uninspected", "uninspected"],
  ].map(([label, name]) => [label, (row) => number(row[name]), "number"]);
  const belt = ["Belt", (row) => row.board, "when"];
  const from = ["From", (row) => [moment(row.start_s), row.time_estimated && " *"], "when"];
  const lasted = ["For", (row) => duration(row.end_s - row.start_s), "number"];
  return [
    card("Totals", "Verdicts, and the length of lane that they cover",
      h(".stats", total("Passed", "passed"), total("Ejected", "ejected"), total("Rejects not ejected", "suppressed", "warn"),
        total("Empty", "empty"), total("Uninspected", "uninspected", "warn"),
        stat("Reject rate", percent(rejectRate(totals)), "of what was graded")),
      gaps_s > 0 && notice("warn", `There are no verdicts at all for ${duration(gaps_s)}, so these counts leave that time out.`),
      belts.length > 1 && table([belt, ...counts, ["Reject rate", (row) => percent(rejectRate(row)), "number"]], belts)),
    card("Uninspected stretches", null,
      reasons.length > 0 && h(".stats", reasons.map(({ reason, stretches: times, duration_s }) =>
        stat(reasonText(reason), duration(duration_s), count(times, "stretch", "stretches")))),
      table([
        belt, from, lasted,
        ["Length", (row) => (row.length_mm == null ? "Unknown" : row.length_mm < 1000 ? `${number(row.length_mm)} mm` : metres(row.length_mm)), "number"],
        ["Reason", (row) => reasonText(row.reason)],
        ["Lot", (row) => row.lot || NONE],
      ], stretches, "None. All of the belt was inspected.")),
    card("Model and settings in force", null,
      table([
        belt, from, lasted,
        ["Lot", (run) => lotLink(run.lot)],
        ["Recipe", (run) => run.recipe ?? NONE],
        ["Model", (run) => [modelName(run), run.model_id && h("span.mono.muted", ` ${run.model.slice(0, 7)}`)], "when"],
        ["Ejects", (run) => run.reject_classes.join(", ") || NONE],
        ["Sensitivity", (run) => number(run.sensitivity, 2), "number"],
        ["Nozzles", (run) => (run.armed ? "Armed" : h("span.warn", "Disarmed"))],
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
    ["Where", (row) => row.board ?? row.recipe],
    ["Detail", (row) => row.detail],
  ], changes, whenEmpty);
}
