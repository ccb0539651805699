import { get, may, post, url } from "../api.js";
import { confusionMatrix, intervalChart } from "../charts.js";
import { h } from "../dom.js";
import { count, moment, number, percent, sentence, words } from "../format.js";
import {
  ask, badge, button, card, change, checkbox, facts, fileButton, heading, icon, linkButton, meter, notice, select,
  stat, table,
} from "../ui.js";
import { beltAddress } from "./belts.js";
import { command } from "./commands.js";
import { isLearning, learnButton, learningCard, learningFailure } from "./learning.js";
import {
  editRecipe, labLimit, labelsNeeded, loadRecipes, newRecipe, noRecipes, recipeAddress, recipePicker,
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
    const { recipe, models, training, rollout, learning } = data;
    if (!recipe) return [heading("Models"), noRecipes(learnButton({}))];
    const live = models.find((model) => model.id === recipe.live_model_id);
    const candidate = models.find((model) => ["candidate", "rolling out"].includes(model.state));
    const busy = ["waiting", "running"].includes(training?.state);
    const train = () => change(post("trainings", undefined, { recipe: recipe.name }));
    return [
      heading("Models", null,
        recipePicker("models", data),
        learnButton({}),
        may("admin") && button("New recipe", newRecipe, { icon: "plus" }),
        may("operator") && button(busy ? "Training…" : "Train now", train, { disabled: busy || !recipe.can_train })),
      training?.state === "failed" && notice("bad", `The last training failed: ${training.message}`),
      training?.state === "done" && !training.model_id && training.message && notice("info", sentence(training.message)),
      learningFailure(learning, training),
      h(".with-side",
        h(".stack",
          isLearning(learning) ? learningCard(learning) : !live && !candidate && firstSteps(recipe, busy, train),
          candidate && candidateCard(candidate, recipe),
          live && liveCard(live, recipe, candidate, data.previous_model_id),
          models.length > 0 && h(".later", historyCard(models, recipe))),
        h(".stack", rollout && rolloutCard(rollout), recipeCard(recipe))),
    ];
  }

  return { title: "Models", everyMs: 1000, load, view };
}

function firstSteps(recipe, busy, train) {
  const chooseBelt = async () => {
    const names = (await get("belts")).filter((belt) => belt.state !== "offline").map((belt) => belt.name);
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
  const steps = [
    [recipe.belts.length + recipe.unlabelled + labelled > 0, "Collect frames",
      "Run the product on a belt with this recipe, or upload pictures of it.",
      may("operator") && button("Choose a belt", chooseBelt)],
    [recipe.can_train, "Label some",
      `At least ${labelsNeeded(recipe)}. ${number(labelled)} labelled, ${number(recipe.unlabelled)} waiting.`,
      linkButton("Label frames", recipeAddress("label", recipe.name))],
    [false, "Train", busy ? "Training now. This page will show the result." : "It takes up to a minute.",
      may("operator") && button("Train", train, { kind: "primary", disabled: busy || !recipe.can_train })],
    [false, "Approve", "An admin looks at the scores and sends the model to the belts."],
  ];
  return card(`A first model for ${recipe.name}`, null, h("ol.steps", steps.map(([done, title, text, action], index) =>
    h("li", { class: done ? "done" : null },
      h("span.mark", done ? [icon("check"), h("span.unseen", "Done")] : index + 1),
      h("div", h("h3", title), h("p.muted", text)), action))));
}

const download = (model, text = "Download") => linkButton(text, url(`models/${model.id}/file`),
  { icon: "download", kind: text ? null : "small", download: true, "aria-label": `Download model ${model.id}` });

const isGoodAlone = ({ classes }) => classes.length === 1;
const MUCH_LOST = 0.05;

/** A handful of held-out labels can flatter a model that is nearer to guessing than to being right. */
function doubt({ summary, summary: { balanced_error, good_lost, classes } }) {
  if (isGoodAlone(summary)) {
    return good_lost > MUCH_LOST && notice("warn", `It expects to lose ${percent(good_lost, 0)} of good product. Let it learn more of it.`);
  }
  return balanced_error > (1 - 1 / classes.length) / 2 && notice("warn",
    `Its error on its own labels is ${percent(balanced_error, 0)} in cross-validation. Look for wrong labels under Label → History, or label more.`);
}

function approve(model, recipe) {
  ask({
    title: `Approve model ${model.id}?`,
    text: `It goes to one belt of ${recipe.name} first, and then to the rest. It is rolled back by itself if it is ` +
      "too slow, or if its reject rate departs from the live model's.",
    body: [doubt(model), recipe.live_model_id && checkbox("I expect the reject rate to change", "expected")],
    confirm: "Approve",
    action: (values) => post(`models/${model.id}/approve`, { accept_rate_change: "expected" in values }),
  });
}

function rollBack(recipe, text) {
  ask({
    title: `Roll back ${recipe.name}?`,
    text,
    confirm: "Roll back",
    danger: true,
    action: () => post("roll-back", undefined, { recipe: recipe.name }),
  });
}

function candidateCard(model, recipe) {
  const decisions = model.state === "candidate"
    ? [
      button("Reject", () => change(post(`models/${model.id}/reject`), "Rejected")),
      button("Approve", () => approve(model, recipe), { kind: "primary" }),
    ]
    : button("Stop and roll back", () => rollBack(recipe, `Belts that have model ${model.id} go back to the live one.`));
  return card(`Candidate: model ${model.id}`, [download(model), may("admin") && decisions],
    doubt(model), model.comparison && comparison(model), (!model.comparison || isGoodAlone(model.summary)) && ownScores(model),
    learntFrom(model.summary));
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
      stat("Of those, pseudo-labelled", number(pseudo_labelled))),
    note && h("p.muted", sentence(note)));
}

function liveCard(model, recipe, candidate, previousId) {
  const back = () => rollBack(recipe, `Every belt on this recipe goes from model ${model.id} back to model ${previousId}.`);
  const canGoBack = previousId && candidate?.state !== "rolling out";
  return card(`Live: model ${model.id}`,
    [download(model), may("admin") && canGoBack && button("Roll back", back, { icon: "undo" })],
    ownScores(model), !candidate && learntFrom(model.summary));
}

function rolloutCard({ model_id, stage, message, approved_by, evidence, belts, ended_s }) {
  const reached = stage === "done" ? STAGES.length : STAGES.findIndex(([name]) => name === stage);
  const adopted = belts.filter((belt) => belt.adopted).length;
  const tone = { done: "good", "rolled back": "bad", cancelled: "quiet" }[stage] ?? "info";
  const seen = (name) => evidence[name]?.frames > 0 && h("small.muted",
    `Rejects ${percent(evidence[name].candidate_rejects / evidence[name].frames)}, against ` +
    `${percent(evidence[name].live_rejects / evidence[name].frames)} for the live model, of ${count(evidence[name].frames, "frame")}`);
  const lagging = belts.filter((belt) => belt.reason || (reached >= 2 && !belt.adopted));
  return card(`Rollout of model ${model_id}`, badge(tone, sentence(stage)),
    message && h("p", sentence(message)),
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
  return card("Recipe", may("admin") && button("Edit", () => editRecipe(recipe), { kind: "small" }),
    facts([
      ["Passes", classes.filter((name) => !reject_classes.includes(name)).join(", ") || "No classes yet"],
      ["Ejects", reject_classes.join(", ") || (isGoodAlone(recipe) ? "Whatever is unlike it" : h("span.warn", "No class"))],
      ["Belts", number(recipe.belts.length)],
      ["New models", recipe.automatic ? "Roll out by themselves" : "Need approval"],
      ["Lab limit", labLimit(recipe)],
    ]),
    isGoodAlone(recipe) && learnButton({ recipe }, "Learn more from a belt"),
    may("admin") && fileButton("Upload a model file", upload));
}

function historyCard(models, recipe) {
  const again = (model) => may("admin") && ["rolled back", "retired"].includes(model.state) &&
    button("Approve again", () => approve(model, recipe), { kind: "small" });
  return card("History", null, table([
    ["Model", (model) => [h("strong", model.id), h("span.mono.muted", ` ${model.sha256.slice(0, 7)}`)], "when"],
    ["State", (model) => badge(TONES[model.state] ?? "quiet", sentence(model.state))],
    ["Error", ({ summary }) => percent(isGoodAlone(summary) ? summary.good_lost : summary.balanced_error), "number"],
    ["Labels", (model) => number(model.summary.labelled), "number"],
    ["Made", (model) => [moment(model.created_s), h("span.muted", ` · ${ORIGINS[model.origin] ?? model.origin}`)]],
    ["", (model) => h(".actions", again(model), download(model, ""))],
  ], models));
}
