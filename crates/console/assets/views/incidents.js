// The list of incidents.

import { get } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { createRegion } from "../live.js";
import {
  createPager,
  renderFilters,
  renderHeading,
  renderIncidentList,
  renderSearchField,
  renderSelect,
  sites,
} from "../parts.js";

/** @import {Incident} from "../api.js" */

const PAGE_SIZE = 50;

/** @param {URLSearchParams} values */
export function renderIncidentsPage(values) {
  const pager = createPager("incidents", values);
  const severities = format.SEVERITIES.map((name, index) => [`${index + 1}`, name]);
  const kind = renderSelect("kind", "Any kind", [...format.KINDS]);
  const form = renderFilters("incidents", values, pager.reset, [
    renderSearchField("Search by name, address, port or id"),
    renderSelect("status", "Any status", Object.entries(format.STATUSES)),
    renderSelect("severity", "Any severity", severities),
    kind,
    renderSelect("ongoing", "Ongoing or over", [
      ["true", "Ongoing"],
      ["false", "Over"],
    ]),
  ]);

  const load = () =>
    get("incidents", {
      ...Object.fromEntries(values),
      pages: null,
      scroll: null,
      site: values.get("site") ?? sites.selected,
      before: pager.getCursor(),
      limit: PAGE_SIZE + 1,
    });
  /** @param {{incidents: Incident[]}} data */
  const render = ({ incidents }) => {
    // A custom model can report kinds that are not built in.
    for (const name of new Set(incidents.map((incident) => incident.kind))) {
      if (![...kind.options].some((option) => option.value === name)) kind.append(h("option", { value: name }, name));
    }
    const isFiltered = [...values.values()].some(Boolean);
    const list = renderIncidentList(
      incidents.slice(0, PAGE_SIZE),
      isFiltered ? "No incident matches." : "No incident so far.",
    );
    const next = incidents.length > PAGE_SIZE && incidents[PAGE_SIZE - 1].number;
    return [h("section", { class: "card flush" }, list), pager.renderButtons(next)];
  };
  return [renderHeading("Incidents"), form, createRegion(load, render)];
}
