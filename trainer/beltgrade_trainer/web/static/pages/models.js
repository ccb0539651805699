import { get, may, post, url } from "../api.js";
import { confusionMatrix, intervalChart } from "../charts.js";
import { h } from "../dom.js";
import { NONE, count, inWords, moment, number, percent, sentence, words } from "../format.js";
import {
  ask, badge, button, card, change, checkbox, facts, fileButton, heading, icon, linkButton, meter, notice, select,
  stat, table,
} from "../ui.js";
import { beltAddress, unheard } from "./belts.js";
import { command } from "./commands.js";
import { beltLinks, conformButton, differenceNotices, ejectsText, inForceCard, limitsCard } from "./ejection.js";
import { isLearning, learnButton, learningCard, learningFailure } from "./learning.js";
import { allSaved } from "./outbox.js";
import { backbone, quantityScores } from "./quantity.js";
import {
  editRecipe, labLimit, labelsNeeded, loadRecipes, newRecipe, noRecipes, recipeAddress, recipePicker, rename,
} from "./recipes.js";

const TONES = { live: "good", candidate: "info", "rolling out": "info", "rolled back": "bad" };
const STAGES = [["shadow", "In shadow"], ["one belt", "On one belt"], ["all", "On all belts"]];
const ORIGINS = {
  file: "uploaded", labels: "new labels", drift: "drift", request: "on request", settings: "changed settings",
  "good product": "good product",
};

export function modelsPage(parameters) {
  async function load() {
    const data = await loadRecipes(parameters.recipe);
    if (!data.recipe) return data;
    const recipe = data.recipe.name;
    // In this order, so that a learning that is done has its model in the list.
    const learning = await get("learnings/latest", { recipe });
    return { ...data, learning, ...(await get("models", { recipe })) };
  }

  function view(data) {
    const { recipe, models, training, rollout, learning, in_force } = data;
    if (!recipe) return [heading("Models"), noRecipes(learnButton({}))];
    const live = models.find((model) => model.id === recipe.live_model_id);
    const pending = models.filter((model) => ["candidate", "rolling out"].includes(model.state));
    const offline = in_force.flatMap((group) => group.offline);
    const busy = ["waiting", "running"].includes(training?.state);
    const train = () => change(allSaved().then(() => post("trainings", undefined, { recipe: recipe.name })));
    return [
      heading("Models", null,
        recipePicker("models", data),
        learnButton({}),
        may("admin") && button("New recipe", newRecipe, { icon: "plus" }),
        may("operator") && button(busy ? "Training…" : "Train now", train, { disabled: busy || !recipe.can_train })),
      training?.state === "failed" && notice("bad", `The last training failed: ${training.message}`),
      learningFailure(learning, training),
      h(".with-side",
        h(".stack",
          isLearning(learning) ? learningCard(learning) : !live && !pending.length && firstSteps(recipe, busy, train),
          pending.map((model) => candidateCard(model, recipe, offline)),
          live && liveCard(live, recipe, pending, data, offline),
          models.length > 0 && h(".later", historyCard(models, recipe))),
        h(".stack",
          training?.state === "done" && card("Last training", moment(training.requested_s), h("p", inWords(training.message))),
          rollout && rolloutCard(rollout), inForceCard(in_force, recipe, models), recipeCard(recipe), limitsCard(recipe))),
    ];
  }

  return { title: "Models", everyMs: 1000, load, view };
}

function firstSteps(recipe, busy, train) {
  const chooseBelt = async () => {
    const names = (await get("belts")).filter((belt) => !unheard(belt.state)).map((belt) => belt.name);
    if (!names.length) throw new Error("No belt is online. You can upload pictures under Label instead.");
    ask({
      title: `Collect frames of ${recipe.name}`,
      text: "The belt ejects nothing until this recipe has a model.",
      body: select("Belt", "belt", names),
      confirm: "Change its recipe",
      action: ({ belt }, _, cancelled) => command(belt, "recipe", { recipe: recipe.name }, "Collecting frames", cancelled),
    });
  };
  const labelled = Object.values(recipe.labelled).reduce((a, b) => a + b, 0);
  const hasParts = recipe.finds_objects;
  const steps = [
    [recipe.belts.length + recipe.unlabelled + labelled > 0, "Collect frames",
      "Run the product on a belt with this recipe, or upload pictures of it.",
      may("operator") && button("Choose a belt", chooseBelt)],
    [recipe.can_train, "Label some",
      `At least ${labelsNeeded(recipe)}. ${number(labelled)} labelled, ${number(recipe.unlabelled)} waiting.` +
        (hasParts ? " To eject by size alone, add a limit instead." : ""),
      linkButton(hasParts ? "Label objects" : "Label frames", recipeAddress(hasParts ? "label/objects" : "label", recipe.name))],
    [false, "Train", busy ? "Training now. This page will show the result." : "It takes up to a minute.",
      may("operator") && button("Train", train, { kind: "primary", disabled: busy || !recipe.can_train })],
    [false, "Approve", "An admin looks at the scores and sends the model to the belts."],
    [false, "Arm", "A belt ejects nothing until it is armed, on its own page."],
  ];
  return card(`A first model for ${recipe.name}`, null, h("ol.steps", steps.map(([done, title, text, action], index) =>
    h("li", { class: done ? "done" : null },
      h("span.mark", done ? [icon("check"), h("span.unseen", "Done")] : index + 1),
      h("div", h("h3", title), h("p.muted", text)), action))));
}

const download = (model, text = "Download") => linkButton(text, url(`models/${model.id}/file`),
  { icon: "download", kind: text ? null : "small", download: true, "aria-label": `Download model ${model.id}` });

const isGoodAlone = ({ classes }) => classes.length === 1;

const ejects = ({ summary }) => h("p", "It ejects ", h("strong", ejectsText(summary)), ".");
const doubts = ({ warnings, differences }) => [warnings.map((text) => notice("warn", sentence(text))), differenceNotices("It", differences)];

function approve(model, recipe) {
  ask({
    title: `Approve model ${model.id}?`,
    text: `It goes to one belt of ${recipe.name} first, and then to the rest. It is rolled back by itself if it is ` +
      "too slow, or if its reject rate departs from the live model's.",
    body: [ejects(model), doubts(model), recipe.live_model_id && checkbox("I expect the reject rate to change", "expected")],
    confirm: "Approve",
    action: (values) => post(`models/${model.id}/approve`, { accept_rate_change: "expected" in values, was: model.state }),
  });
}

/** `previous` is the model that belts go back to, if it is at hand. */
function rollBack(recipe, model, previous, offline, text) {
  ask({
    title: `Roll back ${recipe.name}?`,
    text,
    body: [
      previous && [h("p", `Model ${previous.id} ejects `, h("strong", ejectsText(previous.summary)), "."), differenceNotices("It", previous.differences)],
      offline.length > 0 && notice("warn", "Offline, and keeping the model that it has until it is back: ", beltLinks(offline)),
    ],
    confirm: "Roll back",
    danger: true,
    action: () => post("roll-back", undefined, { recipe: recipe.name, was: model.id }),
  });
}

function candidateCard(model, recipe, offline) {
  const decisions = model.state === "candidate"
    ? [
      button("Reject", () => change(post(`models/${model.id}/reject`), "Rejected")),
      button("Approve", () => approve(model, recipe), { kind: "primary" }),
    ]
    : button("Stop and roll back", () => rollBack(recipe, model, null, offline, `Belts that have model ${model.id} go back to the live one.`));
  return card(`Candidate: model ${model.id}`, [download(model), may("admin") && decisions],
    ejects(model), doubts(model), model.state === "candidate" && conformButton("Give it the recipe's settings", model, recipe),
    model.comparison && comparison(model), (!model.comparison || isGoodAlone(model.summary)) && ownScores(model),
    quantityScores(model), learntFrom(model.summary));
}

function comparison({ id, comparison: { classes, frames, groups, by_lot, note, live_model_id, candidate, live } }) {
  const sides = [[`Candidate ${id}`, candidate, "info"], [`Live ${live_model_id}`, live, "quiet"]].filter(([, side]) => side);
  const overlap = live && candidate.interval[1] >= live.interval[0] && live.interval[1] >= candidate.interval[0];
  const better = live && candidate.balanced_error < live.balanced_error;
  const verdict = overlap
    ? notice("quiet", "The intervals overlap, so these labels cannot tell the two apart with confidence. More labels narrow them.")
    : live && notice(better ? "good" : "bad", `The candidate is clearly ${better ? "better" : "worse"} on these labels.`);
  return [
    verdict,
    h(".stack.tight", h("h3", `${classes.length > 1 ? "Balanced error" : "Good product lost"}, with its 95% interval`),
      intervalChart(sides.map(([name, side, tone]) => ({ name, tone, value: side.balanced_error, interval: side.interval }))),
      h("small.muted", note ? sentence(note) : `On ${count(frames, "frame")} in ${count(groups, by_lot ? "lot" : "group")}.`)),
    classes.length > 1 && h(".columns.narrow", sides.map(([name, side]) => confusionMatrix(name, classes, side.confusion))),
  ];
}

function ownScores({ summary }) {
  if (summary.limits_alone) return h("p.muted", "It has learned from no labels. It ejects by its limits, and whatever is unfamiliar.");
  const lost = summary.good_lost != null && stat("Good product lost", percent(summary.good_lost), "Expected, of frames that it did not fit");
  if (isGoodAlone(summary)) {
    return [
      h(".pair", lost, stat("Good frames learned", number(summary.labelled))),
      h("p.muted", "It rejects whatever is unlike these frames. What it would miss is not known, as it has seen nothing bad."),
    ];
  }
  return h(".columns.narrow",
    h(".stack", stat("Balanced error", percent(summary.balanced_error), "Cross-validated on its own labels"), lost),
    confusionMatrix("Cross-validation", summary.classes, summary.confusion));
}

function learntFrom({ classes, labelled, unlabelled, pseudo_labelled, note }) {
  return !isGoodAlone({ classes }) && h(".stack.tight.ruled", h("h3", "What the unlabelled data added"),
    h(".stats.three", stat("Labelled", number(labelled)), stat("Unlabelled", number(unlabelled)),
      stat("Pseudo-labelled", number(pseudo_labelled))),
    note && h("p.muted", sentence(note)));
}

function liveCard(model, recipe, pending, { models, previous_model_id }, offline) {
  const back = () => rollBack(recipe, model, models.find(({ id }) => id === previous_model_id), offline,
    `The belts on this recipe go from model ${model.id} back to model ${previous_model_id}.`);
  const canGoBack = previous_model_id && pending.every(({ state }) => state !== "rolling out");
  return card(`Live: model ${model.id}`,
    [download(model), may("admin") && canGoBack && button("Roll back", back, { icon: "undo" })],
    ejects(model), differenceNotices("It", model.differences), !pending.length && conformButton("Offer it with the recipe's settings", model, recipe),
    ownScores(model), quantityScores(model), !pending.length && learntFrom(model.summary));
}

function rolloutCard({ model_id, stage, message, approved_by, evidence, belts, ended_s }) {
  const reached = stage === "done" ? STAGES.length : STAGES.findIndex(([name]) => name === stage);
  const adopted = belts.filter((belt) => belt.adopted).length;
  const stillHaveIt = belts.filter((belt) => stage === "rolled back" && belt.adopted);
  const tone = { done: "good", "rolled back": "bad", cancelled: "quiet" }[stage] ?? "info";
  const seen = (name) => evidence[name]?.frames > 0 && h("small.muted",
    `Rejects ${percent(evidence[name].candidate_rejects / evidence[name].frames)}, against ` +
    `${percent(evidence[name].live_rejects / evidence[name].frames)} for the live model, of ${count(evidence[name].frames, "frame")}`);
  const lagging = belts.filter((belt) => belt.reason || (reached >= 2 && !belt.adopted));
  return card(`Rollout of model ${model_id}`, badge(tone, stillHaveIt.length ? "Rolling back" : sentence(stage)),
    message && h("p", sentence(message)),
    stillHaveIt.length > 0 && notice("warn", "Still sorting with it: ",
      stillHaveIt.map((belt) => (belt.online ? belt.board : `${belt.board} (offline)`)).join(", ")),
    h("ol.steps.small", STAGES.map(([name, title], index) => (reached >= 0 || seen(name)) &&
      h("li", { class: index < reached ? "done" : index === reached ? "now" : null },
        h("span.mark", index < reached ? icon("check") : index + 1), h("div", h("p", title), seen(name))))),
    reached >= 0 && [
      meter(adopted / belts.length, tone, "Belts that have it"),
      h("p.muted", `${adopted} of ${count(belts.length, "belt")} sorting with it`),
    ],
    h("ul.plain", lagging.slice(0, 20).map((belt) => h("li", h("a", { href: beltAddress(belt.board) }, belt.board), ": ",
      belt.reason || (belt.online ? words(belt.state ?? "waiting").toLowerCase() : "offline, and will catch up")))),
    h("small.muted", [approved_by && `Approved by ${approved_by}`, ended_s && `Ended ${moment(ended_s)}`].filter(Boolean).join(" · ")));
}

function recipeCard(recipe) {
  const { classes, reject_classes } = recipe;
  const upload = ([file]) => change(post("models", file, { recipe: recipe.name }), "The file is now the candidate");
  return card("Recipe", may("admin") && [button("Rename", () => rename(recipe), { kind: "small" }), button("Edit", () => editRecipe(recipe), { kind: "small" })],
    facts([
      ["Asks to pass", classes.filter((name) => !reject_classes.includes(name)).join(", ") || "No classes yet"],
      ["Asks to eject", reject_classes.join(", ") || (isGoodAlone(recipe) ? "Whatever is unlike it" : h("span.warn", "No class"))],
      ["Belts", number(recipe.belts.length)],
      ["New models", recipe.automatic ? "Roll out by themselves" : "Need approval"],
      ["Lab limit", labLimit(recipe)],
      ["Backbone", backbone(recipe)],
    ]),
    isGoodAlone(recipe) && learnButton({ recipe }, "Learn more from a belt"),
    may("admin") && fileButton("Upload a model file", upload));
}

function historyCard(models, recipe) {
  const again = (model) => may("admin") && ["rolled back", "retired", "superseded", "rejected"].includes(model.state) &&
    button(["rolled back", "retired"].includes(model.state) ? "Approve again" : "Approve instead", () => approve(model, recipe), { kind: "small" });
  return card("History", null, table([
    ["Model", (model) => [h("strong", model.id), h("span.mono.muted", ` ${model.sha256.slice(0, 7)}`)], "when"],
    ["State", (model) => badge(TONES[model.state] ?? "quiet", sentence(model.state))],
    ["Ejects", ({ summary }) => ejectsText(summary)],
    ["Error", ({ summary }) => (summary.limits_alone ? NONE : percent(isGoodAlone(summary) ? summary.good_lost : summary.balanced_error)), "number"],
    ["Labels", ({ summary }) => (summary.limits_alone ? NONE : number(summary.labelled)), "number"],
    ["Made", (model) => [moment(model.created_s), h("span.muted", ` · ${ORIGINS[model.origin] ?? model.origin}`)]],
    ["", (model) => h(".actions", again(model), download(model, ""))],
  ], models));
}
