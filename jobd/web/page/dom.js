// Building and updating the page. Strings only ever become text, so users' markup stays text.

const SVG_TAGS = new Set(["svg", "rect", "path"]);

/** Children are nodes, strings, or arrays of them. Those that are empty or false are left out. */
export function element(tag, attributes, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(Infinity).filter(Boolean)) {
    node.append(child instanceof Node ? child : printable(child));
  }
  return node;
}

/** Spells out what would be invisible, or would reorder the text around it. */
export function printable(text) {
  const escape = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, escape);
}

/**
 * Changes only what differs, so that focus, selection and a click under way all survive.
 * An element with a `data-key` only ever stands for the same thing, wherever it moves.
 */
export function show(id, ...children) {
  patchChildren(document.getElementById(id), element("div", {}, children));
}

/** Nodes without a key of their own are told apart by their order among those of their kind. */
function childrenByKey(parent) {
  const [children, seen] = [new Map(), new Map()];
  for (const child of parent.childNodes) {
    const kind = `${child.nodeName} ${child.dataset?.key ?? ""}`;
    seen.set(kind, (seen.get(kind) ?? 0) + 1);
    children.set(`${seen.get(kind)} ${kind}`, child);
  }
  return children;
}

function patchChildren(shown, wanted) {
  const [old, children] = [childrenByKey(shown), childrenByKey(wanted)];
  for (const [key, node] of old) if (!children.has(key)) node.remove();
  let place = shown.firstChild;
  for (const [key, child] of children) {
    const node = old.get(key) ?? child;
    if (!node.isEqualNode(child)) patch(node, child);
    // Moving a node would take the focus from it, so those that are in its way move later instead.
    if (node === place || node.contains(document.activeElement)) place = node.nextSibling;
    else shown.insertBefore(node, place);
  }
}

function patch(shown, wanted) {
  if (shown instanceof Text) {
    shown.data = wanted.data;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) shown.setAttribute(name, value);
  patchChildren(shown, wanted);
}
