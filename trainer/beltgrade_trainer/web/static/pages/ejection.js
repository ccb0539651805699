// What a recipe asks to eject, what a model ejects, and what the belts say that they eject.

import { may, put } from "../api.js";
import { h } from "../dom.js";
import { count, inWords, measured } from "../format.js";
import { ask, button, card, change, facts, field, notice, select } from "../ui.js";
import { beltAddress } from "./belts.js";

const BELTS_NAMED = 12;

/** Of a model's summary. */
export function ejectsText({ classes, reject_classes, limits = [], limits_alone }) {
  const unlike = classes.length === 1 && !limits_alone ? ["whatever is unlike good product"] : [];
  return [...reject_classes, ...limits.map(inWords), ...unlike].join(", ") || "no class";
}

export const differenceNotices = (subject, differences) => differences.map(({ text }) => notice("warn", `${subject} ${inWords(text)}.`));

/** Offers the newest model again with the recipe's settings, if that would mend a difference. */
export function conformButton(text, { differences }, { name, reject_classes, limits }) {
  const offer = () => change(put("recipes", { reject_classes, limits, was: { reject_classes, limits } }, { recipe: name }));
  return may("admin") && differences.some((one) => !one.needs_training) && h(".actions", button(text, offer));
}

export const beltLinks = (names) => [
  names.slice(0, BELTS_NAMED).map((name, index) => [index > 0 && ", ", h("a", { href: beltAddress(name) }, name)]),
  names.length > BELTS_NAMED && ` and ${names.length - BELTS_NAMED} more`,
];

export function inForceCard(groups, recipe, models) {
  // The board says what it ejects. Only its model says whether it knows nothing but good product.
  const ejects = (one) => ejectsText({ classes: [], ...models.find(({ id }) => id === one.model_id)?.summary, ...one });
  const group = (one, index) => h(".stack.tight", { class: index ? "ruled" : null },
    h("h3", one.has_model ? `${one.model_id ? `Model ${one.model_id}` : "The board's own model"} ejects ${ejects(one)}` : "No model, so nothing"),
    h("p", `On ${count(one.belts.length, "belt")}: `, beltLinks(one.belts)),
    differenceNotices("It", one.differences),
    one.has_model && one.disarmed.length > 0 && notice("warn", "Disarmed, so nothing is ejected: ", beltLinks(one.disarmed)),
    one.offline.length > 0 && notice(one.model_id === recipe.live_model_id ? "quiet" : "warn",
      "Offline, so this is only its last word: ", beltLinks(one.offline)));
  return card("What the belts eject", null, groups.length ? groups.map(group) : h("p.muted", "No belt runs this recipe."),
    groups.some((one) => one.has_model) && h("small.muted", "A model also ejects what is unfamiliar, and any foreign body that it finds."));
}

export function limitsCard(recipe) {
  const { name, limits, measurements, live_model_id } = recipe;
  if (!limits.length && !measurements.length) return null;
  const save = (changed) => put("recipes", { limits: changed, was: { limits } }, { recipe: name });
  const inMmFirst = measurements.toSorted((a, b) => a.endsWith("_px") - b.endsWith("_px"));
  const add = () => ask({
    title: `Add a limit to ${name}`,
    text: live_model_id
      ? "It needs no labels. Belts follow it once you approve the candidate that this makes."
      : "It needs no labels. Train once there are frames, and approve that model.",
    body: [
      select("Eject if", "measurement", inMmFirst.map((one) => [one, measured(one).filter(Boolean).join(" in ")])),
      h(".pair", select("Is", "side", [["<", "under"], [">", "over"]]), field("Value", "limits", { type: "number", step: "any", required: true })),
    ],
    confirm: "Add limit",
    // It takes the place of a limit on the same side of that measurement.
    action: ({ measurement, side, limits: value }) =>
      save([...limits.filter((one) => !one.startsWith(measurement + side)), `${measurement}${side}${Number(value)}`]),
  });
  const removal = (limit) => may("admin") &&
    button("Remove", () => change(save(limits.filter((one) => one !== limit))), { kind: "small", "aria-label": `Remove ${inWords(limit)}` });
  return card("Limits asked for", may("admin") && button("Add a limit", add, { kind: "small" }),
    limits.length ? facts(limits.map((limit) => [`Eject ${inWords(limit)}`, removal(limit)])) : h("p.muted", "None. A limit ejects by a measurement, whatever the class."));
}
