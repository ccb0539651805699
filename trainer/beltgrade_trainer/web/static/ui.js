// The parts that every page is made of.

import { h, hooks, render } from "./dom.js";
import { sentence } from "./format.js";
import { explain, oneAtATime, onePerTap } from "./working.js";

const ICONS = {
  fleet: "M4 4h7v7H4zM13 4h7v7h-7zM4 13h7v7H4zM13 13h7v7h-7z",
  rejects: "M4 8V4h4M16 4h4v4M20 16v4h-4M8 20H4v-4M9.5 9.5l5 5M14.5 9.5l-5 5",
  label: "M4 4h8l9 9-8 8-9-9zM8.5 8.5h.01",
  lab: "M9 3h6M10 3v6l-5.5 10a1.3 1.3 0 0 0 1.2 2h12.6a1.3 1.3 0 0 0 1.2-2L14 9V3M7.5 15h9",
  models: "M12 3l9 5-9 5-9-5zM3 12.5l9 5 9-5M3 17l9 5 9-5",
  reports: "M6 3h8l5 5v13H6zM14 3v5h5M9.5 13h6M9.5 17h6",
  settings: "M4 7h9M17 7h3M4 17h3M11 17h9M15 4.5v5M9 14.5v5",
  alarm: "M12 4l9.5 16h-19zM12 10v4.5M12 17.3v.01",
  check: "M5 12.5l4.5 4.5L19 7.5",
  camera: "M3 8h4l2-3h6l2 3h4v11H3zM12 10a3 3 0 1 0 0 6 3 3 0 0 0 0-6",
  download: "M12 4v11M7.5 11l4.5 4.5 4.5-4.5M5 20h14",
  upload: "M12 16V5M7.5 9L12 4.5 16.5 9M5 20h14",
  print: "M7 9V4h10v5M7 17H4V9h16v8h-3M7 14h10v6H7z",
  plus: "M12 5v14M5 12h14",
  undo: "M8 5L4 9l4 4M4 9h10a5 5 0 0 1 0 10h-3",
  search: "M10.5 4a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13M15.5 15.5L20 20",
};

export function icon(name) {
  return h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": true }, h("path", { d: ICONS[name] }));
}

export function heading(title, subtitle, ...actions) {
  return h("header.heading",
    h(".titles", h("h1", title), subtitle && h("p.muted", subtitle)),
    h(".actions", actions));
}

export function card(title, aside, ...body) {
  return h("section.card", { "aria-label": title },
    h("header", h("h2", title), aside && h(".aside", aside)), body);
}

/** A page or a card with nothing in it yet says what to do next. */
export function empty(iconName, title, advice, ...actions) {
  return h(".empty", icon(iconName), h("h3", title), h("p", advice), h(".actions", actions));
}

/** `tone` is good, warn, bad, info or quiet. The text carries the meaning; colour only repeats it. */
export const badge = (tone, text) => h("span.badge", { class: tone }, text);

export const notice = (tone, ...text) => h("p.notice", { class: tone }, text);

/** If `onclick` returns a promise, the button shows that it is working, and takes no clicks meanwhile. */
export function button(text, onclick, { kind, icon: iconName, ...props } = {}) {
  return h("button.button", { type: "button", class: kind, onclick: onePerTap(onclick), ...props }, iconName && icon(iconName), text);
}

export function linkButton(text, href, { kind, icon: iconName, ...props } = {}) {
  return h("a.button", { href, class: kind, ...props }, iconName && icon(iconName), text);
}

export function fileButton(text, onfiles, { kind, ...props } = {}) {
  const onchange = ({ target }) => {
    const files = [...target.files];
    target.value = ""; // so that choosing the same file again counts as a change
    return files.length && onfiles(files);
  };
  return h("label.button", { class: kind }, icon("upload"), text,
    h("input.unseen", { type: "file", onchange, ...props }));
}

export function tabs(items, current) {
  return h("nav.tabs", { "aria-label": "Sections" }, items.filter(Boolean).map(([text, href]) =>
    h("a", { href, "aria-current": text === current ? "page" : null }, text)));
}

export function choices(label, options, current, choose) {
  return h(".choices", { role: "group", "aria-label": label }, options.map(([value, text]) =>
    h("button", { type: "button", "aria-pressed": value === current, onclick: () => choose(value) }, text)));
}

export function stat(label, value, note, tone) {
  return h(".stat", h("span.muted", label), h("strong", { class: tone }, value), note && h("small.muted", note));
}

export function facts(rows) {
  return h("dl.facts", rows.filter(Boolean).map(([name, ...value]) => h("div", h("dt", name), h("dd", value))));
}

/** Columns are [heading, row => cell, class]. On a phone, each row becomes a small block. */
export function table(columns, rows, whenEmpty) {
  if (!rows.length) return h("p.muted.nothing", whenEmpty);
  const shown = columns.filter(Boolean);
  return h(".scroll", h("table.rows",
    h("thead", h("tr", shown.map(([name, , kind]) =>
      h("th", { scope: "col", class: kind }, name || h("span.unseen", "Actions"))))),
    h("tbody", rows.map((row) => h("tr", shown.map(([name, cell, kind]) =>
      h("td", { class: kind, "data-heading": name }, h("span", [cell(row)]))))))));
}

export function meter(share, tone, label) {
  const filled = Math.round(100 * Math.min(1, Math.max(0, share || 0)));
  return h(".meter", { role: "meter", "aria-label": label, "aria-valuenow": filled },
    h("div", { class: tone, style: `width: ${filled}%` }));
}

export function field(label, name, { hint, ...props } = {}) {
  return h("label.field", h("span", label), h("input", { name, autocomplete: "off", ...props }),
    hint && h("small.muted", hint));
}

/** Options are values, or [value, text] pairs. */
export function select(label, name, options, { hint, ...props } = {}) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return h("label.field", h("span", label),
    h("select", { name, "aria-label": label, ...props }, pairs.map(([value, text]) => h("option", { value }, text))),
    hint && h("small.muted", hint));
}

export function checkbox(label, name, props = {}) {
  return h("label.check", h("input", { type: "checkbox", name, ...props }), h("span", label));
}

export function form(className, submit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    const data = new FormData(event.target);
    return oneAtATime(event.target, () => submit(Object.fromEntries(data), data, event.target));
  };
  return h("form", { class: className, onsubmit }, children);
}

/**
 * Ask in a dialog. It stays open, with the reason, until `action(values, data, cancelled)` succeeds or
 * the user leaves. Cancel signals `cancelled`; an action that really stops throws `cancelled.reason`.
 */
export function ask({ title, text, body, confirm, danger, action }) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.setAttribute("aria-label", title);
  let running = null;
  const submit = async (values, data) => {
    const { signal } = (running = new AbortController());
    draw({});
    try {
      await action(values, data, signal);
      if (signal.aborted) toast("It was too late to cancel, so this was done", "bad");
      dialog.close();
    } catch (error) {
      const problem = explain(error, dialog);
      if (error === signal.reason) dialog.close();
      // What the dialog says no longer holds after a 409, so it cannot be confirmed again.
      if (dialog.open) draw({ problem, isOver: error.status === 409 });
      else toast(problem, error === signal.reason ? "quiet" : "bad");
    }
    running = null;
    hooks.reload();
  };
  const leave = () => {
    if (!running || running.signal.aborted) return dialog.close();
    running.abort(new Error("Cancelled. Nothing was changed."));
    draw({ warning: "The order has gone, and may still be carried out. Waiting to hear what came of it.", isOver: true });
  };
  const draw = ({ problem, warning, isOver = !action }) => render(dialog, form("stack", isOver ? () => {} : submit,
    h("h2", title), text && h("p.muted", text), body,
    warning && h("p.notice.warn", { role: "status" }, warning),
    problem && h("p.notice.bad", { role: "alert" }, problem),
    h(".actions.end",
      button(isOver ? "Close" : "Cancel", leave),
      !isOver && h("button.button", { class: danger ? "danger" : "primary" }, confirm))));
  dialog.oncancel = (event) => {
    event.preventDefault();
    leave();
  };
  dialog.onclose = () => dialog.remove();
  draw({});
  dialog.showModal();
}

/** Show a link or a token that the service does not keep. */
export function showOnce(title, text, secret) {
  const onfocus = (event) => event.target.select();
  ask({ title, text, body: field("Copy it now", "secret", { value: secret, readonly: true, class: "mono", onfocus }) });
}

export function toast(text, tone = "good") {
  const node = document.getElementById("toasts").appendChild(document.createElement("p"));
  node.className = `toast ${tone}`;
  node.textContent = sentence(text);
  node.onclick = () => node.remove();
  setTimeout(() => node.remove(), tone === "bad" ? 10000 : 4000);
}

/** Make a change, say so, and show the page as it now is, also if the change was refused. */
export async function change(request, message) {
  await Promise.resolve(request).catch((error) => {
    hooks.reload();
    throw error;
  });
  if (message) toast(message);
  await hooks.reload();
}
