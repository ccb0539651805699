// The belt page's controls. A change counts only once the board itself has confirmed it.

import { get, may, path, put, query, remove } from "../api.js";
import { lineChart } from "../charts.js";
import { h } from "../dom.js";
import { NONE, count, number, percent, sentence, withUnit, words } from "../format.js";
import { ask, button, card, checkbox, facts, field, notice, select, stat, toast } from "../ui.js";
import { unheard } from "./belts.js";
import { command, order } from "./commands.js";
import { learnButton } from "./learning.js";

const ENOUGH_LABELS = 50;

export function takeSample(names) {
  ask({
    title: "Take a sample",
    text: "Have the bag ready. Frames are kept from the moment you start, and the lab's result will label them.",
    body: [
      select("Belt", "belt", names),
      field("Seconds of product", "seconds", { type: "number", min: 1, max: 600, value: 10, required: true }),
    ],
    confirm: "Start sampling",
    async action({ belt, seconds }, _, cancelled) {
      const bag = await order(belt, "samples", { seconds: Number(seconds) }, cancelled);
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
  if (!may("operator") || unheard(belt.state)) return null;
  const arm = () => ask({
    title: `Arm ${name}?`,
    text: "Its nozzles will fire at rejects. Check that nobody is working near them.",
    confirm: "Arm",
    action: (_values, _, cancelled) => command(name, "arm", { armed: true, was: { recipe: belt.recipe } }, "Armed", cancelled),
  });
  return [
    learnButton({ board: name }),
    button("Take sample", () => takeSample([name]), { icon: "lab" }),
    button("Snapshot", () => command(name, "snapshot", undefined, "The next frame goes to the labelling queue"), { icon: "camera" }),
    button("Test pulse", () => testPulse(belt)),
    // Stopping never waits for a question, or for the answer to an Arm.
    belt.armed || belt.waiting.some((order) => order.action === "arm")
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
    action: ({ lane = 0 }, _, cancelled) => command(name, "test-pulse", { lane: Number(lane), confirm: true }, "Pulse fired", cancelled),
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
  const edit = (what, onclick, verb = "Change") => may("operator") &&
    button(verb, onclick, { kind: "small", "aria-label": `${verb} ${what}`, disabled: unheard(belt.state) });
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
      async action({ recipe, lot }, _, cancelled) {
        const was = { recipe: belt.recipe, lot: belt.lot };
        if (recipe === belt.recipe) return setLot(lot, was, cancelled);
        await command(name, "recipe", { recipe, was }, "Recipe changed", cancelled);
        // Too late to cancel by now: the new product must not run under the old lot.
        if (lot.trim() && lot.trim() !== belt.lot) await setLot(lot, { lot: belt.lot });
      },
    });
  };
  // Only End lot ends one. The same name is still sent, so that somebody else's change is noticed.
  const setLot = (typed, was, cancelled) => {
    const lot = typed.trim() || belt.lot;
    const unchanged = lot ? `Lot ${lot} goes on` : "No lot was started";
    return command(name, "lot", { lot, was }, lot === belt.lot ? unchanged : `Lot ${lot} started`, cancelled);
  };
  const chooseLot = () => ask({
    title: `Change the lot on ${name}`,
    body: field("Lot", "lot", { maxlength: 100, value: belt.lot, onfocus: (event) => event.target.select() }),
    confirm: "Change lot",
    action: ({ lot }, _, cancelled) => setLot(lot, { lot: belt.lot }, cancelled),
  });
  const endLot = () => ask({
    title: `End lot ${belt.lot}?`,
    text: `What ${name} sorts from then on is in no lot's report.`,
    confirm: "End lot",
    action: (_values, _, cancelled) => command(name, "lot", { lot: "", was: { lot: belt.lot } }, "Lot ended", cancelled),
  });
  const chooseThroughput = () => ask({
    title: `Throughput of ${name}`,
    text: "It is only used to show the sensitivity's cost in kg/h.",
    body: field("kg/h", "kg_per_h", { type: "number", min: 0.001, step: "any", value: belt.kg_per_h }),
    confirm: "Save",
    action: ({ kg_per_h }) => put(path`belts/${name}/throughput`, { kg_per_h: kg_per_h ? Number(kg_per_h) : null }),
  });
  const hindrance = { dry_run: "in a dry run", fault: "with a fault", collecting: "but only collecting" }[belt.state];
  const armed = hindrance ? h("span.warn", `Armed, ${hindrance}`) : "Armed";
  const wishes = [...new Set(belt.waiting.map(({ action, actor }) => `${words(action).toLowerCase()}, by ${actor}`))];
  return card(unheard(belt.state) ? "Last known settings" : "In force", null, facts([
    ["Nozzles", belt.armed ? armed : h("span.warn", "Disarmed")],
    ["Recipe", belt.recipe ?? "None", edit("recipe", chooseRecipe)],
    ["Lot", belt.lot ? h("a", { href: `#/reports/lot${query({ lot: belt.lot })}` }, belt.lot) : "None",
      belt.lot && edit("lot", endLot, "End"), edit("lot", chooseLot)],
    ["Throughput", belt.kg_per_h ? withUnit(belt.kg_per_h, "kg/h") : "Not set", edit("throughput", chooseThroughput)],
  ]), wishes.length > 0 && notice("info", `Ordered, but not yet confirmed by the board: ${wishes.join("; ")}.`));
}

export function sensitivityCard(belt, tradeOff, state) {
  if (!belt.model) return card("Sensitivity", null, h("p.muted", "It can be set once this belt has a model."));
  const inForce = Math.round(100 * belt.sensitivity);
  const chosen = state.sensitivity ?? inForce;
  const apply = () => command(belt.name, "sensitivity", { sensitivity: chosen / 100, was: state.sensitivityWas }, "Sensitivity applied")
    .finally(() => (state.sensitivity = null));
  const oninput = (event) => {
    state.sensitivity = Number(event.target.value);
    state.sensitivityWas = { recipe: belt.recipe, sensitivity: belt.sensitivity };
  };
  const setting = (step) => number(step / 100, 2);
  return card("Sensitivity", chosen === inForce ? setting(inForce) : `${setting(inForce)} → ${setting(chosen)}, not applied`,
    tradeOff?.settings
      ? costs(tradeOff, chosen, inForce)
      : h("p.muted", `Its cost cannot be shown. ${sentence(tradeOff?.reason ?? "")}.`),
    h("div",
      h("input", { type: "range", min: 0, max: 100, value: chosen, "aria-label": "Sensitivity", "aria-valuetext": setting(chosen), oninput }),
      h(".spread.muted", h("small", "Ejects less"), h("small", "Ejects more"))),
    tradeOff?.settings && h("small.muted", tradeOff.labelled < ENOUGH_LABELS
      ? `A rough guide: it rests on only ${count(tradeOff.labelled, "labelled frame")}. Dashes show the 95% range.`
      : `Estimated from ${count(tradeOff.labelled, "labelled frame")}. Dashes show the 95% range.`),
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
  const range = (cost) => settings[chosen][`${cost}_range`].map((share) => percent(share)).join(" to ");
  const costStat = (label, cost, product) => stat(label, amount(chosen, cost),
    `${range(cost)} of ${product} product` + (chosen === inForce ? "" : `; now ${amount(inForce, cost)}`));
  const curves = (name, tone, cost) => [
    { name, tone, values: settings.map((one) => one[cost]) },
    ...[0, 1].map((end) => ({ tone, style: "dashed", values: settings.map((one) => one[`${cost}_range`][end]) })),
  ];
  return [
    h(".pair", costStat("Good lost", "good_lost", "good"),
      knowsBad ? costStat("Bad missed", "bad_missed", "bad") : stat("Bad missed", NONE, "none is labelled")),
    h(".short", lineChart({
      label: "Good product lost and bad product missed, against sensitivity",
      cursor: chosen,
      xLabel: (step) => number(step / 100, 2),
      yLabel: (share, exact) => percent(share, exact ? 1 : 0),
      series: [...curves("Good lost", "info", "good_lost"), ...(knowsBad ? curves("Bad missed", "warn", "bad_missed") : [])],
    })),
  ];
}
