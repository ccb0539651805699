// What the live picture and the gallery both show of a verdict: its reason, and its box.

import { h } from "../dom.js";
import { words } from "../format.js";

const REASONS = { anomaly: "Foreign body", class: "Reject class", limit: "Outside a limit", unfamiliar: "Unfamiliar" };

export const reasonName = (reason) => REASONS[reason] ?? words(reason);

/** Outlines `box` on a picture that shows the part `view` of a tile. Both are in the tile's pixels. */
export function outline(box, view, tone, text) {
  const across = (pixels) => `${(100 * pixels) / (view.right - view.left)}%`;
  const down = (pixels) => `${(100 * pixels) / (view.bottom - view.top)}%`;
  const sides = [down(box.top - view.top), across(view.right - box.right), down(view.bottom - box.bottom), across(box.left - view.left)];
  const isOnRight = box.left + box.right > view.left + view.right;
  return h(".region", { class: tone, style: `inset: ${sides.join(" ")}` }, text && h("span", { class: isOnRight ? "before" : null }, text));
}

export const wholeTile = ([height, width]) => ({ left: 0, top: 0, right: width, bottom: height });
