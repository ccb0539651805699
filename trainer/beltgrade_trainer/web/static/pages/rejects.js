// The gallery. It never refreshes by itself, or a click could land on a picture that has just moved.

import { get, may, put, query, remove, url } from "../api.js";
import { h, hooks } from "../dom.js";
import { count, inWords, measured, moment, number, percent, sentence, words } from "../format.js";
import { ask, badge, button, choices, empty, facts, heading, linkButton, notice, select, toast } from "../ui.js";
import { beltAddress } from "./belts.js";
import { pager } from "./paging.js";
import { outline, reasonName, wholeTile } from "./regions.js";

const PAGE_SIZE = 48;

export const rejectsAddress = (values) => `#/rejects${query(values)}`;

export function rejectsPage(parameters) {
  const { lot, board, start_s, end_s, reason } = parameters;
  const pages = pager(PAGE_SIZE);
  const marked = []; // for undo
  let rejects = [];
  let chosen = null;
  let sending = null; // the latest mark, which an undo must not overtake

  async function load() {
    const [gallery, belts, recipes] = await Promise.all([
      get("rejects", { lot, board, start_s, end_s, reason, ...pages.query() }), get("belts"), get("recipes"),
    ]);
    rejects = gallery.rejects.map((one) => ({ ...one, passing: passingClasses(recipes, one.recipe) }));
    chosen = rejects.find((one) => one.id === chosen?.id) ?? rejects[0];
    return { reasons: gallery.reasons, belts };
  }

  function show(changed) {
    for (const one of rejects) {
      if (changed.object_id == null ? one.picture_id === changed.picture_id : one.id === changed.id) one.learned_as = changed.learned_as;
      if (one.id === changed.id) one.good_by = changed.good_by;
    }
  }

  async function markGood(reject) {
    if (!reject || reject.good_by || !may("operator")) return;
    const send = ({ label }) => (sending = put(`rejects/${reject.id}/good`, { label }).then((changed) => {
      show(changed);
      marked.push(reject.id);
    }));
    if (reject.passing.length < 2 || reject.passing.includes(reject.grade.label)) return send({});
    ask({ title: "What was it?", body: select("Class", "label", reject.passing), confirm: "This was good", action: send });
  }

  /** Of this reject if it is marked, or else of the one that was marked last. */
  async function undo(reject) {
    await Promise.allSettled([sending]);
    const id = reject?.good_by && may("operator") ? reject.id : marked.at(-1);
    if (id == null) return toast("Nothing to undo", "quiet");
    show(await remove(`rejects/${id}/good`));
    if (marked.includes(id)) marked.splice(marked.indexOf(id), 1);
  }

  function move(step) {
    chosen = rejects[rejects.indexOf(chosen) + step] ?? chosen;
    document.getElementById(`reject-${chosen?.id}`)?.focus();
  }

  function rejectCard(reject) {
    const { id, grade, good_by } = reject;
    const key = (text) => reject === chosen && h("kbd", { "aria-hidden": true }, text);
    return h("article.tile.reject", { key: id, "aria-label": `Reject ${id}`, "aria-current": reject === chosen },
      h("button.stage", { id: `reject-${id}`, "aria-label": "Why was this rejected?", onclick: () => explain(reject), onfocus: () => (chosen = reject) },
        picture(reject, "crop", reject.crop)),
      h(".body",
        h(".spread.wraps", good_by ? badge("good", "Was good") : badge("bad", h("span.clipped", reject.reason === "class" ? grade.label : reasonName(reject.reason))), h("small.muted", strength(grade))),
        reject.limits.length > 0 && h("small", sentence(limitsText(reject))),
        h("small", moment(reject.taken_s)),
        h("small.muted.clipped", [reject.board, reject.lot && `lot ${reject.lot}`].filter(Boolean).join(" · ")),
        ["passed", "suppressed"].includes(reject.action) && h("small", h("span.warn", fate(reject))),
        good_by && h("small.muted", lesson(reject)),
        may("operator") && (good_by
          ? button(["Undo", key("U")], () => undo(reject), { kind: "small" })
          : button(["This was good", key("K")], () => markGood(reject), { kind: "small" }))));
  }

  function view({ reasons, belts }) {
    const go = (changes) => (location.hash = rejectsAddress({ ...parameters, ...changes }));
    const listed = reasons.filter((one) => !reason || one.reason === reason);
    const sum = (name) => listed.reduce((total, one) => total + one[name], 0);
    const period = start_s ? `${moment(start_s)} to ${moment(end_s)}` : "The last seven days";
    const names = new Set([...belts.map((belt) => belt.name), board].filter(Boolean));
    return [
      heading("Rejects", lot ? h("a", { href: `#/reports/lot${query({ lot })}` }, `Lot ${lot}`) : period,
        select("Belt", "board", [["", "All belts"], ...names], { value: board ?? "", onchange: ({ target }) => go({ board: target.value }) }),
        button("Refresh", pages.restart)),
      (reasons.length > 1 || reason) && h(".scroll",
        choices("Reason", [["", "All"], ...reasons.map((one) => [one.reason, reasonName(one.reason)])], reason ?? "", (value) => go({ reason: value }))),
      sum("pictures") < sum("rejects") && notice("quiet",
        `This is a sample: there are pictures of ${number(sum("pictures"))} of ${count(sum("rejects"), "reject")}. ` +
        "Boards limit how many they send, and old ones are deleted."),
      rejects.length
        ? h(".tiles.small", rejects.map(rejectCard))
        : empty("rejects", "No pictures of rejects", "They appear here a moment after a belt has rejected something.",
          query(parameters) && linkButton("Show all rejects", rejectsAddress())),
      pages.buttons(rejects),
    ];
  }

  const keys = {
    arrowleft: () => move(-1),
    arrowright: () => move(1),
    k: () => markGood(chosen),
    u: () => undo(chosen),
    "Control+z": () => undo(),
  };
  return { title: "Rejects", load, view, keys };
}

function passingClasses(recipes, name) {
  const recipe = recipes.find((one) => one.name === name);
  return recipe?.classes.filter((one) => !recipe.reject_classes.includes(one)) ?? [];
}

function picture({ id, grade }, name, view) {
  return h(".framed", { style: `--shape: ${(view.right - view.left) / (view.bottom - view.top)}` },
    h("img", { src: url(`rejects/${id}/${name}.png`), alt: "", loading: "lazy" }),
    grade.box && outline(grade.box, view, "reject"));
}

function strength({ reason, anomaly, score }) {
  if (reason === "anomaly") return `${number(anomaly, 1)}×`;
  return reason === "class" && percent(score, 0);
}

function fate({ action, suppressed_by }) {
  if (action === null) return "Counted in a neighbouring picture";
  if (action === "fired") return "Ejected";
  return suppressed_by ? `Not ejected: ${words(suppressed_by).toLowerCase()}` : "Not ejected";
}

const limitsText = ({ limits }) => limits.map(inWords).join(" and ");

function lesson({ limits, learned_as }) {
  if (limits.length) return "No label lifts a limit. An admin can change it under Models.";
  return learned_as ? "The next model learns it." : "Not learned while its picture holds another reject.";
}

/** Rows for `facts`. A size in pixels is left out if it is also known in mm. */
function measurementFacts(measurements) {
  const isRepeat = (name) => name.endsWith("_px") && "length_mm" in measurements;
  return Object.entries(measurements).filter(([name]) => !isRepeat(name)).map(([name, value]) => {
    const [what, unit = ""] = measured(name);
    return [sentence(what), `${number(value, 2)} ${unit}`];
  });
}

function why(reject) {
  const { reason, anomaly, label, score } = reject.grade;
  return {
    anomaly: `The marked place is unlike good product. It scores ${number(anomaly, 1)}, and anything above 1 is rejected.`,
    class: `It was graded ${label}, with a probability of ${percent(score, 0)}, and the recipe ejects that class.`,
    limit: reject.limits.length ? `The model ejects anything with ${limitsText(reject)}.` : "One of its measurements is outside the model's limits.",
    unfamiliar: "It is unlike all that the model was trained on, so it could not be passed as good.",
  }[reason] ?? `${reasonName(reason)}.`;
}

function explain(reject) {
  const { id, grade, board, lane, lot, recipe, model_id } = reject;
  ask({
    title: "Why was this rejected?",
    text: why(reject),
    body: [
      grade.box && h(".stage", picture(reject, "crop", reject.crop)),
      h("a.stage", { href: url(`rejects/${id}/tile.png`), target: "_blank", "aria-label": "Open the whole picture" },
        picture(reject, "tile", wholeTile(reject.size_px))),
      facts([
        ["Nozzle", fate(reject)],
        ["When", moment(reject.taken_s)],
        ["Belt", h("a", { href: beltAddress(board) }, board), `lane ${lane}`],
        lot && ["Lot", h("a", { href: `#/reports/lot${query({ lot })}` }, lot)],
        ["Recipe", model_id ? `${recipe}, model ${model_id}` : recipe],
        ...measurementFacts(grade.measurements),
        reject.good_by && ["Marked good by", reject.good_by],
      ]),
    ],
  });
}
