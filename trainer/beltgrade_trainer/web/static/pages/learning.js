// Starting a recipe from a belt that is running good product.

import { get, may, remove } from "../api.js";
import { h } from "../dom.js";
import { count, number, sentence } from "../format.js";
import { ask, button, card, change, checkbox, field, meter, notice, select } from "../ui.js";
import { unheard } from "./belts.js";
import { deliver } from "./commands.js";
import { PRODUCTS, recipeAddress } from "./recipes.js";

/** Either may be given already: the belt's name, or a recipe of one class. */
async function learnGoodProduct({ board, recipe }) {
  const names = board ? [board] : (await get("belts")).filter((belt) => !unheard(belt.state)).map((belt) => belt.name);
  if (!names.length) throw new Error("No belt is online.");
  ask({
    title: "Learn good product",
    text: "The belt changes to this recipe and sends frames. A model is trained on them, which rejects whatever " +
      "looks different. With a new recipe, the belt ejects nothing until you approve that model.",
    body: [
      select("Belt", "board", names, { value: recipe?.belts.find((name) => names.includes(name)) ?? names[0] }),
      !recipe && [field("Name of the new recipe", "recipe", { required: true, maxlength: 100 }), select("Product", "preset", PRODUCTS)],
      h(".pair",
        field("Frames", "frames", { type: "number", min: 20, max: 100, value: 100, required: true }),
        field("Seconds to gather", "seconds", { type: "number", min: 1, max: 600, value: 60, required: true })),
      checkbox("This belt is running good product", "sure", { required: true }),
    ],
    confirm: "Learn it",
    async action({ sure, frames, seconds, ...values }, _, cancelled) {
      const details = { recipe: recipe?.name, ...values, frames: Number(frames), seconds: Number(seconds) };
      const learning = await deliver(values.board, "learnings", details, cancelled);
      location.hash = recipeAddress("models", learning.recipe);
    },
  });
}

export const learnButton = (given, text = "Learn good product") => may("admin") && button(text, () => learnGoodProduct(given));

export const isLearning = (learning) => ["switching", "gathering", "training"].includes(learning?.state);

export function learningCard({ id, board, state, gathered, wanted }) {
  const cancel = () => change(remove(`learnings/${id}`), "Cancelled, and those frames have lost their label");
  const progress = {
    switching: `Putting ${board} on this recipe.`,
    gathering: `Gathering from ${board}: ${number(gathered)} of ${count(wanted, "frame")}. Cancel if anything but good product goes by.`,
    training: `Training on ${count(gathered, "frame")}. This can take a minute.`,
  };
  return card("Learning good product", state !== "training" && may("operator") && button("Cancel", cancel, { kind: "small" }),
    meter(gathered / wanted, "info", "Frames gathered"), h("p", progress[state]));
}

/** Until something newer has been tried. */
export const learningFailure = (learning, training) =>
  learning?.state === "failed" && learning.started_s > (training?.requested_s ?? 0) &&
  notice("bad", `Good product was not learned. ${sentence(learning.message)}.`);
