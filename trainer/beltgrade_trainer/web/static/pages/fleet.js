import { get, path, session, url } from "../api.js";
import { sparkline } from "../charts.js";
import { h } from "../dom.js";
import { count, percent, words } from "../format.js";
import { choices, empty, heading, icon, linkButton, notice } from "../ui.js";
import { alarmList, alarmTone, beltAddress, causes, modelName, silence, slowly, stateBadge, unheard } from "./belts.js";

// The trainer gives up on a board after 4 s of silence, and that must show within 5.
const EVERY_MS = 600;
const PICTURES_PER_S = 8;

// As the service searches: "Line 2" finds "line-2".
const searchable = (text) => text.normalize().toLowerCase().replace(/[-_\s]/g, "");

export function fleetPage() {
  const state = { search: "", troubleOnly: false, period: "5m", allAlarms: false };
  const loadTrends = slowly(5000, (period) => get("trends", { period }));

  async function load() {
    const [belts, alarms, trends] = await Promise.all([get("belts"), get("alarms/open"), loadTrends(state.period)]);
    belts.sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
    return { belts, alarms, trends };
  }

  function view({ belts, alarms, trends }) {
    const alarmsOf = (belt) => alarms.filter((alarm) => alarm.board === belt.name);
    const inTrouble = (belt) => belt.state !== "sorting" || alarmsOf(belt).length > 0;
    const matches = (belt) => [belt.name, belt.recipe ?? "", belt.lot].some((text) => searchable(text).includes(state.search));
    const shown = belts.filter((belt) => matches(belt) && (!state.troubleOnly || inTrouble(belt)));
    const states = [...new Set(belts.map((belt) => belt.state))].sort().reverse();
    const summary = states.map((name) =>
      `${belts.filter((belt) => belt.state === name).length} ${words(name).toLowerCase()}`);
    const pictureEveryS = Math.max(1, Math.min(shown.length, 40) / PICTURES_PER_S);
    return [
      heading("Fleet", belts.length > 0 && [count(belts.length, "belt"), ...summary].join(" · "),
        belts.length > 0 && filters(belts.filter(inTrouble).length)),
      session.user.came_by_link && notice("info", "You signed in with a link that works once. ",
        h("a", { href: "#/settings" }, "Choose a password"), " so that you can sign in again."),
      alarmList(alarms, !state.allAlarms && (() => (state.allAlarms = true))),
      !belts.length && empty("camera", "No belts yet",
        "A belt appears here a few seconds after its board is switched on and reaches the network. " +
        "Meanwhile, you can set up a recipe for its product.", linkButton("Go to Models", "#/models")),
      belts.length > 0 && !shown.length && empty("check", state.search ? "No belt matches" : "Every belt is sorting",
        "Clear the search, or choose All, to see the others."),
      h(".tiles", shown.map((belt) => tile(belt, trends[belt.name], alarmsOf(belt), pictureEveryS))),
    ];
  }

  function filters(troubled) {
    const oninput = (event) => (state.search = searchable(event.target.value));
    return [
      h("input.search", { type: "search", placeholder: "Belt, recipe or lot", "aria-label": "Search belts", oninput }),
      choices("Show", [[false, "All"], [true, `Need attention (${troubled})`]], state.troubleOnly,
        (value) => (state.troubleOnly = value)),
      choices("Trend", [["5m", "5 min"], ["1h", "1 hour"]], state.period, (value) => (state.period = value)),
    ];
  }

  return { title: "Fleet", everyMs: EVERY_MS, load, view };
}

function tile(belt, trend, alarms, pictureEveryS) {
  const offline = unheard(belt.state);
  const picture = url(path`belts/${belt.name}/preview.jpg`, { at: Math.floor(belt.preview_s / pictureEveryS) });
  const flags = causes(alarms).filter((alarm) => alarm.kind !== "offline");
  const trouble = belt.state === "offline" || belt.state === "fault";
  const ejects = belt.armed && belt.state !== "dry_run";
  return h("a.tile", { key: belt.name, href: beltAddress(belt.name), class: trouble ? "trouble" : null },
    h(".picture", { class: belt.preview_is_live ? null : "lost" },
      belt.preview_s ? h("img", { loading: "lazy", alt: "", src: picture }) : icon("camera"),
      offline ? h("span.over", silence(belt)) : belt.preview_s && !belt.preview_is_live && h("span.over", "No live picture")),
    h(".body",
      h(".spread", h("h2", belt.name), stateBadge(belt)),
      h("p.muted.clipped", [belt.recipe ?? "No recipe", modelName(belt), belt.lot && `Lot ${belt.lot}`].filter(Boolean).join(" · ")),
      h(".trend",
        h(".stat", { class: offline ? "muted" : null }, h("strong", percent(trend?.reject_rate)),
          h("small.muted", ejects ? "rejects" : "rejects, not ejected")),
        sparkline(trend?.rates ?? [])),
      trend?.unfamiliar_rate > 0 && h("small.muted", `${percent(trend.unfamiliar_rate)} unfamiliar`),
      flags.length > 0 && h("p.flag.clipped", { class: alarmTone(flags) }, icon("alarm"), flags.map((alarm) => words(alarm.kind)).join(", "))));
}
