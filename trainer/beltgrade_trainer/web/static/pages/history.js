import { get, may, put } from "../api.js";
import { h } from "../dom.js";
import { moment } from "../format.js";
import { ask, button, card, choices, select, table } from "../ui.js";
import { labelHeading, pictureOf } from "./label.js";
import { pager } from "./paging.js";
import { loadRecipes } from "./recipes.js";

const SOURCES = { lab: "lab result", "lab limit": "new lab limit", upload: "upload", gallery: "was rejected", belt: "good product", undo: "undo" };

export function historyPage(parameters) {
  const pages = pager(25);
  let corrections = false;

  async function load() {
    const data = await loadRecipes(parameters.recipe);
    const changes = data.recipe && await get("labels", { recipe: data.recipe.name, corrections, ...pages.query() });
    return { ...data, changes };
  }

  function view(data) {
    const { recipe, changes } = data;
    const choose = (value) => {
      corrections = value;
      return pages.restart();
    };
    return [
      labelHeading("label/history", data),
      recipe && card("Label history", choices("Show", [[false, "All"], [true, "Corrections"]], corrections, choose),
        table([
          ["Frame", (row) => h("img.thumb", { src: pictureOf(row.frame_id), alt: `Frame ${row.frame_id}`, loading: "lazy" })],
          ["Change", (row) => [row.previous && h("span.muted", `${row.previous} → `), h("strong", row.label ?? "no label")]],
          ["Now", (row) => row.current ?? "no label"],
          ["By", (row) => [row.actor, SOURCES[row.source] && h("span.muted", ` · ${SOURCES[row.source]}`)]],
          ["When", (row) => moment(row.at_s), "when"],
          may("operator") && ["", (row) => h(".actions", button("Correct", () => correct(row, recipe), { kind: "small" }))],
        ], changes, corrections ? "No label has been corrected." : "Nothing has been labelled yet. Start in the queue."),
        pages.buttons(changes)),
    ];
  }

  return { title: "Label history", load, view };
}

function correct({ frame_id, current }, { classes }) {
  ask({
    title: `Correct frame ${frame_id}`,
    body: [
      h(".stage", h("img.whole", { src: pictureOf(frame_id), alt: "The frame" })),
      select("Label", "label", [...classes, ["", "No label"]], { value: current ?? "" }),
    ],
    confirm: "Save",
    action: ({ label }) => put(`frames/${frame_id}/label`, { label: label || null }),
  });
}
