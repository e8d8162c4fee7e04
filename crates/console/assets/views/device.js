// One device: what it is, what it serves, what it did, and the operator's actions on it.

import { get, post } from "../api.js";
import { openDialog } from "../dialogs.js";
import { h } from "../dom.js";
import { getHistoryUrl, renderFlowTable } from "../flows.js";
import * as format from "../format.js";
import { createRegion, runAction } from "../live.js";
import {
  renderBackLink,
  renderBadge,
  renderCard,
  renderChips,
  renderEmpty,
  renderHeading,
  renderIncidentList,
  renderOutcome,
  renderProperties,
  renderSelect,
  renderTable,
} from "../parts.js";
import { getDisplayName, renderBaselineProgress, renderDeviceBadges } from "./devices.js";

/** @import {Action, Device, History, Incident} from "../api.js" */
/** @typedef {Device & {incidents: Incident[], obstacle: string?}} DeviceDetail */

/** The API lists at most this many of a device's incidents. */
const MAX_INCIDENTS = 50;
const TIMELINE_ROWS = 40;

/** @param {string} site @param {string} id */
const getPath = (site, id) => `devices/${encodeURIComponent(site)}/${encodeURIComponent(id)}`;

/** @param {string} name @param {string} text */
function saveFile(name, text) {
  const href = URL.createObjectURL(new Blob([text]));
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
  return `Saved ${name}. Review it before you use it.`;
}

/** @param {DeviceDetail} device */
async function openMergeDialog(device) {
  /** @type {Device[]} */
  const devices = (await get("devices", { site: device.site })).devices;
  const options = devices
    .filter(({ id }) => id !== device.id)
    .map((other) => [other.id, `${getDisplayName(other)} (${other.id})`]);
  const select = renderSelect("device", "Choose a device", options);
  select.required = true;
  const content = [h("p", {}, "Use this if one device has two MAC addresses. It can be undone."), select];
  openDialog("Merge another device into this one", content, "Merge", async (values) => {
    await post(getPath(device.site, `${values.get("device")}`), { merge_into: device.id });
    return "Merged.";
  });
}

/** @param {DeviceDetail} device */
function renderActions(device) {
  const [path, fileName] = [getPath(device.site, device.id), device.id.replaceAll(":", "-")];
  const rename = () => {
    const input = h("input", {
      name: "name",
      value: device.name,
      maxlength: 80,
      placeholder: "The name that it gives itself",
    });
    openDialog("Name this device", h("label", {}, "Name", input), "Save", (values) =>
      post(path, { name: values.get("name") }).then(() => "Renamed."),
    );
  };
  const relearn = () => {
    const text =
      "Its baseline is discarded, and it is not checked for anomalies until it is learned again. Do this after an update, and only if you trust the device.";
    openDialog("Learn this device again", h("p", {}, text), "Relearn", () =>
      post(`${path}/relearn`, {}).then(() => "Asked the sensor to learn it again."),
    );
  };
  const markKnown = () => runAction(() => post(path, { known: !device.known }).then(() => "Saved."));
  const saveMud = () =>
    runAction(async () => saveFile(`${fileName}.json`, JSON.stringify(await get(`${path}/mud`), null, 2)));
  const saveRules = () => runAction(async () => saveFile(`${fileName}.nft`, (await get(`${path}/nftables`)).rules));
  const obstacle = device.obstacle && format.capitalize(device.obstacle);
  return h(
    "div",
    { class: "actions" },
    h(
      "div",
      {},
      h("button", { id: "rename", click: rename }, "Rename…"),
      h("button", { id: "known", "aria-pressed": `${device.known}`, click: markKnown }, "Known"),
      h("button", { id: "merge", click: () => runAction(() => openMergeDialog(device).then(() => "")) }, "Merge…"),
    ),
    h(
      "div",
      {},
      h("button", { id: "relearn", disabled: Boolean(obstacle), title: obstacle, click: relearn }, "Relearn…"),
      h("button", { id: "mud", click: saveMud }, "MUD profile"),
      h("button", { id: "nftables", click: saveRules }, "nftables rules"),
    ),
  );
}

/** @param {DeviceDetail} device @param {Action | undefined} relearning */
function renderIdentity(device, relearning) {
  const parts = device.merged.map((id) => {
    const click = () => runAction(() => post(getPath(device.site, id), { merge_into: "" }).then(() => "Separated."));
    return h("div", {}, `${id} `, h("button", { id: `separate-${id}`, class: "small", click }, "Separate"));
  });
  const properties = renderProperties([
    ["Vendor", device.vendor],
    ["Model", device.model],
    ["Role", format.capitalize(device.roles.join(", "))],
    ["Addresses", device.addresses.map((address) => h("div", {}, address))],
    ["MAC address", device.mac],
    ["Merged", parts.length > 0 && parts],
    ["In clear text", device.clear_text.join(", ")],
    ["Behaves like", device.general ? "A phone or computer" : "An appliance"],
    ["First seen", format.time(device.first_seen)],
    ["Last seen", format.time(device.last_seen)],
    ["Flows begun", format.number(device.flows)],
    ["Baseline", renderBaselineProgress(device)],
  ]);
  const learning =
    device.is_learning && h("p", { class: "note" }, "Attacks are found already; anomalies once it is learned.");
  return renderCard(
    "Device",
    null,
    properties,
    learning,
    relearning && h("p", { class: "note" }, renderOutcome(relearning)),
  );
}

/** @param {DeviceDetail} device */
function renderServedServices({ serves }) {
  const rows = serves.map(({ protocol, port, name, clients, has_more_clients: hasMore, is_exposed: isExposed }) => [
    `${protocol}/${port} ${name}`,
    [isExposed && renderBadge("severity-2", "The Internet"), " ", renderChips(clients), hasMore && " and more"],
  ]);
  return renderCard(
    "What it serves",
    null,
    rows.length ? renderTable("serves", ["Service", "Used by"], rows) : renderEmpty("Nothing so far."),
  );
}

/** @param {[DeviceDetail, History, {actions: Action[]}]} data */
function render([device, history, { actions }]) {
  /** @param {string} title @param {string[]} names @param {number} total */
  const renderNameCard = (title, names, total) =>
    renderCard(
      title,
      total > names.length && h("small", {}, `The first ${names.length} of ${format.number(total)}`),
      names.length ? renderChips(names) : renderEmpty("None so far."),
    );
  const filters = { site: device.site, device: device.id };
  const allIncidents = h("a", { href: getIncidentsUrl(filters) }, `These are the latest ${MAX_INCIDENTS}; see all`);
  const relearning = actions.find(
    ({ verb, target }) => verb === "relearn" && device.addresses.includes(target.src ?? ""),
  );
  // An incident from before the flows shown would suggest that nothing happened in between.
  const start = history.next ? Math.min(...history.flows.map((flow) => flow.start)) : 0;
  const timeline = renderFlowTable(
    "timeline",
    device.site,
    history,
    device.incidents.filter((incident) => incident.last_seen >= start),
  );
  return [
    renderHeading(getDisplayName(device), renderDeviceBadges(device)),
    renderActions(device),
    h(
      "div",
      { class: "split" },
      h(
        "div",
        { class: "stack" },
        renderCard(
          "Incidents",
          device.incidents.length === MAX_INCIDENTS && allIncidents,
          renderIncidentList(device.incidents, "It has had no incident."),
        ),
        renderServedServices(device),
        renderNameCard("Usual peers", device.peers, device.peer_count),
        renderNameCard("Usual services", device.services, device.service_count),
      ),
      renderIdentity(device, relearning),
    ),
    renderCard(
      "Timeline",
      h("a", { id: "whole-history", href: getHistoryUrl(filters) }, "Search its history"),
      timeline,
    ),
  ];
}

/** @param {Record<string, string>} filters */
const getIncidentsUrl = (filters) => `#/incidents?${new URLSearchParams(filters)}`;

/** `site` and `id` come from the URL, so they are percent-encoded. @param {string} site @param {string} id */
export function renderDevicePage(site, id) {
  const load = async () => {
    /** @type {DeviceDetail} */
    const device = await get(`devices/${site}/${id}`);
    const history = get("history", { site: device.site, device: device.id, group: "true", limit: TIMELINE_ROWS });
    return Promise.all([device, history, get("blocks")]);
  };
  return [renderBackLink("devices", "Devices"), createRegion(load, render)];
}
