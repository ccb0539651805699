// Adding pictures, or whole folders of them, to a recipe.

import { post } from "../api.js";
import { h, hooks } from "../dom.js";
import { count, number } from "../format.js";
import { ask, card, fileButton, meter, toast } from "../ui.js";

const PICTURE = /^[^.].*\.(png|jpe?g|bmp|tiff?|webp|p[gp]m)$/i;
const AT_ONCE = 3; // one is decoded while another is stored
const FAILURES_SHOWN = 20;

/** The nearest folder that is named like a class gives a picture its label. */
function classOf(file, classes) {
  const plain = (name) => name.normalize().trim().toLowerCase();
  return file.webkitRelativePath.split("/").slice(0, -1).reverse()
    .map((folder) => classes.find((name) => plain(name) === plain(folder))).find(Boolean);
}

/** Returns the card's view, which remembers an upload that is under way. */
export function uploader() {
  let progress = null;

  async function upload(files, { name: recipe, classes }) {
    const pictures = files.filter((file) => PICTURE.test(file.name));
    if (!pictures.length) throw new Error("There are no pictures among those files.");
    const [waiting, failures] = [pictures.values(), []];
    let [stored, labelled, cutOff] = [0, 0, false];
    const work = async () => {
      for (const file of waiting) {
        if (cutOff) return;
        const label = classOf(file, classes);
        try {
          await post("frames", file, { recipe, name: file.name, label });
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
    progress = { done: 0, total: pictures.length };
    await Promise.all(Array.from({ length: AT_ONCE }, work));
    progress = null;
    if (stored) toast(`Uploaded ${count(stored, "picture")}, ${labelled ? number(labelled) : "none"} with a label`);
    if (failures.length) {
      ask({
        title: `${count(pictures.length - stored, "picture")} not uploaded`,
        text: "Choosing the same files again is safe: no picture is added twice.",
        body: h("ul.plain", failures.slice(0, FAILURES_SHOWN).map((line) => h("li", line))),
      });
    }
    await hooks.reload();
  }

  return (recipe) => card("Add pictures", null,
    h("small.muted", "Use the belt's camera, light and tile size. Pictures in a folder that is named like a class get that label."),
    progress
      ? [meter(progress.done / progress.total, "info", "Uploaded"), `${number(progress.done)} of ${number(progress.total)}`]
      : h(".actions",
        fileButton("Pictures", (files) => upload(files, recipe), { multiple: true, accept: "image/*" }),
        fileButton("Folder", (files) => upload(files, recipe), { webkitdirectory: true })));
}
