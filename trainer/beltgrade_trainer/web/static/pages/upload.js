// Adding pictures, or whole folders of them, to a recipe.

import { may, newIntent, path, persist, post, remove, session } from "../api.js";
import { h, hooks } from "../dom.js";
import { count, moment, number, sentence } from "../format.js";
import { ask, button, card, field, fileButton, meter, notice, toast } from "../ui.js";

const PICTURE = /^[^.].*\.(png|jpe?g|bmp|tiff?|webp|p[gp]m)$/i;
const AT_ONCE = 3; // one is decoded while another is stored
const FAILURES_SHOWN = 20;

/** The nearest folder that is named like a class gives a picture its label. */
function classOf(file, classes) {
  const plain = (name) => name.normalize().trim().toLowerCase();
  return file.webkitRelativePath.split("/").slice(0, -1).reverse()
    .map((folder) => classes.find((name) => plain(name) === plain(folder))).find(Boolean);
}

// Not a page's own, since an upload goes on while other pages are looked at.
let progress = null;
let lot = "";

async function upload(files, { name: recipe, classes }) {
  const pictures = files.filter((file) => PICTURE.test(file.name));
  if (!pictures.length) throw new Error("There are no pictures among those files.");
  const [waiting, failures, warnings] = [pictures.values(), [], []];
  const common = { recipe, lot, upload: newIntent().key };
  let [stored, labelled, cutOff] = [0, 0, false];
  const work = async () => {
    for (const file of waiting) {
      if (cutOff) return;
      const label = classOf(file, classes);
      try {
        const { warning } = await persist(() => post("frames", file, { ...common, name: file.name, label }));
        if (warning) warnings.push(warning);
        stored += 1;
        labelled += Boolean(label);
      } catch ({ message, status }) {
        failures.push(message.includes(file.name) ? message : `${file.name}: ${message}`);
        cutOff ||= status === 0 || status === 401;
      }
      progress.done += 1;
      hooks.redraw();
    }
  };
  progress = { recipe, done: 0, total: pictures.length };
  await Promise.all(Array.from({ length: AT_ONCE }, work));
  progress = null;
  if (stored) toast(`Uploaded ${count(stored, "picture")}, ${labelled ? number(labelled) : "none"} with a label`);
  if (failures.length || warnings.length) {
    ask({
      title: failures.length ? `${count(pictures.length - stored, "picture")} not uploaded` : "These do not fit the belts",
      text: failures.length > 0 && "Choosing the same files again is safe: no picture is added twice.",
      body: [
        h("ul.plain", failures.slice(0, FAILURES_SHOWN).map((line) => h("li", line))),
        warnings.length > 0 && notice("warn", `${count(warnings.length, "picture")} of another size than the belts' own: ${warnings[0]}. ` +
          "A model that is trained on them will not suit those belts. You can undo the upload under Add pictures."),
      ],
    });
  }
  await hooks.reload();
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
    h("small.muted", "Use the belt's camera, light and tile size. Pictures in a folder that is named like a class get that label."),
    progress
      ? [meter(progress.done / progress.total, "info", "Uploaded"), `${number(progress.done)} of ${number(progress.total)}, to ${progress.recipe}`]
      : [
        field("Lot of these pictures", "lot", { value: lot, maxlength: 100, placeholder: "Optional, for honest scores", oninput: ({ target }) => (lot = target.value) }),
        h(".actions",
          fileButton("Pictures", (files) => upload(files, recipe), { multiple: true, accept: "image/*" }),
          fileButton("Folder", (files) => upload(files, recipe), { webkitdirectory: true })),
        uploads.map(past),
      ]);
}

addEventListener("beforeunload", (event) => progress && event.preventDefault());
