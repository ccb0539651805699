// Labels on their way to the service. Keys never wait for the network: changes are sent in order,
// and are kept in the tab's storage until they are answered, so that a reload loses none.

import { newIntent, post, session } from "../api.js";
import { h, hooks } from "../dom.js";
import { count } from "../format.js";
import { notice, toast } from "../ui.js";

const RETRY_MS = 2000;
const UNDO_DEPTH = 50;

let kept = null;
let sending = null;
let isStalled = false;

const storageKey = () => `labels by ${session.user.name}`;

/** `waiting` are the changes to send, and `given` the batches that can be undone. */
const box = () => (kept ??= JSON.parse(sessionStorage.getItem(storageKey())) ?? { holder: newIntent().key, waiting: [], given: [] });
const keep = () => session.user && sessionStorage.setItem(storageKey(), JSON.stringify(box()));

/** What the service knows this tab by, when it shares a queue out. */
export function holder() {
  keep();
  return box().holder;
}

/** `route` is the queue that the items came from. An object has a `frame_id`, and a frame only its own id. */
export function give(recipe, route, items, label) {
  const change = { recipe, route, items: items.map(({ grade, ...item }) => item), label, batch: newIntent().key };
  box().given = [...box().given.slice(1 - UNDO_DEPTH), change];
  enqueue(change);
}

/** Undo this tab's latest batch from that queue, and return its items. */
export function takeBack(recipe, route) {
  const { given } = box();
  const at = given.findLastIndex((one) => one.recipe === recipe && one.route === route);
  if (at < 0) return [];
  const [{ batch, items }] = given.splice(at, 1);
  enqueue({ recipe, batch, isUndo: true });
  return items;
}

export const unsavedIds = (route) => box().waiting.filter((one) => one.route === route).flatMap((one) => one.items.map(({ id }) => id));

export async function allSaved() {
  await send();
  if (box().waiting.length) throw new Error("Some labels are not saved yet. Check the network.");
}

export function savingNotice() {
  const changes = count(box().waiting.length, "change");
  if (isStalled) return notice("warn", `${changes} not saved yet. This tab keeps trying, so leave it open.`);
  return h("small.muted", box().waiting.length ? `Saving ${changes}…` : "All labels are saved.");
}

function enqueue(change) {
  box().waiting.push(change);
  keep();
  send();
}

function send() {
  if (session.user && box().waiting.length) sending ??= sendAll().finally(() => (sending = null));
  return sending;
}

async function sendAll() {
  const { waiting } = box();
  while (waiting.length) {
    try {
      await sendOne(waiting[0]);
    } catch (error) {
      isStalled = error.unanswered || error.status >= 500 || error.status === 401;
      if (isStalled) return hooks.redraw();
      hooks.fail(error);
    }
    isStalled = false;
    waiting.shift();
    keep();
    hooks.redraw();
  }
  hooks.reload();
}

// Both do no harm twice, as after an answer was lost.
async function sendOne({ recipe, batch, isUndo, items, label }) {
  if (isUndo) return post("labels/undo", undefined, { recipe, batch });
  const seen = items.map(({ id, frame_id }) => (frame_id ? { frame_id, object_id: id } : { frame_id: id }));
  const { left } = await post("labels", { label, batch, seen }, { recipe });
  if (left.length) toast(`Not labelled ${label}: ${whyLeft(left)}`, "bad");
}

export const whyLeft = ([first, ...rest]) => `${first}${rest.length ? `, and ${rest.length} more like it` : ""}.`;

setInterval(send, RETRY_MS);
addEventListener("beforeunload", (event) => kept?.waiting.length && event.preventDefault());
