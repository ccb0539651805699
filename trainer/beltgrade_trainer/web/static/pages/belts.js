// What the fleet page and the belt page both show.

import { may, post, query } from "../api.js";
import { h } from "../dom.js";
import { count, duration, moment, sentence, words } from "../format.js";
import { badge, button, change, icon } from "../ui.js";

const TONES = { sorting: "good", offline: "bad", unknown: "warn", fault: "bad", disarmed: "warn", dry_run: "warn", collecting: "info" };
const MOST_URGENT = 10;
const MOST_WARNINGS = 3;

export const beltAddress = (name) => `#/fleet/belt${query({ name })}`;

export const stateBadge = (belt) => badge(TONES[belt.state] ?? "quiet", words(belt.state));

export const unheard = (state) => state === "offline" || state === "unknown";

export const silence = (belt) => `Last heard ${duration(Math.round(belt.silent_s))} ago`;

export function modelName({ model, model_id }) {
  if (model_id) return `Model ${model_id}`;
  return model ? `Model ${model.slice(0, 7)}` : "No model";
}

/** A board's alarm is one text, whose first sentence is the problem and the rest the cure. */
export function alarmText({ board, message, advice }) {
  // The board's name is shown beside it.
  if (message.startsWith(`${board} `)) message = message.slice(board.length + 1).replace(/^is /, "");
  const [, problem, cure] = advice ? [null, message, advice] : message.match(/^(.*?(?:\.\s|$))(.*)/s);
  return { problem: sentence(problem.trim().replace(/\.$/, "")), cure };
}

export const alarmTone = (alarms) => (alarms.some((alarm) => alarm.urgent) ? "bad" : "warn");

/** Without those that only follow from another. */
export const causes = (alarms) => alarms.filter((alarm) => !alarm.caused_by);

const acknowledge = (alarms) => change(post("alarms/acknowledge", { ids: alarms.map((alarm) => alarm.id) }));

/** With `showAll`, only the first few are listed. Warnings never take an urgent alarm's place. */
export function alarmList(alarms, showAll) {
  if (!alarms.length) return null;
  const all = causes(alarms);
  const first = (urgent, most) => all.filter((alarm) => alarm.urgent === urgent).slice(0, most);
  const shown = showAll ? [...first(true, MOST_URGENT), ...first(false, MOST_WARNINGS)] : all;
  const isWaiting = (alarm) => alarm.id && !alarm.acknowledged_s;
  const waiting = all.filter(isWaiting).length;
  return h("section.alarms", { "aria-label": "Alarms" },
    shown.map((alarm) => alarmRow(alarm, alarms.filter((other) => other.caused_by === alarm.id))),
    shown.length < all.length && h(".alarm.actions.end",
      button(`Show ${count(all.length - shown.length, "more alarm")}`, showAll, { kind: "small" }),
      may("operator") && waiting > 1 &&
        button(`Acknowledge all ${waiting}`, () => acknowledge(alarms.filter(isWaiting)), { kind: "small" })));
}

function alarmRow(alarm, consequences) {
  const { problem, cure } = alarmText(alarm);
  const source = alarm.board
    ? h("a", { href: beltAddress(alarm.board) }, alarm.board)
    : alarm.recipe && h("a", { href: `#/models${query({ recipe: alarm.recipe })}` }, alarm.recipe);
  const results = consequences.map(({ message, advice }) => `${message} ${advice}`).join(" ");
  return h(".alarm", { key: alarm.id, class: alarm.acknowledged_s && !alarm.urgent ? "quiet" : alarmTone([alarm]) },
    icon("alarm"),
    h("div", h("strong", source, source && " · ", problem), h("p.muted", cure), results && h("small.muted", `Because of this: ${results}`)),
    h(".aside", h("small", moment(alarm.raised_s)), alarm.acknowledged_s
      ? h("small", `Acknowledged by ${alarm.acknowledged_by}`)
      : alarm.id > 0 && may("operator") && button("Acknowledge", () => acknowledge([alarm, ...consequences]), { kind: "small" })));
}

/** Wraps `load` so that calls within `everyMs` get the same answer: for data that changes slowly. */
export function slowly(everyMs, load) {
  let last = { at: -Infinity };
  return async (...details) => {
    const key = JSON.stringify(details);
    if (key === last.key && performance.now() - last.at < everyMs) return last.answer;
    const answer = await load(...details);
    last = { key, answer, at: performance.now() };
    return answer;
  };
}
