// Pages describe themselves with h(), and render() changes only what differs, so focus, typing and
// scroll survive a refresh every second. Strings always become text nodes, never markup.

const SVG = "http://www.w3.org/2000/svg";
const LIVE_PROPERTIES = new Set(["value", "checked"]);
const drawn = new WeakMap();

/** Set by the shell: draw the page again, fetch its data again, and report a failure. */
export const hooks = { redraw() {}, reload() {}, fail() {} };

/** h("a.button.primary", { href, onclick }, "text", [more], condition && child) */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const props = children[0]?.constructor === Object ? { ...children.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return new Description(tag || "div", props, flatten(children));
}

class Description {
  constructor(tag, props, children) {
    Object.assign(this, { tag, props, children });
  }
}

// A hidden child keeps its place as empty text, so that its siblings are not rebuilt.
function flatten(children) {
  return children.flat(Infinity).map((child) => {
    if (child instanceof Description) return child;
    return child == null || child === false ? "" : String(child);
  });
}

export function render(parent, ...children) {
  patchChildren(parent, flatten(children));
}

function patchChildren(parent, children) {
  const keyOf = (node) => drawn.get(node)?.props.key;
  const old = [...parent.childNodes];
  const keyed = new Map(old.filter((node) => keyOf(node) != null).map((node) => [keyOf(node), node]));
  const unkeyed = old.filter((node) => keyOf(node) == null);
  const nodes = children.map((child) => {
    const key = child.props?.key;
    return patch(parent, key == null ? unkeyed.shift() : keyed.get(key), child);
  });
  const kept = new Set(nodes);
  for (const node of old) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patch(parent, node, child) {
  if (typeof child === "string") {
    if (!(node instanceof Text)) return new Text(child);
    if (node.data !== child) node.data = child;
    return node;
  }
  if (drawn.get(node)?.tag !== child.tag) {
    const inSvg = child.tag === "svg" || parent.namespaceURI === SVG;
    node = inSvg ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
  }
  const before = drawn.get(node)?.props ?? {};
  drawn.set(node, child);
  patchChildren(node, child.children);
  for (const name of Object.keys({ ...child.props, ...before })) {
    if (child.props[name] !== before[name]) setProperty(node, name, child.props[name]);
  }
  return node;
}

function setProperty(node, name, value) {
  if (name === "key") return;
  if (name.startsWith("on")) {
    node[name] = value ? (event) => void handle(() => value(event)) : null;
  } else if (name === "style") {
    // The content security policy forbids the style attribute, but not the style object.
    node.style.cssText = value ?? "";
  } else if (LIVE_PROPERTIES.has(name)) {
    node[name] = value ?? "";
  } else if (value == null || (value === false && !name.startsWith("aria-"))) {
    node.removeAttribute(name);
  } else {
    node.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : value);
  }
}

/** Run what the user asked for, drawing both when it starts and when it ends. */
export async function handle(action) {
  try {
    const pending = action();
    hooks.redraw();
    await pending;
  } catch (error) {
    hooks.fail(error);
  }
  hooks.redraw();
}
