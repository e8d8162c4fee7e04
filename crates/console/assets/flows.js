// Tables of the history of flows and DNS lookups.

import { buildQuery } from "./api.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { getDeviceUrl, renderEmpty, renderSeverity, renderTable } from "./parts.js";

/** @import {History, HistoryFlow, Incident} from "./api.js" */

const UNANSWERED_STATES = new Map([
  ["S0", "no answer"],
  ["REJ", "refused"],
]);

/** The history page with these filters. @param {Parameters<typeof buildQuery>[0]} filters */
export const getHistoryUrl = (filters) => `#/history${buildQuery(filters)}`;

/** A link to a device's page, or to who else contacted a peer. */
function renderHost(/** @type {string} */ site, /** @type {History} */ history, /** @type {string} */ address) {
  const device = history.devices[address];
  const href = device ? getDeviceUrl(site, device.id) : getHistoryUrl({ peer: address });
  return h("a", { href, title: device ? address : "Who else contacted it?" }, device?.name ?? address);
}

/** @param {HistoryFlow} flow */
function describeFlow({ service, name, answer, protocol, port, state, bytes, count }) {
  const repeats = count && count > 1 ? `, ${format.number(count)} times` : "";
  if (service === "dns" && name) return `Looked up ${name}${answer ? `: ${answer}` : ""}${repeats}`;
  // The state is that of one flow, and others that are added up with it may have been answered.
  const outcome = (state === "REJ" || !bytes[1]) && UNANSWERED_STATES.get(state);
  const destination =
    protocol === 6 || protocol === 17 ? `${format.protocol(protocol)} ${port}` : format.protocol(protocol);
  return [destination, service, name, outcome].filter(Boolean).join(" · ") + repeats;
}

/**
 * The flows of `history` and the `incidents` in one table, newest first.
 * @param {string} id @param {string} site @param {History} history @param {Incident[]} incidents
 */
export function renderFlowTable(id, site, history, incidents = []) {
  const flowRows = history.flows.map((flow) => ({
    time: flow.start,
    cells: [
      renderHost(site, history, flow.src),
      renderHost(site, history, flow.dst),
      describeFlow(flow),
      `${flow.is_open ? "over " : ""}${format.duration(flow.duration)}`,
      flow.bytes.map(format.bytes).join(" / "),
    ],
  }));
  const incidentRows = incidents.map((incident) => ({
    time: incident.first_seen + 1,
    cells: [
      renderSeverity(incident.severity),
      format.host(incident.dst),
      h("a", { href: `#/incidents/${incident.number}` }, h("strong", {}, `${format.kind(incident.kind)} began`)),
      format.duration(incident.last_seen - incident.first_seen),
      incident.bytes.map(format.bytes).join(" / "),
    ],
  }));
  const rows = [...flowRows, ...incidentRows].sort((a, b) => b.time - a.time);
  if (!rows.length)
    return renderEmpty(history.next ? "No flow in the part searched so far." : "No flow in the history matches.");
  const titles = ["Time", "From", "To", "What", "Lasted#", "Sent / received#"];
  return renderTable(
    id,
    titles,
    rows.map(({ time, cells }) => [format.exactTime(time), ...cells]),
  );
}
