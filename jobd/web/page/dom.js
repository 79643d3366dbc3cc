// Building and updating the page. Strings only ever become text, so users' markup stays text.

const SVG_TAGS = new Set(["svg", "rect"]);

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
function printable(text) {
  const escape = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, escape);
}

/** Changes only what differs, so that focus, selection and a click under way all survive. */
export function show(id, ...children) {
  patchChildren(document.getElementById(id), element("div", {}, children));
}

function patchChildren(shown, wanted) {
  const children = [...wanted.childNodes];
  while (shown.childNodes.length > children.length) shown.lastChild.remove();
  children.forEach((child, at) => {
    const old = shown.childNodes[at];
    if (!old) shown.append(child);
    else if (!old.isEqualNode(child)) patch(old, child);
  });
}

function patch(shown, wanted) {
  if (shown instanceof Text || shown.nodeName !== wanted.nodeName) {
    shown.replaceWith(wanted);
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) shown.setAttribute(name, value);
  patchChildren(shown, wanted);
}
