// Builds elements, and brings those on the page up to date. Strings only ever become text.

const SVG = new Set(["svg", "g", "path", "line", "rect", "text", "circle", "title"]);
const EVENTS = /** @type {const} */ (["onclick", "oninput", "onsubmit"]);

/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

/**
 * `tag` may end in classes, as in `td.number`. `svg:a` is a link in a drawing.
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 * @returns {Element}
 */
export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element =
    SVG.has(name) || name.startsWith("svg:")
      ? document.createElementNS("http://www.w3.org/2000/svg", name.replace("svg:", ""))
      : document.createElement(name);
  element.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") Object.assign(element, { [key]: value });
    else if (value !== null && value !== undefined && value !== false) element.setAttribute(key, String(value));
  }
  element.append(...nodes(children));
  return element;
}

/**
 * @param {Child} child
 * @returns {Node[]}
 */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child === null || child === undefined || child === false) return [];
  return [child instanceof Node ? child : document.createTextNode(String(child))];
}

/** @param {Node} node */
function keyOf(node) {
  return `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;
}

/**
 * Changes only what differs, so that focus, selection and scrolling stay. An element with a `data-key` is never
 * reused for another, so a button that has the focus keeps its meaning.
 * @param {Element} parent
 * @param {Child} children
 */
export function update(parent, children) {
  const wanted = nodes(children);
  const keys = new Set(wanted.map(keyOf));
  [...parent.childNodes].filter((old) => !keys.has(keyOf(old))).forEach((old) => old.remove());
  wanted.forEach((fresh, place) => {
    const old = parent.childNodes[place];
    if (!old || keyOf(old) !== keyOf(fresh)) parent.insertBefore(fresh, old ?? null);
    else if (old instanceof Element && fresh instanceof Element) patch(old, fresh);
    else if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/**
 * @param {Element} old
 * @param {Element} fresh
 */
function patch(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (old instanceof HTMLElement && fresh instanceof HTMLElement) {
    Object.assign(old, Object.fromEntries(EVENTS.map((name) => [name, fresh[name]])));
  }
  if (old instanceof HTMLInputElement && old !== document.activeElement) old.value = old.defaultValue;
  update(old, [...fresh.childNodes]);
}
