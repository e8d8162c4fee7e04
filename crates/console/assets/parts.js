// Components that several pages share.

import { buildQuery } from "./api.js";
import { h, renderIcon } from "./dom.js";
import * as format from "./format.js";
import { refresh } from "./live.js";

/** @import {Action, Incident} from "./api.js" */
/** @import {Child} from "./dom.js" */

/** The selected site, which is empty for all sites, and the names of all sites. */
export const sites = { selected: sessionStorage.getItem("site") ?? "", names: /** @type {string[]} */ ([]) };

/** @param {string} title @param {Child[]} tools */
export const renderHeading = (title, ...tools) => h("div", { class: "heading" }, h("h1", {}, title), ...tools);

/** @param {string} title @param {Child} aside @param {Child[]} content */
export const renderCard = (title, aside, ...content) =>
  h("section", { class: "card" }, h("div", { class: "card-head" }, h("h2", {}, title), aside), ...content);

/** @param {string} text */
export const renderEmpty = (text) => h("p", { class: "empty" }, text);

/** @param {string} variant @param {string} text */
export const renderBadge = (variant, text) => h("span", { class: `badge ${variant}` }, text);

/** @param {number} level */
export const renderSeverity = (level) => renderBadge(`severity-${level}`, format.SEVERITIES[level - 1]);

/** @param {string[]} items */
export const renderChips = (items) =>
  h(
    "span",
    { class: "chips" },
    items.map((item) => h("code", {}, item)),
  );

/** A definition list that omits pairs without a value. @param {[string, Child][]} pairs */
export const renderProperties = (pairs) =>
  h(
    "dl",
    { class: "properties" },
    pairs.filter(([, value]) => value).map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );

/**
 * A table that scrolls horizontally if needed. A title that ends in `#` marks a numeric column.
 * @param {string} id @param {string[]} titles @param {Child[][]} rows
 */
export function renderTable(id, titles, rows) {
  const align = titles.map((title) => title.endsWith("#") && "number");
  const head = titles.map((title, index) => h("th", { scope: "col", class: align[index] }, title.replace("#", "")));
  /** @param {Child[]} row */
  const renderCells = (row) =>
    row.map((cell, index) => h("td", { class: align[index], "data-title": titles[index].replace("#", "") }, cell));
  const body = rows.map((row) => h("tr", {}, renderCells(row)));
  const element = h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
  return h("div", { class: "scroll", id, tabindex: 0, role: "group", "aria-label": id }, element);
}

/** @param {string} site @param {string} id */
export const getDeviceUrl = (site, id) => `#/devices/${encodeURIComponent(site)}/${encodeURIComponent(id)}`;

/** A badge with the site's name, if several sites are shown. @param {string} name */
export const renderSiteTag = (name) => sites.names.length > 1 && !sites.selected && renderBadge("site", name);

/** @param {Incident} incident */
export const renderStatus = ({ status, resolved }) =>
  resolved ? renderBadge("success", "Resolved") : renderBadge(`status-${status}`, format.STATUSES[status]);

/** @param {Incident} incident */
function renderIncidentRow(incident) {
  const title = [
    h("strong", {}, format.kind(incident.kind)),
    h("span", {}, format.host(incident.device)),
    renderSiteTag(incident.site),
  ];
  const link = h(
    "a",
    {
      class: `row incident is-${incident.status}`,
      id: `incident-${incident.number}`,
      href: `#/incidents/${incident.number}`,
    },
    renderSeverity(incident.severity),
    h(
      "span",
      { class: "row-main" },
      h("span", { class: "title" }, title),
      h("span", { class: "summary" }, incident.summary),
    ),
    h(
      "span",
      { class: "row-meta" },
      h("span", {}, incident.ongoing && renderBadge("ongoing", "Ongoing"), renderStatus(incident)),
      h("time", { title: format.exactTime(incident.opened) }, format.time(incident.opened)),
    ),
  );
  return h("li", {}, link);
}

/** @param {Incident[]} incidents @param {string} emptyText */
export const renderIncidentList = (incidents, emptyText) =>
  incidents.length ? h("ul", { class: "rows" }, incidents.map(renderIncidentRow)) : renderEmpty(emptyText);

/** The outcome of a request to block or unblock. @param {Action} action */
export function renderOutcome(action) {
  if (action.succeeded === null) return renderBadge("neutral", "Waiting for the sensor");
  return [
    action.succeeded ? renderBadge("success", "Done") : renderBadge("severity-2", "Not done"),
    " ",
    action.outcome,
  ];
}

/**
 * A form of filters whose values are stored in the URL, so that a filtered list can be bookmarked.
 * @param {string} path @param {URLSearchParams} values @param {() => void} onChange
 * @param {(HTMLInputElement | HTMLSelectElement)[]} fields
 */
export function renderFilters(path, values, onChange, fields) {
  for (const field of fields) field.value = values.get(field.name) ?? "";
  const input = () => {
    for (const field of fields) values.set(field.name, field.value);
    writeUrl(path, values);
    onChange();
  };
  return h("form", { class: "filters", role: "search", input, submit: (event) => event.preventDefault() }, fields);
}

/** @param {string} placeholder */
export const renderSearchField = (placeholder) =>
  h("input", {
    type: "search",
    name: "search",
    id: "search",
    placeholder: placeholder,
    "aria-label": placeholder,
    maxlength: 200,
  });

/** @param {string} name @param {string} anyLabel @param {string[][]} options */
export const renderSelect = (name, anyLabel, options) =>
  h(
    "select",
    { name, "aria-label": format.capitalize(name) },
    [["", anyLabel], ...options].map(([value, text]) => h("option", { value }, text)),
  );

/** @param {string} path @param {URLSearchParams} values */
const writeUrl = (path, values) => history.replaceState(null, "", `#/${path}${buildQuery(Object.fromEntries(values))}`);

/**
 * The pages of a list. The cursor of each visited page is kept in the URL's `pages`.
 * @param {string} path @param {URLSearchParams} values @param {string[]} labels Those of the two buttons.
 */
export function createPager(path, values, [previousLabel, nextLabel] = ["Newer", "Older"]) {
  const listCursors = () => (values.get("pages") ?? "").split("-").filter(Boolean).map(Number);
  /** @param {number[]} cursors */
  const goToPage = (cursors) => {
    values.set("pages", cursors.join("-"));
    values.delete("scroll");
    writeUrl(path, values);
    refresh();
    scrollTo(0, 0);
  };
  /** @param {number | null | false} next */
  const renderButtons = (next) =>
    h(
      "div",
      { class: "buttons" },
      listCursors().length > 0 &&
        h("button", { id: "previous", click: () => goToPage(listCursors().slice(0, -1)) }, previousLabel),
      next ? h("button", { id: "next", click: () => goToPage([...listCursors(), next]) }, nextLabel) : null,
    );
  return { getCursor: () => listCursors().at(-1), reset: () => goToPage([]), renderButtons };
}

/** When a row of a list is opened, adds the scroll position to the list's URL, and keeps that for the back link. */
export function rememberListPosition(/** @type {Event} */ event) {
  const [path, parameters] = location.hash.slice(2).split("?");
  if (!(event.target instanceof Element && event.target.closest("a.row")) || path.includes("/")) return;
  const values = new URLSearchParams(parameters);
  values.set("scroll", scrollY ? `${Math.round(scrollY)}` : "");
  writeUrl(path, values);
  sessionStorage.setItem(`list-${path}`, location.hash);
}

/** A link to the list `path`, as it was left. @param {string} path @param {string} title */
export const renderBackLink = (path, title) =>
  h("a", { class: "back", href: sessionStorage.getItem(`list-${path}`) ?? `#/${path}` }, renderIcon("back"), title);
