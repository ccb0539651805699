// What the pages that label frames and objects share: this tab's part of a queue, the classes' keys,
// and the cards around them.

import { get, may, post } from "../api.js";
import { h } from "../dom.js";
import { count, number } from "../format.js";
import { button, card, facts, heading, notice, tabs, toast } from "../ui.js";
import { allSaved, give, holder, savingNotice, takeBack, unsavedIds } from "./outbox.js";
import { labelsNeeded, loadRecipes, noRecipes, recipeAddress, recipePicker } from "./recipes.js";
import { uploadCard } from "./upload.js";

const MOST_SKIPPED = 400;
const DIGITS = [1, 2, 3, 4, 5, 6, 7, 8, 9];

export const keyHint = (text) => h("kbd", { "aria-hidden": true }, text);

export function labelHeading(page, data) {
  if (!data.recipe) return [heading("Label"), noRecipes()];
  const sections = { label: "Frames", ...(data.recipe.finds_objects && { "label/objects": "Objects" }), "label/history": "History" };
  return [
    heading("Label", null, recipePicker(page, data)),
    tabs(Object.entries(sections).map(([target, text]) => [text, recipeAddress(target, data.recipe.name)]), sections[page]),
  ];
}

/** `route` is "queue" or "objects/queue". About `size` items are held for this tab alone. */
export function labelQueue(route, size, recipeName) {
  const passed = []; // ids, in the order in which they left the queue
  let numbered = []; // a class keeps its number while the page is open, whatever an admin edits

  const queue = {
    recipe: null,
    items: [],
    skipped: [],

    /** `showing()` gives the items that must stay where they are. */
    async load(showing) {
      const data = await loadRecipes(recipeName);
      if (!(queue.recipe = data.recipe)) return data;
      const recipe = (recipeName = data.recipe.name);
      numbered = [...new Set([...numbered, ...data.recipe.classes])];
      const [since, without] = [passed.length, [...ids(queue.skipped), ...unsavedIds(route)]];
      const [uploads, fresh] = await Promise.all([get("uploads", { recipe }), may("operator")
        ? post(route, { holder: holder(), count: size, showing: ids(showing()), without }, { recipe })
        : get(route, { recipe, count: size + without.length })]);
      const gone = new Set([...without, ...passed.slice(since), ...ids(showing())]);
      queue.items = [...showing(), ...fresh.filter(({ id }) => !gone.has(id))];
      return { ...data, uploads };
    },

    label(items, name) {
      give(queue.recipe.name, route, items, name);
      remove(items);
    },

    skip(items) {
      queue.skipped = [...queue.skipped, ...items].slice(-MOST_SKIPPED);
      remove(items);
    },

    /** Returns the items that are at the front again. */
    undo() {
      const items = queue.recipe && may("operator") ? takeBack(queue.recipe.name, route) : [];
      if (!items.length) toast("Nothing to undo", "quiet");
      return putBack(items);
    },

    skippedButton: () => queue.skipped.length > 0 &&
      button(`Show ${number(queue.skipped.length)} skipped`, () => void putBack(queue.skipped.splice(0))),

    classButtons: (label, props) => may("operator") && h(".classes", numbered.map((name, index) => isClass(name) &&
      button([index < DIGITS.length && keyHint(index + 1), name], () => label(name), { kind: "class", ...props }))),

    classKeys: (label) => Object.fromEntries(DIGITS.map((digit) =>
      [digit, () => may("operator") && isClass(numbered[digit - 1]) && label(numbered[digit - 1])])),
  };

  const isClass = (name) => queue.recipe?.classes.includes(name);
  const others = (items) => queue.items.filter(({ id }) => !ids(items).includes(id));

  function remove(items) {
    passed.push(...ids(items));
    queue.items = others(items);
  }

  function putBack(items) {
    queue.items = [...items, ...others(items)];
    return items;
  }

  return queue;
}

const ids = (items) => items.map(({ id }) => id);

/** The whole page, around the card that `main()` gives. `forget()` drops what that shows. */
export function labelLayout(page, data, main, forget) {
  const { recipe, uploads } = data;
  if (!recipe) return labelHeading(page, data);
  const train = async () => {
    await allSaved();
    await post("trainings", undefined, { recipe: recipe.name });
    location.hash = recipeAddress("models", recipe.name);
  };
  return [
    labelHeading(page, data),
    recipe.classes.length < 2 && notice("quiet", "To label rejects, this recipe needs classes for them. An admin can ",
      h("a", { href: recipeAddress("models", recipe.name) }, "add them under Models"), "."),
    h(".with-side",
      main(),
      h(".stack",
        card("Labelled so far", count(recipe.unlabelled, "unlabelled frame"),
          facts(recipe.classes.map((name) =>
            [[name, recipe.reject_classes.includes(name) && " (to eject)"], number(recipe.labelled[name])])),
          may("operator") && savingNotice(),
          !recipe.can_train && h("small.muted", `Training needs ${labelsNeeded(recipe)}.`),
          may("operator") && button("Train now", train, { kind: "primary", disabled: !recipe.can_train })),
        may("operator") && uploadCard(recipe, uploads, forget))),
  ];
}
