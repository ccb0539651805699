import { get, path, query } from "../api.js";
import { legend, lineChart, polarChart } from "../charts.js";
import { h, hooks } from "../dom.js";
import { clock, count, day, number, percent, time, withUnit, words, zonedClock } from "../format.js";
import { card, choices, empty, heading, meter, notice, stat } from "../ui.js";
import { alarmList, causes, modelName, silence, slowly, stateBadge, unheard } from "./belts.js";
import { beltActions, sensitivityCard, settingsCard } from "./controls.js";
import { beltMeasurements } from "./measured.js";
import { outline, reasonName, wholeTile } from "./regions.js";
import { rejectsAddress } from "./rejects.js";

const PERIODS = [["5m", "5 min"], ["1h", "1 h"], ["8h", "8 h"], ["24h", "24 h"], ["30d", "30 days"]];
const CLASS_TONES = ["good", "warn", "bad", "quiet"];
const IMAGE_GAUGES = ["brightness", "contrast", "sharpness"];
const IMAGE_ALARMS = ["focus", "lighting", "no_light", "camera_frozen", "camera_hung", "unfamiliar", "unfamiliar_run", "empty_belt"];

export function beltPage({ name = "" }) {
  const state = { period: "5m", filter: 0, sensitivity: null, sensitivityWas: null, texture: null, preview: null };
  const route = path`belts/${name}`;
  // A belt with no model, or with one that the trainer does not hold, has no such data.
  const orReason = (request) => request.catch((error) => {
    if (error.status === 400 || error.status === 404) return { reason: error.message };
    throw error;
  });
  const loadChart = slowly(3000, (period) => get(`${route}/chart`, { period }));
  const loadMeasured = slowly(3000, (period) => get(`${route}/measurements`, { period }));
  const loadTradeOff = slowly(10000, () => orReason(get(`${route}/trade-off`)));
  // The first measurement can take seconds, for which the rest of the page does not wait.
  const refreshTexture = slowly(5000, () => {
    orReason(get(`${route}/texture`)).then((texture) => (state.texture = texture), () => {});
  });

  async function load() {
    const belt = await get(route, { have_preview_s: state.preview?.taken_s });
    state.preview = belt.preview ??= state.preview;
    const [chart, measured, tradeOff] = await Promise.all([
      loadChart(state.period),
      loadMeasured(state.period),
      belt.model && loadTradeOff(belt.model, belt.kg_per_h),
      refreshTexture(),
    ]);
    return { belt, chart, measured, tradeOff };
  }

  function view({ belt, chart, measured, tradeOff }) {
    const choosePeriod = (period) => {
      state.period = period;
      return hooks.reload();
    };
    const periods = choices("Period", PERIODS, state.period, choosePeriod);
    const recipe = belt.recipe && h("a", { href: `#/models${query({ recipe: belt.recipe })}` }, belt.recipe);
    return [
      heading([belt.name, stateBadge(belt)], [recipe, recipe && " · ", modelName(belt)], beltActions(belt)),
      unheard(belt.state) && notice("warn", `${silence(belt)}. This is how it was then, and it takes no commands.`),
      alarmList(belt.alarms),
      h(".with-side",
        h(".stack",
          liveCard(belt),
          h(".stack.later",
            beltMeasurements(measured, periods, timeAxis(measured)),
            card("Reject rate", periods, controlChart(chart)),
            h(".columns", latencyCard(belt, chart), textureCard(state)))),
        h(".stack", settingsCard(belt), sensitivityCard(belt, tradeOff, state), healthCard(belt))),
    ];
  }

  return { title: name, everyMs: 600, load, view };
}

// The likeliest class may be a good one, even when the frame is rejected for another reason.
function verdictText({ reject, reason, unfamiliar, label, score }) {
  const why = unfamiliar ? "unfamiliar" : reason !== "class" && reason;
  return `${reject ? "✕ " : ""}${why ? reasonName(why) : `${label} ${percent(score, 0)}`}`;
}

// A spot or an object is ejected alone, so its reason is not the whole lane's.
function laneVerdict(grade) {
  if (!grade) return [null, "not graded"];
  const objects = grade.measurements.count;
  if (objects != null && grade.reject === grade.regions.some((one) => one.reject)) return [null, count(objects, "object")];
  const whole = grade.reason === "anomaly" ? { ...grade, reject: false, reason: null } : grade;
  return [whole.reject || whole.unfamiliar ? "reject" : "pass", verdictText(whole)];
}

function liveCard({ name, preview, preview_is_live, health }) {
  if (!preview) return card("Live", null, empty("camera", "No picture yet", "It appears once the board's camera is running."));
  const lane = ({ lane: index, box: [left, top, right, bottom], grade }) => {
    const style = `inset: ${100 * top}% ${100 - 100 * right}% ${100 - 100 * bottom}% ${100 * left}%`;
    const regions = (preview.tile_size_px && grade?.regions) || [];
    const [tone, text] = laneVerdict(grade);
    return h(".lane", { style, class: tone },
      h("span", preview.lanes.length > 1 && h("span.which", `Lane ${index} · `), text),
      regions.map((region) =>
        outline(region.box, wholeTile(preview.tile_size_px), region.reject ? "reject" : null, region.reject && verdictText(region))));
  };
  const pace = preview_is_live ? [withUnit(health.frames_per_s, "frames/s"), withUnit(health.speed_mm_s, "mm/s")] : [];
  return card(preview_is_live ? "Live" : "Last frame", [[...pace, time(preview.taken_s)].join(" · "), h("a", { href: rejectsAddress({ board: name }) }, "Rejects")],
    h(".stage", h(".framed", { class: preview_is_live ? null : "lost" },
      h("img", { alt: "The latest frame", src: `data:image/jpeg;base64,${preview.jpeg_base64}`, onload: fitFrame }),
      preview_is_live && preview.lanes.map(lane))));
}

// The lanes are placed in shares of the picture, so its box must have exactly the picture's shape.
function fitFrame({ target }) {
  target.parentNode.style.setProperty("--shape", target.naturalWidth / target.naturalHeight);
}

function timeAxis({ points, step_s }) {
  return (index) => {
    const at_s = points[index].start_s;
    const hour = (index === points.length - 1 ? zonedClock : clock)(at_s);
    return step_s > 600 ? `${day(at_s)} ${hour}` : hour;
  };
}

function controlChart(chart) {
  const { points, centre } = chart;
  if (centre == null) return empty("models", "Nothing graded in this period", "Choose a longer period, or give the belt a model.");
  const outside = (point) => point.high != null && (point.reject_rate > point.high || point.reject_rate < point.low);
  const values = (pick) => points.map(pick);
  // A step that has only just begun is mostly noise, and its wide limits would flatten the chart.
  const [before, last] = points.slice(-2);
  const unsettled = last.graded < before.graded / 2 && !outside(last) ? last : null;
  const settled = (name) => values((point) => (point === unsettled ? null : point[name]));
  return lineChart({
    label: `Reject rate, ${percent(centre)} on average, with ${points.filter(outside).length} points outside the limits`,
    least: 0.01,
    xLabel: timeAxis(chart),
    yLabel: (share) => percent(share),
    series: [
      { name: `Mean ${percent(centre)}`, tone: "quiet", style: "thin", values: values(() => centre) },
      { name: "Control limits", tone: "warn", style: "dashed", values: settled("high") },
      { tone: "warn", style: "dashed", values: settled("low") },
      { name: "Rejected", tone: "info", values: settled("reject_rate") },
      { name: "Unfamiliar", tone: "bad", style: "thin", values: settled("unfamiliar_rate") },
      { name: "Outside the limits", tone: "bad", style: "dots", values: values((p) => (outside(p) ? p.reject_rate : null)) },
    ],
  });
}

function latencyCard({ health }, chart) {
  const { deadline_ms, grade_ms } = health.gauges ?? {};
  const against = (label, ms, budget_ms) => {
    const used = ms / budget_ms;
    const tone = used > 1 ? "bad" : used > 0.8 ? "warn" : "good";
    return h(".stack.tight",
      stat(label, withUnit(ms, "ms", 1), `of ${withUnit(budget_ms, "ms")}`, used > 0.8 ? tone : null),
      meter(used, tone, `${label}: share of the budget used`));
  };
  return card("Latency against budget", null,
    h(".pair.compact",
      against("Verdict, slowest 1%", health.latency_p99_ms, deadline_ms),
      against("Grading, median", grade_ms, health.budget_ms)),
    lineChart({
      label: "The slowest 1% of verdicts against their deadline",
      xLabel: timeAxis(chart),
      yLabel: (ms) => withUnit(ms, "ms"),
      least: 10,
      series: [
        { name: "Slowest 1%", tone: "info", values: chart.points.map((point) => point.latency_ms) },
        { name: "Too late for the nozzle", tone: "bad", style: "dashed", values: chart.points.map(() => deadline_ms ?? null) },
      ],
    }));
}

function textureCard(state) {
  const { texture } = state;
  if (!texture) return card("Weibull texture", null, h("p.muted", "Measuring…"));
  if (texture.reason) return card("Weibull texture", null, empty("camera", "Nothing to plot", `${texture.reason}.`));
  const curves = (parameter) => texture.filters[state.filter].curves.map((curve, index) => ({
    name: curve.label ?? `This belt at ${clock(texture.taken_s)}`,
    values: curve[parameter],
    tone: curve.label == null ? "info" : CLASS_TONES[index],
    style: curve.label == null ? null : "dashed",
  }));
  const filters = texture.filters.map((filter, index) => [index, filter.name]);
  return card("Weibull texture", choices("Filter", filters, state.filter, (index) => (state.filter = index)),
    h(".pair", polarChart("Scale", texture.angles_deg, curves("scale")), polarChart("Shape", texture.angles_deg, curves("shape"))),
    legend(curves("scale")));
}

function healthCard({ health, alarms, software, preview_is_live }) {
  const gauges = health.gauges ?? {};
  const problems = causes(alarms).filter((alarm) => IMAGE_ALARMS.includes(alarm.kind));
  const measured = IMAGE_GAUGES.some((name) => name in gauges);
  const verdict = problems.length
    ? h("span.bad", problems.map((alarm) => words(alarm.kind)).join(", "))
    : measured && preview_is_live && h("span.good", "No problem found");
  const board = [
    software && `Software ${software}`,
    gauges.frames > 0 && `${number(gauges.frames_missed)} of ${number(gauges.frames)} frames missed`,
    health.spooled_bytes > 1e6 && `${withUnit(health.spooled_bytes / 1e6, "MB", 1)} waiting to be sent`,
  ];
  return card("Image health", verdict,
    h(".stats.three", IMAGE_GAUGES.map((name) => stat(words(name), number(gauges[name], gauges[name] < 10 ? 2 : 0)))),
    h("small.muted", board.filter(Boolean).join(" · ")));
}
