import { get, may, path, post, remove } from "../api.js";
import { h, hooks } from "../dom.js";
import { NONE, count, duration, moment, number, sentence } from "../format.js";
import { badge, button, card, change, choices, empty, facts, fileButton, heading, notice, table, toast } from "../ui.js";
import { unheard } from "./belts.js";
import { takeSample } from "./controls.js";
import { labLimit } from "./recipes.js";

// In the order of the preview: what needs a person comes first.
const STATUSES = {
  unmatched: "bad", problem: "bad", changed: "warn", new: "good", "no result": "quiet", unchanged: "quiet",
};
const BAGS_SHOWN = 200;

export function labPage() {
  const state = { file: null, results: null, problem: null, waiting: false, limits: null };

  async function load() {
    const [bags, recipes] = await Promise.all([get("bags", { waiting: state.waiting, limit: BAGS_SHOWN }), get("recipes")]);
    const limits = JSON.stringify(recipes.map((recipe) => recipe.lab_limit));
    // Whoever sets the limit that their file was missing need not choose the file again.
    if (state.file && limits !== state.limits) await preview([state.file]);
    state.limits = limits;
    return { bags, recipes };
  }

  const close = () => Object.assign(state, { file: null, results: null, problem: null });

  async function preview([chosen]) {
    close();
    try {
      // A copy, so that what is imported is what was previewed even if the file is saved again.
      state.file = new File([await chosen.arrayBuffer()], chosen.name);
      state.results = await post("lab/preview", state.file, { name: chosen.name });
    } catch (error) {
      state.problem = error.message;
    }
  }

  async function sample() {
    const online = (await get("belts")).filter((belt) => !unheard(belt.state));
    if (online.length) takeSample(online.map((belt) => belt.name));
    else toast("No belt is online", "warn");
  }

  function previewCard({ file, results }) {
    const having = (status) => results.filter((result) => result.status === status);
    const changes = having("new").length + having("changed").length;
    const left = having("unmatched").length + having("problem").length;
    const shown = Math.max(left + having("changed").length, BAGS_SHOWN);
    const run = () => change(post("lab/import", file, { name: file.name }).then(close), `Imported ${count(changes, "bag")}`);
    const tally = Object.entries(STATUSES).map(([status, tone]) =>
      having(status).length > 0 && badge(tone, `${number(having(status).length)} ${status}`));
    return card(`Preview of ${file.name}`, tally,
      h(".spread.wraps",
        h("p.muted", changes ? "Nothing is changed until you import. " : "This file changes nothing. ",
          left > 0 && `${count(left, "row")} will be left out; correct the file and import it again.`),
        h(".actions", button("Cancel", close),
          button(`Import ${count(changes, "bag")}`, run, { kind: "primary", disabled: !changes }))),
      table([
        ["Row", (row) => (row.sheet ? `${row.sheet}, ${row.row}` : row.row)],
        ["Bag", (row) => h("span.mono", row.bag)],
        ["Status", (row) => badge(STATUSES[row.status], sentence(row.status))],
        ["Belt", (row) => row.board, "name"],
        ["Measured", (row) => (row.bound ? row.bound + row.measurement : row.measurement), "number"],
        ["From column", (row) => row.column],
        ["Label", (row) => row.label],
        ["Frames", (row) => row.frames, "number"],
        ["Note", (row) => row.note && sentence(row.note)],
      ], Object.keys(STATUSES).flatMap(having).slice(0, shown)),
      results.length > shown && h("small.muted", "The rest of the rows need no attention."));
  }

  function view({ bags, recipes }) {
    const choose = (waiting) => {
      state.waiting = waiting;
      return hooks.reload();
    };
    return [
      heading("Lab", "Results that arrive later label the frames that were kept for each bag.",
        may("operator") && [
          button("Take sample", sample, { icon: "lab" }),
          fileButton("Import results", preview, { kind: "primary", accept: ".csv,.tsv,.txt,.xlsx" }),
        ]),
      state.problem && notice("bad", state.problem),
      state.results && previewCard(state),
      h(".with-side", !bags.length && !state.waiting
        ? empty("lab", "No samples yet",
          "Take a sample while you fill a bag, and write its id on the bag. When the lab answers, import its " +
          "CSV or Excel file, with a “bag” column and either a “grade” or the recipe's measurement.")
        : card("Bags", choices("Show", [[false, "All"], [true, "Waiting for the lab"]], state.waiting, choose),
          bagTable(bags, "Every bag has its result."),
          bags.length === BAGS_SHOWN && h("small.muted", `These are the latest ${BAGS_SHOWN}. Lot reports list the rest.`)),
      recipes.length > 0 && card("Lab limits", null,
        h("small.muted", "A limit turns the lab's measurement into a class. A file of grades needs none."),
        facts(recipes.map((recipe) => [recipe.name, labLimit(recipe)])))),
    ];
  }

  return { title: "Lab", everyMs: 3000, load, view };
}

const failure = ({ id }) => h(".actions", badge("bad", "Failed"), may("operator") &&
  button("Remove", () => change(remove(path`bags/${id}`), `Bag ${id} removed`), { kind: "small" }));

export function bagTable(bags, whenEmpty) {
  return table([
    ["Bag", (bag) => h("strong.mono", bag.id)],
    ["Result", (bag) => (bag.label ? [bag.label, bag.measurement != null && h("span.muted", ` · ${bag.bound}${bag.measurement}`)] : badge("quiet", "Waiting"))],
    ["Belt", (bag) => bag.board, "name"],
    ["Recipe", (bag) => bag.recipe],
    ["Lot", (bag) => bag.lot || NONE, "name"],
    ["Taken", (bag) => `${moment(bag.start_s)}, for ${duration(bag.end_s - bag.start_s)}`, "when"],
    ["By", (bag) => bag.actor],
    ["Frames", (bag) => (bag.failed ? failure(bag) : number(bag.frames)), "number"],
  ], bags, whenEmpty);
}
