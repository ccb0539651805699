import { get, may, post, put, url } from "../api.js";
import { h, handle, hooks } from "../dom.js";
import { moment, number, percent } from "../format.js";
import { badge, button, card, empty, facts, heading, linkButton, notice, tabs, toast } from "../ui.js";
import { beltAddress } from "./belts.js";
import { labelsNeeded, loadRecipes, noRecipes, recipeAddress, recipePicker } from "./recipes.js";
import { uploader } from "./upload.js";

const QUEUE_LENGTH = 20;
const REASONS = {
  random: ["quiet", "Random check"],
  uncertain: ["warn", "Model unsure"],
  unfamiliar: ["warn", "Unfamiliar"],
  snapshot: ["info", "Snapshot"],
  sample: ["info", "Lab sample"],
  rejected: ["warn", "Rejected"],
  upload: ["info", "Uploaded"],
};

export const pictureOf = (frameId) => url(`frames/${frameId}.png`);

export function labelHeading(page, data) {
  if (!data.recipe) return [heading("Label"), noRecipes()];
  const sections = [["Queue", "label"], ["History", "label/history"]];
  return [
    heading("Label", null, recipePicker(page, data)),
    tabs(sections.map(([text, target]) => [text, recipeAddress(target, data.recipe.name)]),
      page === "label" ? "Queue" : "History"),
  ];
}

export function labelPage(parameters) {
  // Keys never wait for the network: the queue moves on at once, and changes are sent in order.
  const state = { queue: [], passed: new Set(), skipped: [], zoomed: false, shape: 1, rows: 1 };
  const uploadCard = uploader();
  let recipe = null;
  let sending = Promise.resolve();
  const inTurn = (request) => {
    const sent = sending.then(request);
    sending = sent.catch(() => {});
    return sent;
  };

  async function load() {
    const data = await loadRecipes(parameters.recipe);
    recipe = data.recipe;
    if (recipe && state.queue.length < QUEUE_LENGTH / 2) {
      const wanted = Math.min(500, QUEUE_LENGTH + state.skipped.length);
      const frames = await get("queue", { recipe: recipe.name, count: wanted });
      const known = new Set([...state.passed, ...state.queue.map((frame) => frame.id)]);
      state.queue.push(...frames.filter((frame) => !known.has(frame.id)));
    }
    return data;
  }

  function next() {
    const frame = state.queue.shift();
    if (frame) state.passed.add(frame.id);
    return frame;
  }

  function putBack(frame) {
    state.passed.delete(frame.id);
    state.queue = [frame, ...state.queue.filter((other) => other.id !== frame.id)];
  }

  async function label(name) {
    const frame = name && may("operator") && next();
    if (!frame) return;
    await inTurn(() => put(`frames/${frame.id}/label`, { label: name })).catch((error) => {
      if (error.status !== 404) putBack(frame);
      throw error;
    });
    await hooks.reload();
  }

  async function skip() {
    const frame = next();
    if (frame) state.skipped.push(frame);
    await hooks.reload();
  }

  async function undo() {
    if (!recipe || !may("operator")) return;
    const frame = await inTurn(() => post("labels/undo", undefined, { recipe: recipe.name }));
    if (!frame) return toast("Nothing to undo", "quiet");
    if (frame.label) toast(`That frame is ${frame.label} again`);
    else putBack(frame);
    await hooks.reload();
  }

  const zoom = () => (state.zoomed = !state.zoomed);

  // A line-scan strip would be too thin to judge, so it is wrapped into rows that fill the box.
  function viewer({ id }) {
    const onload = ({ target }) => {
      const box = target.closest(".viewer");
      if (!box?.clientWidth) return; // it was labelled before it had loaded, and has left the page
      state.shape = target.naturalWidth / target.naturalHeight;
      state.rows = Math.max(1, Math.floor(0.3 + Math.sqrt((state.shape * box.clientHeight) / box.clientWidth)));
    };
    const rows = state.zoomed ? 1 : state.rows;
    return h(".stage.viewer", { class: state.zoomed ? "zoomed" : null, style: `--shape: ${state.shape}; --rows: ${rows}`, onclick: zoom },
      Array.from({ length: rows }, (_, row) => h(".strip", { style: `--row: ${row}` },
        h("img", { key: id, src: pictureOf(id), alt: row ? "" : "The frame to label", onload }))));
  }

  function frameCard([frame, ...coming]) {
    const [tone, reason] = REASONS[frame.reason] ?? ["quiet", frame.reason];
    // A random frame scores the model, so its labeller must not be swayed by the model's answer.
    const guess = frame.grade && frame.reason !== "random" &&
      `model said ${frame.grade.label} ${percent(frame.grade.score, 0)}`;
    const origin = [frame.board ?? frame.name, frame.lot && `lot ${frame.lot}`, moment(frame.taken_s), guess];
    const key = (text) => h("kbd", { "aria-hidden": true }, text);
    return h("section.card", { "aria-label": "Frame" },
      h("header", badge(tone, reason), h(".aside", origin.filter(Boolean).join(" · "))),
      viewer(frame),
      may("operator") && h(".classes", recipe.classes.map((name, index) =>
        button([index < 9 && key(index + 1), name], () => void handle(() => label(name)), { kind: "class" }))),
      h(".spread",
        h(".coming", coming.slice(0, 6).map(({ id }) => h("img", { key: id, src: pictureOf(id), alt: "" }))),
        h(".actions.end",
          button(["Zoom", key("Z")], zoom, { "aria-pressed": state.zoomed }),
          may("operator") && button(["Undo", key("U")], undo),
          button(["Skip", key("S")], () => void handle(skip)))));
  }

  function emptyQueue() {
    const showSkipped = () => state.skipped.splice(0).reverse().forEach(putBack);
    const [belt] = recipe.belts;
    return h("section.card", empty("check", "Nothing to label",
      belt
        ? "Belts on this recipe send frames as they run. To get one now, take a snapshot on a belt's page."
        : "No belt runs this recipe yet. Change a belt's recipe on its page, or upload pictures.",
      linkButton(belt ? `Open ${belt}` : "Go to the fleet", belt ? beltAddress(belt) : "#/fleet"),
      state.skipped.length > 0 && button(`Show ${state.skipped.length} skipped`, showSkipped),
      may("operator") && state.passed.size > 0 && button("Undo", undo, { icon: "undo" })));
  }

  function view(data) {
    if (!recipe) return labelHeading("label", data);
    const train = async () => {
      await inTurn(() => post("trainings", undefined, { recipe: recipe.name }));
      location.hash = recipeAddress("models", recipe.name);
    };
    return [
      labelHeading("label", data),
      recipe.classes.length < 2 && notice("quiet", "To label rejects, this recipe needs classes for them. An admin can ",
        h("a", { href: recipeAddress("models", recipe.name) }, "add them under Models"), "."),
      h(".with-side",
        state.queue.length ? frameCard(state.queue) : emptyQueue(),
        h(".stack",
          card("Labelled so far", `${number(recipe.unlabelled)} unlabelled`,
            facts(recipe.classes.map((name) =>
              [[name, recipe.reject_classes.includes(name) && " (ejected)"], number(recipe.labelled[name])])),
            !recipe.can_train && h("small.muted", `Training needs ${labelsNeeded(recipe)}.`),
            may("operator") && button("Train now", train, { kind: "primary", disabled: !recipe.can_train })),
          may("operator") && uploadCard(recipe))),
    ];
  }

  const keys = { s: skip, arrowright: skip, u: undo, "Control+z": undo, z: zoom };
  for (let digit = 1; digit <= 9; digit++) keys[digit] = () => label(recipe?.classes[digit - 1]);
  return { title: "Label", everyMs: 2000, load, view, keys };
}
