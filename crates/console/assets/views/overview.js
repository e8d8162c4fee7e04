// The overview page: current status, totals, the timeline and sensor health.

import { get } from "../api.js";
import { renderTimeline, sum } from "../charts.js";
import { h, renderIcon } from "../dom.js";
import * as format from "../format.js";
import { createRegion } from "../live.js";
import {
  getDeviceUrl,
  renderBadge,
  renderCard,
  renderEmpty,
  renderHeading,
  renderIncidentList,
  renderProperties,
  renderSiteTag,
  renderTable,
  sites,
} from "../parts.js";

/** @import {Overview, Sensor, IncidentCount} from "../api.js" */

const TIME_RANGES = { 1: "1 h", 24: "24 h", 168: "7 days", 720: "30 days" };

const CONDITIONS = {
  silent: ["severity-1", "Silent"],
  troubled: ["severity-2", "Needs a look"],
  running: ["success", "Running"],
  finished: ["neutral", "Stopped"],
};

/** @param {Overview} data @param {(group: IncidentCount) => boolean} predicate */
const countIncidents = (data, predicate) => sum(data.tallies.filter(predicate).map((group) => group.count));

/** @param {IncidentCount} group */
const isActive = (group) => group.ongoing && group.status !== "false" && group.status !== "allowed";

/** @param {number} count */
const describeSilence = (count) => [
  "severity-1",
  `${format.count(count, "sensor")} went silent`,
  "Attacks there would go unseen.",
];

/** The banner's variant, title and detail. The status is healthy only if a sensor is running. @param {Overview} data */
function summarizeStatus(data) {
  const { sensors, urgent } = data;
  const seriousCount = countIncidents(data, (group) => group.status === "new" && group.severity < 3);
  const activeCount = countIncidents(data, (group) => isActive(group) && group.severity < 3);
  const minorCount = countIncidents(data, (group) => group.status === "new");
  const minorNote = minorCount ? `${format.count(minorCount, "incident")} of low severity can wait for a review.` : "";
  const [worst] = data.at_risk;
  const kinds = worst?.kinds.map((kind) => format.kind(kind).toLowerCase()).join(", ");
  if (worst?.confirmed)
    return [
      "severity-1",
      `${format.host(worst.incident.device)} has a confirmed attack`,
      "Clean the device, and then mark its incidents as resolved.",
    ];
  if (seriousCount && urgent.length) {
    const title = `${format.count(seriousCount, "incident")} ${seriousCount === 1 ? "needs" : "need"} your attention`;
    const detail = worst
      ? `Most at risk: ${format.host(worst.incident.device)} (${kinds}).`
      : `Most urgent: ${format.kind(urgent[0].kind).toLowerCase()} involving ${format.host(urgent[0].device)}.`;
    return [`severity-${urgent[0].severity}`, title, detail];
  }
  if (sensors.silent) return describeSilence(sensors.silent);
  if (activeCount)
    return ["severity-2", `${format.count(activeCount, "reviewed incident")} still under way`, minorNote];
  if (sensors.troubled) return ["severity-2", "A sensor may be missing traffic", "Its health is shown below."];
  if (!sensors.running) return ["neutral", "No sensor is running", minorNote || "What it found earlier is shown here."];
  return ["success", "All quiet", minorNote || "Nothing needs your attention."];
}

/** @param {string[]} status @param {import("../api.js").Incident} [first] */
const renderBanner = ([variant, title, detail], first) =>
  h(
    "section",
    { class: `banner ${variant}` },
    renderIcon(variant === "success" ? "check" : "incidents"),
    h("div", {}, h("h2", {}, title), h("p", {}, detail)),
    first && h("a", { class: "button primary", id: "review", href: `#/incidents/${first.number}` }, "Review"),
  );

/** A silent sensor shows beside the incidents. @param {Overview} data */
function renderBanners(data) {
  const [status, silence] = [summarizeStatus(data), describeSilence(data.sensors.silent)];
  const hasBoth = data.sensors.silent > 0 && status[1] !== silence[1];
  return [hasBoth && renderBanner(silence), renderBanner(status, data.at_risk[0]?.incident ?? data.urgent[0])];
}

/** @param {Overview["at_risk"]} devices */
function renderDevicesAtRisk(devices) {
  const rows = devices.map(({ confirmed, kinds, incident: { site, device, device_id: deviceId, number } }) => [
    [
      h("a", { href: deviceId ? getDeviceUrl(site, deviceId) : `#/incidents/${number}` }, format.host(device)),
      " ",
      renderSiteTag(site),
    ],
    kinds.map(format.kind).join(", "),
    confirmed ? renderBadge("severity-1", "Confirmed") : renderBadge("status-new", "To review"),
  ]);
  return (
    rows.length > 0 &&
    renderCard("Devices at risk", null, renderTable("at-risk", ["Device", "Incidents", "State"], rows))
  );
}

/** @param {Overview} data */
function renderTiles(data) {
  /** @param {string} id @param {string} name @param {string} value @param {string} note @param {string} [href] */
  const renderTile = (id, name, value, note, href) =>
    h(href ? "a" : "div", { class: "card tile", id, href }, name, h("strong", {}, value), h("small", {}, note));
  const [newCount, total] = [countIncidents(data, (group) => group.status === "new"), countIncidents(data, () => true)];
  const [flows, bytes] = [
    sum(data.timeline.map((bucket) => bucket.flows)),
    sum(data.timeline.map((bucket) => bucket.bytes)),
  ];
  const duration = format.duration(sum(data.timeline.map((bucket) => bucket.width)));
  return h(
    "div",
    { class: "tiles" },
    renderTile(
      "new",
      "To review",
      format.number(newCount),
      `of ${format.count(total, "incident")}`,
      "#/incidents?status=new",
    ),
    renderTile(
      "now",
      "Under way",
      format.number(countIncidents(data, isActive)),
      "not yet over",
      "#/incidents?ongoing=true",
    ),
    renderTile("known", "Devices", format.number(data.devices), "seen", "#/devices"),
    renderTile("flows", "Flows", format.compact(flows), `${format.bytes(bytes)} in ${duration}`),
  );
}

/** @param {Sensor} sensor @param {boolean} isOnlySensor */
function renderSensorHealth({ name, heard: lastSeen, condition, health }, isOnlySensor) {
  const [variant, label] = CONDITIONS[condition];
  const inputs = health.inputs.map((input) => input.split("/").at(-1));
  const dropped = health.kernel_drops / (health.kernel_drops + health.packets);
  /** @type {[string, string | false][]} */
  const details = [
    ["Packets", health.packets > 0 && format.number(health.packets)],
    ["Flows", format.number(health.flows)],
    ["Kernel drops", format.number(health.kernel_drops) + (dropped ? ` (${format.percent(dropped, 2)})` : "")],
    ["Flows lost", health.lost_flows > 0 && format.number(health.lost_flows)],
    ["Evictions", format.number(health.evictions)],
    ["Alerts waiting", format.number(sum(Object.values(health.queues)))],
    ["Blocking", format.capitalize(health.blocking.replace("-", " "))],
    ["Last heard", format.time(lastSeen)],
  ];
  return h(
    "li",
    { class: "sensor" },
    h(
      "p",
      {},
      h("strong", {}, (isOnlySensor && name === "local" && inputs.join(", ")) || name),
      renderBadge(variant, label),
    ),
    health.warnings.map((warning) => h("p", { class: "warning" }, format.capitalize(warning))),
    health.notices.map((notice) => h("p", { class: "note" }, format.capitalize(notice))),
    isOnlySensor && renderProperties(details),
  );
}

/** @param {Overview["sensors"]} sensors */
function renderSensors({ worst, silent, troubled, running, finished }) {
  const total = silent + troubled + running + finished;
  const list = worst.map((sensor) => renderSensorHealth(sensor, total === 1));
  const note = total > 1 && h("small", {}, `${format.number(running)} of ${format.number(total)} running well`);
  return renderCard(
    total > 1 ? "Sensors" : "Sensor",
    note,
    total ? h("ul", {}, list) : renderEmpty("No sensor has reported yet."),
  );
}

/** @param {URLSearchParams} values */
export function renderOverviewPage(values) {
  const hours = values.get("hours") ?? "24";
  const renderRangeLinks = () =>
    Object.entries(TIME_RANGES).map(([rangeHours, name]) =>
      h(
        "a",
        {
          id: `span-${rangeHours}`,
          href: `#/overview?hours=${rangeHours}`,
          "aria-current": rangeHours === hours && "true",
        },
        name,
      ),
    );
  /** @param {Overview} data */
  const render = (data) => [
    ...renderBanners(data),
    renderTiles(data),
    renderDevicesAtRisk(data.at_risk),
    renderCard(
      "Traffic and incidents",
      h("div", { class: "segments" }, renderRangeLinks()),
      data.timeline.length ? renderTimeline(data.timeline) : renderEmpty("No traffic has been seen yet."),
    ),
    h(
      "div",
      { class: "split" },
      renderCard(
        "To review",
        h("a", { id: "all", href: "#/incidents" }, "All incidents"),
        renderIncidentList(data.urgent, "Nothing waits for a review."),
      ),
      renderSensors(data.sensors),
    ),
  ];
  return [renderHeading("Overview"), createRegion(() => get("overview", { site: sites.selected, hours }), render)];
}
