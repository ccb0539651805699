// Labelling objects from a grid of crops. A labelled crop keeps its place until the whole sheet is
// done, so that nothing moves under a finger.

import { may, url } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { button, empty, toast } from "../ui.js";
import { keyHint, labelLayout, labelQueue } from "./labelling.js";
import { outline } from "./regions.js";

const LEAST_SCALE = 0.4;

const sideOf = ({ crop }) => Math.max(crop.right - crop.left, crop.bottom - crop.top);

export const cropOf = (objectId) => url(`objects/${objectId}.png`);

export function objectsPage(parameters) {
  const sheetSize = innerWidth > 700 ? 32 : 16;
  const queue = labelQueue("objects/queue", 3 * sheetSize, parameters.recipe);
  const chosen = new Set();
  const given = new Map(); // labels, by id
  let sheet = [];

  const isOpen = ({ id }) => !given.has(id);
  const open = () => sheet.filter(isOpen);
  const tiles = () => [...document.querySelectorAll(".crop")];
  const focusedAt = () => tiles().indexOf(document.activeElement);

  function fillSheet() {
    if (!open().length) startSheet([]);
    const more = queue.items.filter(({ id }) => !sheet.some((one) => one.id === id));
    sheet = [...sheet, ...more].slice(0, sheetSize);
  }

  function startSheet(items) {
    sheet = items;
    given.clear();
    chosen.clear();
  }

  function label(name) {
    const focused = sheet[focusedAt()];
    const items = open().filter((one) => (chosen.size ? chosen.has(one.id) : one === focused));
    if (!items.length) return toast("Choose some objects first", "quiet");
    if (!chosen.size) move(1);
    queue.label(items, name);
    for (const { id } of items) given.set(id, name);
    chosen.clear();
  }

  function undo() {
    const items = queue.undo();
    if (items.some(isOpen)) startSheet(items); // they were on an earlier sheet
    chosen.clear();
    for (const { id } of items) {
      given.delete(id);
      chosen.add(id);
    }
  }

  function skip() {
    queue.skip(open());
    startSheet([]);
  }

  function chooseRest() {
    if (chosen.size === open().length) chosen.clear();
    else for (const { id } of open()) chosen.add(id);
  }

  const move = (step) => tiles()[focusedAt() < 0 ? 0 : focusedAt() + step]?.focus();
  const columns = () => tiles().filter((tile, _, [first]) => tile.offsetTop === first.offsetTop).length;

  // Tiles are not keyed, so that the focus stays in the grid from one sheet to the next.
  function tile({ id, box, crop }) {
    // At one scale, as size often tells the classes apart. Only the smallest are enlarged.
    const scale = Math.max(LEAST_SCALE, sideOf({ crop }) / Math.max(...sheet.map(sideOf)));
    const onclick = () => given.has(id) || chosen.delete(id) || chosen.add(id);
    const name = `Object ${id}${given.has(id) ? `, labelled ${given.get(id)}` : ""}`;
    return h("button.stage.crop", { type: "button", "aria-label": name, "aria-pressed": chosen.has(id), "aria-disabled": given.has(id), onclick },
      h(".framed", { style: `--scale: ${scale}; --shape: ${(crop.right - crop.left) / (crop.bottom - crop.top)}` },
        h("img", { key: id, src: cropOf(id), alt: "" }), outline(box, crop)),
      given.has(id) && h("span.over.clipped", given.get(id)));
  }

  function grid() {
    return h("section.card", { "aria-label": "Objects" },
      h("header", h("h2", chosen.size ? `${count(chosen.size, "object")} chosen` : "Choose objects, then their class")),
      h(".crops", sheet.map(tile)),
      h(".stack.tight.pinned",
        queue.classButtons(label),
        h(".actions.end",
          may("operator") && button([chosen.size === open().length ? "Choose none" : "Choose the rest", keyHint("A")], chooseRest),
          may("operator") && button(["Undo", keyHint("U")], undo),
          button(["Skip the rest", keyHint("S")], skip))),
      h("div", { hidden: true }, queue.items.slice(0, 2 * sheetSize).map(({ id }) => h("img", { key: id, src: cropOf(id), alt: "" }))));
  }

  const nothing = () => h("section.card", empty("check", "No objects to label",
    queue.recipe.finds_objects
      ? "Objects are looked for in the frames that have no label, within a minute of their arrival."
      : "This recipe grades whole frames.",
    queue.skippedButton(), may("operator") && button("Undo", undo, { icon: "undo" })));

  function view(data) {
    fillSheet();
    return labelLayout("label/objects", data, sheet.length ? grid : nothing, () => startSheet((queue.items = [])));
  }

  const keys = {
    ...queue.classKeys(label),
    a: chooseRest,
    escape: () => chosen.clear(),
    s: skip,
    u: undo,
    "Control+z": undo,
    arrowleft: () => move(-1),
    arrowright: () => move(1),
    arrowup: () => move(-columns()),
    arrowdown: () => move(columns()),
  };
  return { title: "Label objects", everyMs: 2000, load: () => queue.load(open), view, keys };
}
