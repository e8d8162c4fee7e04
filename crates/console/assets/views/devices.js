// The device list.

import { get } from "../api.js";
import { renderBar } from "../charts.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { createRegion } from "../live.js";
import {
  createPager,
  getDeviceUrl,
  renderBadge,
  renderChips,
  renderEmpty,
  renderFilters,
  renderHeading,
  renderSearchField,
  renderSiteTag,
  sites,
} from "../parts.js";

/** @import {Device} from "../api.js" */

const PAGE_SIZE = 100;

/** @param {Device} device */
const getMainAddress = ({ addresses }) => addresses.findLast((address) => !address.includes(":")) ?? addresses.at(-1);

/** @param {Device} device */
export const getDisplayName = (device) => device.name ?? getMainAddress(device) ?? device.id;

/** @param {Device} device */
export function renderBaselineProgress({ progress, is_learning: isLearning, learned_for: learnedFor }) {
  const partial = learnedFor
    ? `Learned from only ${format.duration(learnedFor)}`
    : progress
      ? "Partly learned"
      : "No baseline";
  const text = progress >= 1 ? "Learned" : isLearning ? `Learning, ${format.percent(progress)}` : partial;
  return h("span", { class: "baseline" }, h("span", { class: "track" }, renderBar("bar", progress)), text);
}

/** @param {Device} device */
export const renderDeviceBadges = ({ site, new_incidents: count, serves, clear_text: clearText, known }) => [
  renderSiteTag(site),
  count > 0 && renderBadge("severity-2", `${count < 10 ? count : "10+"} to review`),
  serves.some((served) => served.is_exposed) && renderBadge("severity-2", "Open to the Internet"),
  clearText.length > 0 && renderBadge("neutral", "Clear text"),
  known && renderBadge("success", "Known"),
];

/** @param {Device} device */
function renderDeviceRow(device) {
  const addresses = [device.name && getMainAddress(device), device.vendor ?? device.mac, ...device.roles]
    .filter(Boolean)
    .join(" · ");
  const title = h("span", { class: "title" }, h("strong", {}, getDisplayName(device)), renderDeviceBadges(device));
  const link = h(
    "a",
    { class: "row device", id: `device-${device.site}-${device.id}`, href: getDeviceUrl(device.site, device.id) },
    h("span", { class: "row-main" }, title, h("span", { class: "summary" }, addresses)),
    renderChips(device.services.slice(0, 4)),
    h(
      "span",
      { class: "row-meta" },
      renderBaselineProgress(device),
      h("time", {}, `Seen ${format.time(device.last_seen)}`),
    ),
  );
  return h("li", {}, link);
}

/** @param {URLSearchParams} values */
export function renderDevicesPage(values) {
  const pager = createPager("devices", values, ["Previous", "Next"]);
  /** @param {{devices: Device[]}} data */
  const render = ({ devices }) => [
    h(
      "section",
      { class: "card flush" },
      devices.length ? h("ul", { class: "rows" }, devices.map(renderDeviceRow)) : renderEmpty("No device found."),
    ),
    pager.renderButtons(devices.length === PAGE_SIZE && (pager.getCursor() ?? 0) + PAGE_SIZE),
  ];
  return [
    renderHeading("Devices"),
    renderFilters("devices", values, pager.reset, [renderSearchField("Search by name, vendor or address")]),
    createRegion(
      () => get("devices", { site: sites.selected, search: values.get("search"), skip: pager.getCursor() }),
      render,
    ),
  ];
}
