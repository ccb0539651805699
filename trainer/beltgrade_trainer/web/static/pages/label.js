import { may, url } from "../api.js";
import { h } from "../dom.js";
import { moment, percent } from "../format.js";
import { badge, button, empty, linkButton } from "../ui.js";
import { beltAddress } from "./belts.js";
import { keyHint, labelLayout, labelQueue } from "./labelling.js";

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

export function labelPage(parameters) {
  const queue = labelQueue("queue", QUEUE_LENGTH, parameters.recipe);
  const state = { zoomed: false, shape: 1, rows: 1 };
  const onShow = () => queue.items.slice(0, 1);
  const label = (name) => queue.items.length > 0 && queue.label(onShow(), name);
  const skip = () => queue.skip(onShow());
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
    return h("section.card", { "aria-label": "Frame" },
      h("header", badge(tone, reason), h(".aside", origin.filter(Boolean).join(" · "))),
      viewer(frame),
      queue.recipe.finds_objects && h("small.muted", "Every object in it gets the label. If they differ, skip it and use Objects."),
      queue.classButtons(label),
      h(".spread",
        h(".coming", coming.slice(0, 6).map(({ id }) => h("img", { key: id, src: pictureOf(id), alt: "" }))),
        h(".actions.end",
          button(["Zoom", keyHint("Z")], zoom, { "aria-pressed": state.zoomed }),
          may("operator") && button(["Undo", keyHint("U")], queue.undo),
          button(["Skip", keyHint("S")], skip))));
  }

  function emptyQueue() {
    const [belt] = queue.recipe.belts;
    return h("section.card", empty("check", "Nothing to label",
      belt
        ? "Belts on this recipe send frames as they run. To get one now, take a snapshot on a belt's page."
        : "No belt runs this recipe yet. Change a belt's recipe on its page, or upload pictures.",
      linkButton(belt ? `Open ${belt}` : "Go to the fleet", belt ? beltAddress(belt) : "#/fleet"),
      queue.skippedButton(),
      may("operator") && button("Undo", queue.undo, { icon: "undo" })));
  }

  const main = () => (queue.items.length ? frameCard(queue.items) : emptyQueue());
  const view = (data) => labelLayout("label", data, main, () => (queue.items = []));
  const keys = { ...queue.classKeys(label), s: skip, arrowright: skip, u: queue.undo, "Control+z": queue.undo, z: zoom };
  return { title: "Label", everyMs: 2000, load: () => queue.load(onShow), view, keys };
}
