// The shell: which page the address names, keeping that page's data fresh, and the keyboard.
//
// A page is a function of the address's parameters that returns { title, load, view } and perhaps
// everyMs (how often to load again) and keys (shortcuts). view(data) gets what load() returned.

import { get, session } from "./api.js";
import { h, handle, hooks, render } from "./dom.js";
import { sentence, time } from "./format.js";
import { ask, empty, facts, icon, linkButton, notice, toast } from "./ui.js";
import { explain } from "./working.js";
import { beltPage } from "./pages/belt.js";
import { causes } from "./pages/belts.js";
import { fleetPage } from "./pages/fleet.js";
import { historyPage } from "./pages/history.js";
import { labPage } from "./pages/lab.js";
import { labelPage } from "./pages/label.js";
import { alarmsPage, auditPage } from "./pages/logs.js";
import { modelsPage } from "./pages/models.js";
import { objectsPage } from "./pages/objects.js";
import { referencePage } from "./pages/reference.js";
import { rejectsPage } from "./pages/rejects.js";
import { lotsPage, shiftPage, lotPage } from "./pages/reports.js";
import { accountPage, peoplePage, webhooksPage } from "./pages/settings.js";
import { signInView, useLink } from "./pages/signin.js";

const PAGES = {
  fleet: fleetPage,
  "fleet/belt": beltPage,
  rejects: rejectsPage,
  label: labelPage,
  "label/objects": objectsPage,
  "label/history": historyPage,
  lab: labPage,
  models: modelsPage,
  reports: lotsPage,
  "reports/lot": lotPage,
  "reports/shift": shiftPage,
  "reports/alarms": alarmsPage,
  "reports/audit": auditPage,
  settings: accountPage,
  "settings/people": peoplePage,
  "settings/webhooks": webhooksPage,
  "settings/api": referencePage,
};
const SECTIONS = [
  ["fleet", "Fleet", "f"],
  ["rejects", "Rejects", "e"],
  ["label", "Label", "l"],
  ["lab", "Lab", "b"],
  ["models", "Models", "m"],
  ["reports", "Reports", "r"],
  ["settings", "Settings", "s"],
];
const LINGER_MS = 150; // the old page stays this long, so that a quick change does not flash
const RETRY_MS = 2000;
const WATCH_EVERY_MS = 2000;

let current = null;
let owner = null; // the name and role of whoever this tab's pages were loaded for
let unacknowledged = 0;
let lastKey = null;

async function navigate() {
  const [route, parameters] = location.hash.replace(/^#\/?/, "").split("?");
  clearTimeout(current?.timer);
  closeDialogs();
  if (route.startsWith("welcome/")) {
    if (owner) return location.reload();
    history.replaceState(null, "", "#/fleet");
    await useLink(route.slice("welcome/".length));
    return navigate();
  }
  const name = route || "fleet";
  const open = Object.hasOwn(PAGES, name) ? PAGES[name] : missingPage;
  const page = open(Object.fromEntries(new URLSearchParams(parameters)));
  const opened = (current = { name, page, address: location.hash, asked: 0, answered: 0 });
  setTimeout(redraw, LINGER_MS);
  await reload();
  if (opened !== current) return; // its answer came late, and somebody is using another page by now
  scrollTo(0, 0);
  if (!document.querySelector("dialog")) document.querySelector("main")?.focus({ preventScroll: true });
}

function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

// Pages keep what they have loaded, and only a fresh tab is sure to hold nothing of another person's.
function isOwnersTab() {
  const person = `${session.user.role} ${session.user.name}`;
  if ((owner ??= person) !== person) location.reload();
  return owner === person;
}

function missingPage() {
  const load = () => Promise.reject(new Error("there is no such page"));
  return { title: "Not found", load };
}

async function reload() {
  const shown = current;
  if (!shown || !session.user) return redraw();
  const [turn, began] = [++shown.asked, performance.now()];
  const result = await shown.page.load().then(
    (data) => ({ data, problem: null, loaded_s: Date.now() / 1000 }),
    (problem) => (problem.status === 403 ? { problem, data: null } : { problem }),
  );
  if (shown !== current || turn < shown.answered) return;
  Object.assign(shown, result, { answered: turn });
  if (shown.problem?.status === 403) closeDialogs(); // somebody else has signed in, who must not read them
  const unreachable = shown.problem?.unanswered || shown.problem?.status >= 500;
  const everyMs = unreachable ? RETRY_MS : shown.page.everyMs;
  clearTimeout(shown.timer);
  if (everyMs) {
    const waitMs = Math.max(100, everyMs - (performance.now() - began));
    shown.timer = setTimeout(() => document.hidden || reload(), waitMs);
  }
  redraw();
}

// Every page shows that an alarm is waiting, and so does the browser's tab.
// Somebody else may have signed in on another tab, whose cookie this one shares.
async function watch() {
  const asker = session.user;
  if (asker) {
    const [alarms, user] = await Promise.all([get("alarms/open"), get("session")]).catch(() => []);
    if (alarms) unacknowledged = causes(alarms).filter((alarm) => !alarm.acknowledged_s).length;
    if (user && session.user === asker) Object.assign(asker, user);
    redraw();
  }
  setTimeout(watch, WATCH_EVERY_MS);
}

function redraw() {
  const root = document.getElementById("app");
  if (!current) return;
  if (!session.user) {
    document.title = "Sign in · beltgrade";
    closeDialogs();
    return render(root, signInView());
  }
  if (!isOwnersTab()) return render(root);
  const { name, page, address, data, problem, loaded_s } = current;
  document.title = `${unacknowledged ? `(${unacknowledged}) ` : ""}${page.title} · beltgrade`;
  const failure = problem && (data
    ? notice("bad", `${sentence(problem.message)} What you see is from ${time(loaded_s)}.`)
    : empty("alarm", "This page cannot be shown", sentence(problem.message), linkButton("Go to the fleet", "#/fleet")));
  render(root, h(".shell", { key: "shell" },
    h("nav.rail", { "aria-label": "Main" },
      h("img", { src: "static/icon.svg", alt: "beltgrade" }),
      SECTIONS.map(([section, text]) =>
        h("a", { href: `#/${section}`, "aria-current": name.split("/")[0] === section ? "page" : null },
          icon(section), text,
          section === "fleet" && unacknowledged > 0 &&
            h("span.count", unacknowledged, h("span.unseen", " alarms"))))),
    h("main.stack", { key: name, tabindex: -1, class: problem && data ? "stale" : null, "data-shows": data || problem ? address : null },
      failure, data ? page.view(data) : !problem && h("p.muted", { role: "status" }, "Loading…"))));
}

function onKey(event) {
  const typing = event.target.closest("input, select, textarea, dialog");
  if (typing || !session.user || event.altKey || event.repeat) return;
  const key = (event.ctrlKey || event.metaKey ? "Control+" : "") + event.key.toLowerCase();
  const section = lastKey === "g" && SECTIONS.find(([, , letter]) => letter === key);
  const shared = {
    "?": showShortcuts,
    "/": () => document.querySelector("input[type=search]")?.focus(),
  };
  lastKey = key;
  const action = section ? () => (location.hash = `#/${section[0]}`) : (current?.page.keys?.[key] ?? shared[key]);
  if (!action) return;
  event.preventDefault();
  handle(action);
}

function showShortcuts() {
  const keys = (...names) => names.map((name) => h("kbd", name));
  ask({
    title: "Keyboard",
    body: facts([
      ...SECTIONS.map(([, text, letter]) => [`Go to ${text}`, keys("G", letter.toUpperCase())]),
      ["Search", keys("/")],
      ["Label a frame", keys("1"), "to", keys("9")],
      ["Skip, undo, zoom", keys("S", "U", "Z")],
      ["Choose an object, or the rest", keys("Space", "A")],
      ["Choose a reject", keys("←", "→")],
      ["It was good, undo", keys("K", "U")],
    ]),
  });
}

Object.assign(hooks, { redraw, reload, fail: (error) => toast(explain(error), "bad") });
addEventListener("hashchange", navigate);
addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", () => document.hidden || reload());
if (!location.hash.startsWith("#/welcome/")) session.user = await get("session").catch(() => null);
await navigate();
watch();
