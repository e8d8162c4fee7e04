// The search of the history of flows and DNS lookups.

import { get } from "../api.js";
import { h } from "../dom.js";
import { renderFlowTable } from "../flows.js";
import { createRegion } from "../live.js";
import { createPager, renderFilters, renderHeading, renderSelect, sites } from "../parts.js";

/** @import {History} from "../api.js" */

/** @param {string} name @param {string} label @param {import("../dom.js").Attributes} attributes */
const renderField = (name, label, attributes = {}) =>
  h("input", { name, placeholder: label, "aria-label": label, title: label, maxlength: 200, ...attributes });

/** @param {URLSearchParams} values */
export function renderHistoryPage(values) {
  const pager = createPager("history", values);
  const form = renderFilters("history", values, pager.reset, [
    renderField("device", "Device", { id: "search", type: "search" }),
    renderField("peer", "Peer's address or name", { type: "search" }),
    renderField("port", "Port", { type: "number", min: 0, max: 65_535 }),
    renderField("from", "From", { type: "datetime-local", step: 1 }),
    renderField("to", "To", { type: "datetime-local", step: 1 }),
    renderSelect("flows", "Added up by peer", [["each", "Each flow"]]),
  ]);
  /** @param {string} name */
  const getTime = (name) => Date.parse(values.get(name) ?? "") * 1000 || undefined;
  const site = sites.selected || values.get("site");
  const load = () =>
    get("history", {
      ...Object.fromEntries(["device", "peer", "port"].map((name) => [name, values.get(name)])),
      site,
      from: getTime("from"),
      to: getTime("to"),
      group: `${!values.get("flows")}`,
      before: pager.getCursor(),
    });
  /** @param {History} history */
  const render = (history) => [
    h("section", { class: "card" }, renderFlowTable("history", site || "local", history)),
    pager.renderButtons(history.next),
  ];
  return [renderHeading("History"), form, createRegion(load, render)];
}
