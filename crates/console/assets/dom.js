// DOM construction. Every string becomes a text node or an attribute's value, and is never parsed as markup.

/** @typedef {Node | string | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[] | (Leaf | Leaf[])[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>} Attributes */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes A function is a listener. `false` and `null` omit the attribute.
 * @param {Child[]} children
 */
function initializeElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value !== null && value !== undefined)
      element.setAttribute(name, value === true ? "" : `${value}`);
  }
  setChildren(element, children);
  return element;
}

/** @param {Element} element @param {Child[]} children */
export function setChildren(element, children) {
  element.replaceChildren(...children.flat(2).flatMap((child) => (child ? [child] : [])));
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag @param {Attributes} attributes @param {Child[]} children
 */
export const h = (tag, attributes = {}, ...children) =>
  initializeElement(document.createElement(tag), attributes, children);

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export const svg = (tag, attributes, ...children) =>
  initializeElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** An element of index.html. @param {string} id */
export const getById = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

const ICONS = {
  overview: "M3 12h4l3-8 4 16 3-8h4",
  incidents: "M12 4 2.5 20h19zM12 10v4M12 17v.1",
  devices: "M7 7h10v10H7zM10 3v4M14 3v4M10 17v4M14 17v4M3 10h4M3 14h4M17 10h4M17 14h4",
  history: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M12 7v5l3 2",
  rules: "M12 3 4 6v6c0 4 3 8 8 9 5-1 8-5 8-9V6zM9 12l2 2 4-4",
  model: "M10 3h4v4h-4zM3 17h4v4H3zM17 17h4v4h-4zM12 7v5M5 17v-5h14v5",
  check: "m5 12 5 5 9-10",
  theme: "M20 14a8 8 0 1 1-10-10 7 7 0 0 0 10 10",
  back: "m14 6-6 6 6 6",
};

/** @param {keyof typeof ICONS} name */
export const renderIcon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: ICONS[name] }));
