import { get, url } from "../api.js";
import { h } from "../dom.js";
import { ZONE, duration, moment } from "../format.js";
import { badge, card, linkButton, table } from "../ui.js";
import { alarmText } from "./belts.js";
import { pager } from "./paging.js";
import { changeTable, reportsHeading, searchBox } from "./reports.js";

export function alarmsPage() {
  const pages = pager(50);
  const view = (alarms) => [
    reportsHeading("Alarms"),
    card("Alarm history", null,
      table([
        ["Raised", (alarm) => moment(alarm.raised_s), "when"],
        ["Where", (alarm) => alarm.board ?? alarm.recipe ?? "Fleet", "name"],
        ["What", (alarm) => alarmText(alarm).problem],
        ["Lasted", (alarm) => (alarm.cleared_s ? duration(alarm.cleared_s - alarm.raised_s) : badge("bad", "Open")), "when"],
        ["Acknowledged", (alarm) => alarm.acknowledged_s &&
          [alarm.acknowledged_by, h("span.muted", ` · after ${duration(alarm.acknowledged_s - alarm.raised_s)}`)]],
      ], alarms, "No alarm has been raised."),
      pages.buttons(alarms)),
  ];
  return { title: "Alarms", everyMs: 3000, load: () => get("alarms", pages.query()), view };
}

export function auditPage() {
  const pages = pager(50);
  let search = "";
  const find = (text) => {
    search = text;
    return pages.restart();
  };
  const view = (changes) => [
    reportsHeading("Audit log"),
    card("Who changed what",
      [
        searchBox("Search the log", find),
        linkButton("CSV", url("audit.csv", { search, zone: ZONE }), { icon: "download", download: true }),
      ],
      changeTable(changes, "No entry matches."), pages.buttons(changes),
      h("small.muted", "Entries cannot be edited or removed.")),
  ];
  return { title: "Audit log", load: () => get("audit", { search, ...pages.query() }), view };
}
