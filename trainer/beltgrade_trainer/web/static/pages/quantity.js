// On the Models page: a model's estimate of the lab's number, and a recipe's backbone.

import { may, post, query, remove } from "../api.js";
import { h } from "../dom.js";
import { count, words } from "../format.js";
import { button, change, fileButton, stat } from "../ui.js";

const rounded = (value) => String(Number(value.toPrecision(2)));

export function quantityScores({ summary: { quantity }, comparison, state }) {
  if (!quantity) return null;
  const held = ["candidate", "rolling out"].includes(state) && comparison?.quantity;
  const miss = (error) => `${rounded(error)}${quantity.name.endsWith("_percent") ? " points" : ""}`;
  const side = (name, error) => error != null && stat(name, miss(error), `On ${count(held.bags, "bag")} that it never saw`);
  return h(".stack.tight.ruled", h("h3", `${words(quantity.name)}: the usual miss of the lab's result`),
    h(".stats.three", stat("Cross-validated", miss(quantity.error), `On its own ${count(quantity.bags, "bag")}`),
      held && [side("Candidate", held.candidate), side("Live", held.live)]));
}

export function backbone({ name, backbone: file }) {
  const done = "The next model that is trained will follow this";
  const upload = ([chosen]) => change(post("recipes/backbone", chosen, { recipe: name, name: chosen.name }), done);
  const clear = () => change(remove(`recipes/backbone${query({ recipe: name })}`), done);
  return [
    file ?? "None",
    may("admin") && (file
      ? button("Remove", clear, { kind: "small", "aria-label": `Remove the backbone of ${name}` })
      : fileButton("Add ONNX", upload, { kind: "small", accept: ".onnx", "aria-label": `Add a backbone to ${name}` })),
  ];
}
