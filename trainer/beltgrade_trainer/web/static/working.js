// What a control does while its action runs, and what it says if that is refused.

import { pause } from "./api.js";
import { sentence, words } from "./format.js";

const DOUBLE_TAP_MS = 500;
const FINGER_PX = 30;

let lastTap = null; // of those that started some work

/** Run `action`, unless `control` is still working. It works for as long as the action's promise is open. */
export function oneAtATime(control, action, least_ms = 0) {
  if (control.hasAttribute("aria-busy")) return undefined;
  const work = action();
  if (work instanceof Promise) {
    const marks = control.matches("button") ? ["aria-busy", "aria-disabled"] : ["aria-busy"];
    for (const mark of marks) control.setAttribute(mark, true);
    Promise.allSettled([work, least_ms && pause(least_ms)]).then(() => marks.forEach((mark) => control.removeAttribute(mark)));
  }
  return work;
}

/** A quick answer can move another button beneath the finger, which a double tap must not reach. */
export const onePerTap = (onclick) => (event) => {
  const { currentTarget, detail: isPointer, timeStamp, x, y } = event;
  const isSecond = isPointer && lastTap && timeStamp - lastTap.timeStamp < DOUBLE_TAP_MS &&
    Math.hypot(x - lastTap.x, y - lastTap.y) < FINGER_PX;
  if (isSecond) return undefined;
  const work = oneAtATime(currentTarget, () => onclick(event), DOUBLE_TAP_MS);
  if (work instanceof Promise) lastTap = { timeStamp, x, y };
  return work;
};

/** The service names a bad field as scripts do. A person knows it by its label, somewhere `within`. */
export function explain(error, within = document) {
  const [, place, problem] = (error.status === 422 && error.message.match(/^(\S+): (.*)/)) || [];
  if (!place) return sentence(error.message);
  const name = place.split(".").findLast((part) => isNaN(part));
  const label = within.querySelector(`label:has([name="${CSS.escape(name)}"]) > span`)?.textContent ?? words(name ?? "this");
  return `“${label}” ${problem.replace(/^(Input|String|List) should/, "should").replace(/^Field required/, "is needed")}.`;
}
