// Adding pictures, or whole folders of them, to a recipe.

import { may, newIntent, path, persist, post, remove, session } from "../api.js";
import { h, hooks } from "../dom.js";
import { count, moment, number, sentence } from "../format.js";
import { ask, button, card, field, fileButton, meter, notice, toast } from "../ui.js";

const USUAL_PICTURE = /\.(png|jpe?g)$/i;
const LABELS = /\.([ct]sv|xlsx|txt|(nd)?jsonl?|xml|ya?ml|names|labels)$/i;
const HEAD_BYTES = 32; // by these, the service knows a picture whatever it is called
const AT_ONCE = 3; // one is decoded while another is stored
const BOXES_AT_ONCE = 200;
const FAILURES_SHOWN = 20;

/** As much of a file as tells the service how the folder is laid out, in Base64. */
function excerpt(file) {
  if (USUAL_PICTURE.test(file.name) || !file.size) return "";
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",").pop());
    reader.onerror = () => reject(new Error(`${file.name} cannot be read. Close any program that has it open.`));
    reader.readAsDataURL(LABELS.test(file.name) ? file : file.slice(0, HEAD_BYTES));
  });
}

/** Each picture's label, lot, split and boxes, and the one depth of them all. */
async function planOf(byPath, title, recipe) {
  const files = [];
  for (const [name, file] of byPath) files.push([name, await excerpt(file)]);
  const listing = new Blob([JSON.stringify({ title, files: Object.fromEntries(files) })]);
  const plan = await persist(() => post("uploads/plan", listing, { recipe }));
  for (const folder of plan.depth_sample) {
    for (const name of folder.filter((one) => !/\.jpe?g$/i.test(one))) {
      // A damaged picture is reported when its own turn comes.
      const bits = await persist(() => post("uploads/depth", byPath.get(name))).catch(({ status }) => {
        if (!status) throw new Error("The service does not answer. Check the network.");
      });
      if (bits === null) break;
      if (bits > plan.geometry.bits) plan.geometry.bits = bits;
    }
  }
  return plan;
}

// Not a page's own, since an upload goes on while other pages are looked at.
let progress = null;
let lot = "";

async function upload(files, { name: recipe }) {
  const byPath = new Map(files.map((file) => [file.webkitRelativePath.replace(/^.*?\//, "") || file.name, file]));
  progress = { recipe, done: 0, total: files.length };
  hooks.redraw();
  try {
    await send(await planOf(byPath, files[0].webkitRelativePath.split("/")[0], recipe), byPath, recipe);
  } finally {
    progress = null;
    hooks.redraw();
  }
  await hooks.reload();
}

async function send({ pictures, layout, notes, geometry: { bits, mm_per_px, correction } }, byPath, recipe) {
  const [waiting, failures, warnings] = [pictures.values(), [], []];
  const common = { recipe, bits, mm_per_px, correction, upload: newIntent().key };
  let [stored, labelled, cutOff] = [0, 0, false];
  const work = async () => {
    for (const { boxes, ...picture } of waiting) {
      if (cutOff) return;
      const file = byPath.get(picture.name);
      try {
        const values = { ...common, ...picture, name: file.name, lot: picture.lot || lot };
        const { id, warning } = await persist(() => post("frames", file, values));
        for (let first = 0; first < boxes.length; first += BOXES_AT_ONCE) {
          const some = { boxes: boxes.slice(first, first + BOXES_AT_ONCE), upload: common.upload };
          await persist(() => post(path`frames/${id}/boxes`, some));
        }
        if (warning) warnings.push(warning);
        stored += 1;
        labelled += Boolean(picture.label || boxes.length);
      } catch ({ message, status }) {
        failures.push(message.includes(file.name) ? message : `${file.name}: ${message}`);
        cutOff ||= status === 0 || status === 401;
      }
      progress.done += 1;
      hooks.redraw();
    }
  };
  progress.total = pictures.length;
  await Promise.all(Array.from({ length: AT_ONCE }, work));
  if (stored) toast(`Uploaded ${count(stored, "picture")}, ${labelled ? number(labelled) : "none"} with a label. Read as ${layout}.`);
  if (failures.length || warnings.length || notes.length) {
    const title = warnings.length ? "These do not fit the belts" : `Read as ${layout}`;
    ask({
      title: failures.length ? `${count(pictures.length - stored, "picture")} not uploaded` : title,
      text: failures.length > 0 && "Choosing the same files again is safe: no picture is added twice.",
      body: [
        h("ul.plain", [...notes, ...failures].slice(0, FAILURES_SHOWN).map((line) => h("li", line))),
        warnings.length > 0 && notice("warn", `${count(warnings.length, "picture")} of another size than the belts' own: ${warnings[0]}. ` +
          "A model that is trained on them will not suit those belts. You can undo the upload under Add pictures."),
      ],
    });
  }
}

function undoUpload({ id, pictures }, undone) {
  ask({
    title: "Undo this upload?",
    text: `It removes ${count(pictures, "picture")}, and takes back the labels that it gave. Pictures that have been ` +
      "labelled since stay. Models that were trained on them do not change.",
    confirm: "Undo upload",
    danger: true,
    async action() {
      const { removed, kept } = await remove(path`uploads/${id}`);
      undone();
      toast(`Removed ${count(removed, "picture")}${kept ? `, and kept ${number(kept)}` : ""}`);
    },
  });
}

export function uploadCard(recipe, uploads, undone) {
  const past = (one) => h(".spread.ruled",
    h("small.muted", `${sentence(count(one.pictures, "new picture"))} from ${one.actor}, ${moment(one.started_s)}`),
    (may("admin") || one.actor === session.user.name) && button("Undo upload", () => undoUpload(one, undone), { kind: "small" }));
  return card("Add pictures", null,
    h("small.muted", "Use the belt's camera, light and tile size. Pictures in a folder that is named like a class get that label. A folder may also hold an index.csv, or be a YOLO, COCO or Label Studio export."),
    progress
      ? [meter(progress.done / progress.total, "info", "Uploaded"), `${number(progress.done)} of ${number(progress.total)}, to ${progress.recipe}`]
      : [
        field("Lot of these pictures", "lot", { value: lot, maxlength: 100, placeholder: "Optional, for honest scores", oninput: ({ target }) => (lot = target.value) }),
        h(".actions",
          fileButton("Pictures", (files) => upload(files, recipe), { multiple: true, accept: "image/*,.heic,.heif,.csv,.xlsx" }),
          fileButton("Folder", (files) => upload(files, recipe), { webkitdirectory: true })),
        uploads.map(past),
      ]);
}

addEventListener("beforeunload", (event) => progress && event.preventDefault());
