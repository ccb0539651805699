import { get, may, post } from "../api.js";
import { h } from "../dom.js";
import { count, moment } from "../format.js";
import { ask, button, card, choices, select, table } from "../ui.js";
import { pictureOf } from "./label.js";
import { labelHeading } from "./labelling.js";
import { cropOf } from "./objects.js";
import { whyLeft } from "./outbox.js";
import { pager } from "./paging.js";
import { loadRecipes } from "./recipes.js";
import { searchBox } from "./reports.js";

const SOURCES = {
  lab: "lab result", "lab limit": "new lab limit", upload: "upload", gallery: "was rejected", belt: "good product",
  rename: "class renamed", undo: "undo",
};

const nameOf = ({ frame_id, object_id }) => (object_id ? `object ${object_id}` : `frame ${frame_id}`);
const sourceOf = ({ frame_id, object_id }) => (object_id ? cropOf(object_id) : pictureOf(frame_id));

export function historyPage(parameters) {
  const pages = pager(25);
  const filter = { corrections: false, search: "" };
  const chosen = new Map(); // rows, by what they label; the choice lasts from page to page

  async function load() {
    const data = await loadRecipes(parameters.recipe);
    const changes = data.recipe && await get("labels", { recipe: data.recipe.name, ...filter, ...pages.query() });
    return { ...data, changes };
  }

  function narrow(values) {
    Object.assign(filter, values);
    chosen.clear();
    return pages.restart();
  }

  function view(data) {
    const { recipe, changes } = data;
    if (!recipe) return labelHeading("label/history", data);
    const choose = (rows, on) => rows.forEach((row) => (on ? chosen.set(nameOf(row), row) : chosen.delete(nameOf(row))));
    const hasAll = changes.every((row) => chosen.has(nameOf(row)));
    const tick = (row) => h("label.check",
      may("operator") && h("input", {
        type: "checkbox", "aria-label": `Choose ${nameOf(row)}`, checked: chosen.has(nameOf(row)), onchange: ({ target }) => choose([row], target.checked),
      }),
      h("img.thumb", { class: row.object_id && "object", src: sourceOf(row), alt: nameOf(row), loading: "lazy" }));
    const nothing = filter.search ? "Nothing matches." : filter.corrections ? "No label has been corrected." : "Nothing has been labelled yet.";
    return [
      labelHeading("label/history", data),
      card("Label history",
        [
          searchBox("File, lot, person or label", (search) => narrow({ search })),
          choices("Show", [[false, "All"], [true, "Corrections"]], filter.corrections, (corrections) => narrow({ corrections })),
        ],
        may("operator") && changes.length > 0 && h(".actions",
          button(hasAll ? "Choose none" : "Choose all shown", () => choose(changes, !hasAll), { kind: "small" }),
          chosen.size > 0 && button(`Correct ${count(chosen.size, "label")}`,
            () => correct([...chosen.values()], recipe, () => chosen.clear()), { kind: "small primary" })),
        table([
          ["Picture", tick],
          ["From", (row) => [row.board ?? row.name, row.lot && h("span.muted", ` · lot ${row.lot}`)], "breaks"],
          ["Change", (row) => [row.previous && h("span.muted", `${row.previous} → `), h("strong", row.label ?? "no label")]],
          ["Now", (row) => row.current ?? "no label"],
          ["By", (row) => [row.actor, SOURCES[row.source] && h("span.muted", ` · ${SOURCES[row.source]}`)]],
          ["When", (row) => moment(row.at_s), "when"],
          may("operator") && ["", (row) => h(".actions", button("Correct", () => correct([row], recipe, () => choose([row], false)), { kind: "small" }))],
        ], changes, nothing),
        pages.buttons(changes)),
    ];
  }

  return { title: "Label history", load, view };
}

function correct(rows, { name, classes }, done) {
  const [first] = rows;
  ask({
    title: `Correct ${rows.length > 1 ? count(rows.length, "label") : nameOf(first)}`,
    body: [
      rows.length === 1 && h(".stage", h("img.whole", { src: sourceOf(first), alt: "The picture" })),
      select("Label", "label", [...classes, ["", "No label"]], { value: first.current ?? "" }),
    ],
    confirm: "Save",
    async action({ label }) {
      const seen = rows.map(({ frame_id, object_id, current }) => ({ frame_id, object_id, was: current }));
      const { changed, left } = await post("labels", { label: label || null, seen }, { recipe: name });
      done();
      if (left.length) throw Object.assign(new Error(`${count(changed, "label")} changed. Meanwhile ${whyLeft(left)}`), { status: 409 });
    },
  });
}
