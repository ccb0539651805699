// The belt page's controls. A change counts only once the board itself has confirmed it.

import { get, may, path, post, put, query, remove } from "../api.js";
import { lineChart } from "../charts.js";
import { h } from "../dom.js";
import { NONE, count, number, percent, sentence, withUnit } from "../format.js";
import { ask, button, card, change, checkbox, facts, field, select, stat, toast } from "../ui.js";
import { unheard } from "./belts.js";
import { learnButton } from "./learning.js";

const POLL_MS = 200;
const PATIENCE_MS = 40000; // the longest that a command lives is 30 s
const ENOUGH_LABELS = 50;

async function confirmed(commandId) {
  for (let waited = 0; waited < PATIENCE_MS; waited += POLL_MS) {
    const { state, reason, board } = await get(`commands/${commandId}`);
    if (state === "done") return;
    if (state === "refused") throw new Error(`The board refused: ${reason}`);
    if (state === "expired") throw new Error(`No answer came from ${board}. Check its state before trying again.`);
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
  throw new Error("The board has not answered yet. Check its state before trying again.");
}

export async function command(name, action, details, message) {
  const { id } = await post(path`belts/${name}/${action}`, details);
  await change(confirmed(id), message);
}

export function takeSample(names) {
  ask({
    title: "Take a sample",
    text: "Have the bag ready. Frames are kept from the moment you start, and the lab's result will label them.",
    body: [
      select("Belt", "belt", names),
      field("Seconds of product", "seconds", { type: "number", min: 1, max: 600, value: 10, required: true }),
    ],
    confirm: "Start sampling",
    async action({ belt, seconds }) {
      const bag = await post(path`belts/${belt}/samples`, { seconds: Number(seconds) });
      await confirmed(bag.command_id);
      ask({
        title: "Write this on the bag",
        text: `Fill it from ${belt} for the next ${count(Number(seconds), "second")}. The lab needs this id in its results.`,
        body: h("p.bag-id", bag.id),
      });
    },
  });
}

export function beltActions(belt) {
  const { name } = belt;
  if (belt.state === "offline") return may("admin") && button("Retire belt", () => retire(name));
  if (!may("operator")) return null;
  const arm = () => ask({
    title: `Arm ${name}?`,
    text: "Its nozzles will fire at rejects. Check that nobody is working near them.",
    confirm: "Arm",
    action: () => command(name, "arm", { armed: true }, "Armed"),
  });
  return [
    learnButton({ board: name }),
    button("Take sample", () => takeSample([name]), { icon: "lab" }),
    button("Snapshot", () => command(name, "snapshot", undefined, "Sent to the labelling queue"), { icon: "camera" }),
    button("Test pulse", () => testPulse(belt)),
    // Stopping never waits for a question.
    belt.armed
      ? button("Disarm", () => command(name, "arm", { armed: false }, "Disarmed"), { kind: "danger" })
      : button("Arm", arm, { kind: "primary" }),
  ];
}

function testPulse({ name, lanes }) {
  ask({
    title: `Fire a test pulse on ${name}?`,
    text: "The nozzle blows once, even if the belt is disarmed.",
    body: [
      lanes > 1 && select("Lane", "lane", [...Array(lanes).keys()]),
      checkbox("Nobody is near the nozzle", "clear", { required: true }),
    ],
    confirm: "Fire",
    danger: true,
    action: ({ lane = 0 }) => command(name, "test-pulse", { lane: Number(lane), confirm: true }, "Pulse fired"),
  });
}

function retire(name) {
  ask({
    title: `Retire ${name}?`,
    text: "It leaves the fleet page and stops raising alarms. Its records stay in the reports.",
    confirm: "Retire",
    danger: true,
    async action() {
      await remove(path`belts/${name}`);
      location.hash = "#/fleet";
    },
  });
}

export function settingsCard(belt) {
  const { name } = belt;
  const edit = (what, onclick) => may("operator") &&
    button("Change", onclick, { kind: "small", "aria-label": `Change ${what}`, disabled: unheard(belt.state) });
  const chooseRecipe = async () => {
    const recipes = await get("recipes");
    const names = [...new Set([...recipes.map((recipe) => recipe.name), ...belt.recipes])];
    if (!names.length) return toast("There are no recipes yet. An admin can make one under Models.", "warn");
    const untrained = (one) => !belt.recipes.includes(one) && !recipes.find((recipe) => recipe.name === one).live_model_id;
    ask({
      title: `Change the recipe of ${name}`,
      text: "With a recipe that has no model yet, the belt ejects nothing and collects frames.",
      body: [
        select("Recipe", "recipe", names.map((one) => [one, untrained(one) ? `${one} (no model yet)` : one]),
          { value: names.includes(belt.recipe) ? belt.recipe : names[0] }),
        field("Lot", "lot", { maxlength: 100, value: belt.lot, hint: "Another product usually starts another lot." }),
      ],
      confirm: "Change recipe",
      async action({ recipe, lot }) {
        if (recipe !== belt.recipe) await command(name, "recipe", { recipe }, "Recipe changed");
        if (lot !== belt.lot) await setLot({ lot });
      },
    });
  };
  const setLot = ({ lot }) => command(name, "lot", { lot }, lot ? "Lot started" : "Lot ended");
  const chooseLot = () => ask({
    title: `Change the lot on ${name}`,
    body: field("Lot", "lot", { maxlength: 100, placeholder: belt.lot, hint: "Leave it empty to end the lot." }),
    confirm: "Change lot",
    action: setLot,
  });
  const chooseThroughput = () => ask({
    title: `Throughput of ${name}`,
    text: "It is only used to show the sensitivity's cost in kg/h.",
    body: field("kg/h", "rate", { type: "number", min: 0.001, step: "any", value: belt.kg_per_h }),
    confirm: "Save",
    action: ({ rate }) => put(path`belts/${name}/throughput`, { kg_per_h: rate ? Number(rate) : null }),
  });
  return card("In force", null, facts([
    ["Nozzles", belt.armed ? "Armed" : h("span.warn", "Disarmed")],
    ["Recipe", belt.recipe ?? "None", edit("recipe", chooseRecipe)],
    ["Lot", belt.lot ? h("a", { href: `#/reports/lot${query({ lot: belt.lot })}` }, belt.lot) : "None", edit("lot", chooseLot)],
    ["Throughput", belt.kg_per_h ? withUnit(belt.kg_per_h, "kg/h") : "Not set", edit("throughput", chooseThroughput)],
  ]));
}

export function sensitivityCard(belt, tradeOff, state) {
  if (!belt.model) return card("Sensitivity", null, h("p.muted", "It can be set once this belt has a model."));
  const inForce = Math.round(100 * belt.sensitivity);
  const chosen = state.sensitivity ?? inForce;
  const apply = async () => {
    await command(belt.name, "sensitivity", { sensitivity: chosen / 100 }, "Sensitivity applied");
    state.sensitivity = null;
  };
  const oninput = (event) => (state.sensitivity = Number(event.target.value));
  const setting = (step) => number(step / 100, 2);
  return card("Sensitivity", chosen === inForce ? setting(inForce) : `${setting(inForce)} → ${setting(chosen)}, not applied`,
    tradeOff?.settings
      ? costs(tradeOff, chosen, inForce)
      : h("p.muted", `Its cost cannot be shown. ${sentence(tradeOff?.reason ?? "")}.`),
    h("div",
      h("input", { type: "range", min: 0, max: 100, value: chosen, "aria-label": "Sensitivity", "aria-valuetext": setting(chosen), oninput }),
      h(".spread.muted", h("small", "Ejects less"), h("small", "Ejects more"))),
    tradeOff?.settings && h("small.muted", tradeOff.labelled < ENOUGH_LABELS
      ? `A rough guide: it rests on only ${count(tradeOff.labelled, "labelled frame")}.`
      : `Estimated from ${count(tradeOff.labelled, "labelled frame")}.`),
    chosen !== inForce && h(".actions.end",
      button("Reset", () => (state.sensitivity = null)),
      may("operator") && button("Apply", apply, { kind: "primary", disabled: unheard(belt.state) })));
}

function costs({ settings }, chosen, inForce) {
  const knowsBad = settings[0].bad_missed != null;
  const amount = (step, cost) => {
    const kg = settings[step][`${cost}_kg_h`];
    return kg == null ? percent(settings[step][cost]) : withUnit(kg, "kg/h", kg < 100 ? 1 : 0);
  };
  const costStat = (label, cost, product) => stat(label, amount(chosen, cost), chosen === inForce
    ? (settings[0].good_lost_kg_h == null ? "" : `${percent(settings[chosen][cost])} `) + `of ${product} product`
    : `now ${amount(inForce, cost)}`);
  return [
    h(".pair", costStat("Good lost", "good_lost", "good"),
      knowsBad ? costStat("Bad missed", "bad_missed", "bad") : stat("Bad missed", NONE, "none is labelled")),
    h(".short", lineChart({
      label: "Good product lost and bad product missed, against sensitivity",
      cursor: chosen,
      xLabel: (step) => number(step / 100, 2),
      yLabel: (share, exact) => percent(share, exact ? 1 : 0),
      series: [
        { name: "Good lost", tone: "info", values: settings.map((one) => one.good_lost) },
        knowsBad && { name: "Bad missed", tone: "warn", values: settings.map((one) => one.bad_missed) },
      ].filter(Boolean),
    })),
  ];
}
