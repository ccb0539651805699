// Choosing, making and editing recipes, for the Label, Lab and Models pages.

import { get, may, post, put, query } from "../api.js";
import { h } from "../dom.js";
import { ask, button, checkbox, empty, field, select } from "../ui.js";

const LEAST_PER_CLASS = 2;
const LEAST_GOOD_ALONE = 20;
export const PRODUCTS = [["bulk", "Bulk, covering the belt"], ["parts", "Separate parts, one or many"]];
const CLASSES_HINT = "Separate them with commas.";

/** The recipe that the address names, or else the last one looked at, or else the first. */
export async function loadRecipes(named) {
  const recipes = await get("recipes");
  const wanted = named ?? sessionStorage.getItem("recipe");
  const recipe = recipes.find((one) => one.name === wanted) ?? (named ? null : recipes[0]);
  if (named && !recipe) throw new Error(`there is no recipe “${named}”`);
  if (recipe) sessionStorage.setItem("recipe", recipe.name);
  return { recipes, recipe };
}

export const recipeAddress = (page, name) => `#/${page}${query({ recipe: name })}`;

export function recipePicker(page, { recipes, recipe }) {
  const options = recipes.map(({ name, has_candidate }) =>
    [name, has_candidate && page === "models" ? `${name} (candidate waiting)` : name]);
  const onchange = (event) => (location.hash = recipeAddress(page, event.target.value));
  return select("Recipe", "recipe", options, { value: recipe.name, onchange });
}

export function noRecipes(...actions) {
  return empty("models", "No recipes yet",
    "A recipe is one product and its classes. Make one, let a belt collect frames, label a few, and train. " +
    (may("admin") ? "" : "Ask an admin to make the first."),
    may("admin") && button("New recipe", newRecipe, { kind: "primary", icon: "plus" }), actions);
}

export const labelsNeeded = ({ classes }) =>
  (classes.length === 1 ? `${LEAST_GOOD_ALONE} frames of good product` : `${LEAST_PER_CLASS} of each class, and ten make a fair start`);

function classFields(passing, rejected) {
  return [
    field("Classes that pass", "passing", { value: passing.join(", "), required: true, hint: CLASSES_HINT }),
    field("Classes to eject", "rejected", { value: rejected.join(", "), hint: "With none, the model learns good product alone." }),
  ];
}

// A class that already has a comma in its name stays whole.
function readClasses(values, known = []) {
  const names = (text) => {
    const whole = known.filter((name) => name.includes(",") && text.includes(name));
    const rest = whole.reduce((left, name) => left.replace(name, ""), text);
    return [...whole, ...rest.split(",").map((name) => name.trim()).filter(Boolean)];
  };
  const [passing, rejected] = [names(values.passing), names(values.rejected)];
  const both = passing.find((name) => rejected.includes(name));
  if (both) throw new Error(`“${both}” cannot both pass and be ejected`);
  return { classes: [...passing, ...rejected], reject_classes: rejected };
}

const asStored = (name) => name.trim().replace(/\s+/g, " ").normalize();

export function newRecipe() {
  ask({
    title: "New recipe",
    body: [
      field("Name", "name", { required: true, maxlength: 100 }),
      select("Product", "preset", PRODUCTS),
      classFields(["good"], ["bad"]),
    ],
    confirm: "Create recipe",
    async action(values) {
      const name = asStored(values.name);
      await post("recipes", { name, preset: values.preset, ...readClasses(values) });
      location.hash = recipeAddress("models", name);
    },
  });
}

export function editRecipe({ name, classes, reject_classes, automatic }) {
  const differ = (these, those) => String(these.toSorted()) !== String(those.toSorted());
  ask({
    title: `Edit ${name}`,
    text: "Belts eject other classes only once you approve the candidate that this makes.",
    body: [
      classFields(classes.filter((one) => !reject_classes.includes(one)), reject_classes),
      checkbox("Roll out better models without approval", "automatic", { checked: automatic }),
    ],
    confirm: "Save",
    // Only what was changed is sent, so that what somebody else has changed meanwhile stays.
    action(values) {
      const typed = readClasses(values, classes);
      return put("recipes", {
        ...(differ(typed.classes, classes) && { classes: typed.classes }),
        ...(differ(typed.reject_classes, reject_classes) && { reject_classes: typed.reject_classes }),
        ...("automatic" in values !== automatic && { automatic: !automatic }),
        was: { classes, reject_classes },
      }, { recipe: name });
    },
  });
}

export function rename({ name, classes }) {
  ask({
    title: "Rename",
    text: "Labels and models follow. A recipe can be renamed only while no belt runs it.",
    body: [
      select("What", "of_class", [["", `The recipe ${name}`], ...classes.map((one) => [one, `The class ${one}`])]),
      field("New name", "name", { required: true, maxlength: 100 }),
    ],
    confirm: "Rename",
    async action(values) {
      await post("recipes/rename", { name: values.name, of_class: values.of_class || null }, { recipe: name });
      if (!values.of_class) location.hash = recipeAddress("models", asStored(values.name));
    },
  });
}

export function labLimit(recipe) {
  const limit = recipe.lab_limit;
  return [
    limit ? `${limit.measurement} over ${limit.limit} is ${limit.above}` : "None",
    may("admin") && button("Set", () => editLabLimit(recipe), { kind: "small", "aria-label": `Set lab limit of ${recipe.name}` }),
  ];
}

function editLabLimit({ name, classes, reject_classes, lab_limit }) {
  const limit = lab_limit ?? {
    at_or_below: classes.find((one) => !reject_classes.includes(one)),
    above: reject_classes[0],
  };
  ask({
    title: `Lab limit of ${name}`,
    text: "This turns a lab's measurement into a class.",
    body: [
      field("Measurement", "measurement", {
        value: limit.measurement, required: true, placeholder: "% broken", hint: "As the lab's column is headed.",
      }),
      field("Limit", "limit", { value: limit.limit, required: true, type: "number", step: "any" }),
      h(".pair",
        select("At or below", "at_or_below", classes, { value: limit.at_or_below }),
        select("Above", "above", classes, { value: limit.above })),
    ],
    confirm: "Save",
    action: (values) => put("lab/limit", { ...values, limit: Number(values.limit) }, { recipe: name }),
  });
}
