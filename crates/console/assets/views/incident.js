// The incident page: details, reasons, evidence flows and actions.

import { get, post } from "../api.js";
import { renderReasonChart } from "../charts.js";
import { openAllowDialog, openDialog } from "../dialogs.js";
import { h } from "../dom.js";
import { getHistoryUrl, renderFlowTable } from "../flows.js";
import * as format from "../format.js";
import { createRegion, runAction } from "../live.js";
import {
  getDeviceUrl,
  renderBackLink,
  renderBadge,
  renderCard,
  renderEmpty,
  renderOutcome,
  renderProperties,
  renderSelect,
  renderSeverity,
  renderSiteTag,
  renderStatus,
  renderTable,
} from "../parts.js";

/** @import {Endpoint, History, IncidentDetail} from "../api.js" */

/** Each review status, with its button's label and shortcut, and its success message. */
const REVIEWS = [
  ["acknowledged", "Acknowledge", "a", "Acknowledged. It comes back if it gets worse."],
  ["true", "True attack", "t", "Marked as a true attack."],
  ["false", "False alert", "f", "Marked as a false alert. Retraining learns from it."],
];

/** How far before an incident its device's history is shown. */
const PRELUDE_MICROS = 3600e6;
const PRELUDE_ROWS = 15;

/** @param {IncidentDetail} incident */
function renderBlockButtons({
  number,
  src,
  blocking: { target, until, mode, can_isolate: canIsolate, obstacle: blockError },
}) {
  /** @param {string} verb @param {string} description */
  const confirmRequest = (verb, description) => {
    const text =
      mode === "dry-run"
        ? `This sensor is in a dry run. It will say whether it would drop ${description}, and drop nothing.`
        : `The sensor will drop ${description} until the block lapses or you lift it.`;
    openDialog(format.capitalize(verb), h("p", {}, text), format.capitalize(verb), () =>
      post(`incidents/${number}/${verb}`, {}).then(() => `Asked the sensor to ${verb} it.`),
    );
  };
  const block = () => confirmRequest("block", format.target(target));
  const isolate = () => confirmRequest("isolate", `all traffic from ${format.host(src)} that passes through it`);
  const unblock = () =>
    runAction(() =>
      post("blocks/lift", { target, incident: number }).then(() => "Asked the sensor to lift the block."),
    );
  const attributes = {
    class: "danger",
    disabled: blockError !== null,
    title: blockError && format.capitalize(blockError),
  };
  return [
    h("button", { ...attributes, id: "block", click: until ? unblock : block }, until ? "Unblock" : "Block…"),
    canIsolate && target.type !== "source" && h("button", { ...attributes, id: "isolate", click: isolate }, "Isolate…"),
  ];
}

/** @param {IncidentDetail} incident */
function openAcceptDialog({ number, reasons }) {
  const select = renderSelect(
    "departure",
    "All of these departures",
    reasons.map(({ text }, index) => [`${index}`, text]),
  );
  const content = [h("p", {}, "It becomes normal for this device. The rest of its baseline stays."), select];
  openDialog("Accept a departure", content, "Accept", async () => {
    await post(`incidents/${number}/accept`, select.value ? { reason: Number(select.value) } : {});
    return "Asked the sensor to accept it.";
  });
}

/** @param {IncidentDetail} incident */
function renderActions(incident) {
  const reviews = REVIEWS.map(([review, text, key, successMessage]) => {
    const isSet = incident.review === review;
    const click = () =>
      runAction(async () => {
        await post(`incidents/${incident.number}/review`, { review: isSet ? "new" : review });
        return isSet ? "It waits for a review again." : successMessage;
      });
    const attributes = { id: `mark-${review}`, "aria-pressed": `${isSet}`, "data-key": key, "aria-keyshortcuts": key };
    return h("button", { ...attributes, click }, text, h("kbd", { "aria-hidden": "true" }, key));
  });
  const allow = h(
    "button",
    { id: "allow", click: () => openAllowDialog(incident.site, incident.suggested_rule) },
    "Allow…",
  );
  const resolve = () =>
    runAction(() =>
      post(`incidents/${incident.number}/resolve`, { resolved: !incident.resolved }).then(() => "Saved."),
    );
  const resolved =
    incident.review === "true" &&
    h("button", { id: "resolve", "aria-pressed": `${incident.resolved}`, click: resolve }, "Resolved");
  const accept =
    incident.kind === "anomaly" && h("button", { id: "accept", click: () => openAcceptDialog(incident) }, "Accept…");
  return h(
    "div",
    { class: "actions" },
    h("div", {}, reviews, resolved),
    h("div", {}, accept, allow, renderBlockButtons(incident)),
  );
}

/** @param {IncidentDetail} incident */
function renderDetails(incident) {
  /** @param {Endpoint} endpoint */
  const renderEndpoint = (endpoint) => {
    const deviceId = endpoint.addr === incident.device.addr && incident.device_id;
    const href = deviceId
      ? getDeviceUrl(incident.site, deviceId)
      : getHistoryUrl({ site: incident.site, peer: endpoint.addr });
    const secondaryText = [endpoint.name && endpoint.addr, endpoint.mac, endpoint.local ? null : "remote"]
      .filter(Boolean)
      .join(" · ");
    return [
      h(
        "a",
        { href, title: !deviceId && "Who else contacted it?" },
        format.host(deviceId ? incident.device : endpoint),
      ),
      h("small", {}, secondaryText),
    ];
  };
  return renderProperties([
    ["Source", renderEndpoint(incident.src)],
    ["Destination", renderEndpoint(incident.dst)],
    ["Began", format.exactTime(incident.first_seen)],
    [incident.ongoing ? "So far" : "Lasted", format.duration(incident.last_seen - incident.first_seen)],
    ["Flows", format.number(incident.flows)],
    ["Sent", `${format.count(incident.packets[0], "packet")}, ${format.bytes(incident.bytes[0])}`],
    ["Answered", `${format.count(incident.packets[1], "packet")}, ${format.bytes(incident.bytes[1])}`],
    ["Id", `${incident.id}`],
    ["ATT&CK", incident.technique && [incident.technique.id, h("small", {}, incident.technique.name)]],
  ]);
}

/** @param {IncidentDetail} incident */
function renderNextSteps({ advice, blocking: { target, until, obstacle: blockError, actions } }) {
  const steps = advice.map((step) => h("li", {}, step));
  return [
    h("ol", { class: "steps" }, steps),
    until !== null && h("p", { class: "note" }, `Blocked until ${format.time(until)}: ${format.target(target)}.`),
    actions.length > 0 && h("p", { class: "note", id: "outcome" }, renderOutcome(actions[0])),
    blockError && h("p", { class: "note" }, `It cannot be blocked from here: ${blockError}.`),
  ];
}

/** @param {IncidentDetail} incident */
function renderEvidence({ evidence, glossary }) {
  const flows = evidence.map((flow) => [
    format.timeOfDay(flow.start),
    ...[flow.src, flow.dst].map((endpoint) => h("code", { title: endpoint.name }, format.socketAddress(endpoint))),
    `${format.protocol(flow.protocol)} ${flow.service}`,
    flow.state,
    format.duration(flow.duration),
    flow.packets.map(format.number).join(" / "),
    flow.bytes.map(format.bytes).join(" / "),
    flow.score === null ? "" : format.percent(flow.score, 1),
  ]);
  const titles = ["Time", "Source", "Destination", "Protocol", "State", "Lasted#", "Packets#", "Bytes#", "Score#"];
  const presentFeatures = glossary.filter(({ name }) => evidence.some((flow) => name in flow.features));
  const features = presentFeatures.map(({ name, meaning, levels }) => [
    h("span", { title: name }, format.capitalize(meaning)),
    ...evidence.map(({ features: { [name]: value } }) =>
      value === undefined ? "–" : (levels?.[value] ?? format.number(value)),
    ),
  ]);
  const featureTable = renderTable(
    "features",
    ["Feature", ...evidence.map((flow) => `${format.timeOfDay(flow.start)}#`)],
    features,
  );
  const summary = h("summary", { id: "show-features" }, "What the model saw of each flow");
  return [
    renderTable("evidence", titles, flows),
    presentFeatures.length > 0 && h("details", { id: "seen" }, summary, featureTable),
  ];
}

/** @param {IncidentDetail} incident @param {History} prelude */
function renderPrelude(incident, prelude) {
  const to = format.inputTime(incident.first_seen + 60e6);
  const href = getHistoryUrl({ site: incident.site, device: incident.device_id ?? incident.device.addr, to });
  const link = h("a", { id: "earlier", href }, prelude.next ? "There is more in the history" : "Earlier");
  return renderCard("The device's hour before", link, renderFlowTable("prelude", incident.site, prelude, [incident]));
}

/** @param {IncidentDetail} incident */
const renderPackets = ({ display_filter: displayFilter, number }) =>
  renderCard(
    "Packets",
    null,
    h("p", {}, "This Wireshark filter shows the incident in a capture:"),
    h("pre", { id: "display-filter" }, displayFilter),
    h("p", {}, "This copies its packets from captures, or from the directory of the sensor's packet buffer:"),
    h("pre", {}, `flowwarden extract CAPTURE... --store DIR --incident ${number} -o incident.pcapng`),
  );

/** @param {[IncidentDetail, History]} data */
function render([incident, prelude]) {
  const badges = [
    renderSeverity(incident.severity),
    renderStatus(incident),
    incident.ongoing && renderBadge("ongoing", "Ongoing"),
    incident.blocking.until ? renderBadge("success", "Blocked") : null,
    renderSiteTag(incident.site),
  ];
  const confidence =
    incident.confidence !== null && h("small", {}, `${format.percent(incident.confidence)} confidence`);
  const hasWeights = incident.reasons.some((reason) => reason.weight !== null);
  const reasons = [
    incident.reasons.length ? renderReasonChart(incident.reasons) : renderEmpty("The model gave no reasons."),
    hasWeights && h("p", { class: "note" }, "A bar is how far that value moved the score towards attack."),
  ];
  const sampleNote = h(
    "small",
    {},
    incident.flows > incident.evidence.length ? `The first and latest of ${format.number(incident.flows)}` : "",
  );
  return [
    h(
      "div",
      { class: "heading" },
      h("h1", {}, `${format.kind(incident.kind)} · ${format.host(incident.device)}`),
      badges,
      h("button", { id: "print", class: "small", click: () => print() }, "Print"),
    ),
    h("p", { class: "lead" }, `${incident.summary}.`),
    renderActions(incident),
    h(
      "div",
      { class: "split" },
      h(
        "div",
        { class: "stack" },
        renderCard("What to do next", null, renderNextSteps(incident)),
        renderCard("Why it was flagged", confidence, reasons),
      ),
      renderCard("What happened", null, renderDetails(incident)),
    ),
    renderPrelude(incident, prelude),
    renderCard("Evidence flows", sampleNote, renderEvidence(incident)),
    renderPackets(incident),
  ];
}

/** @param {string} number */
export function renderIncidentPage(number) {
  const load = async () => {
    /** @type {IncidentDetail} */
    const incident = await get(`incidents/${encodeURIComponent(number)}`);
    const { site, device, device_id: deviceId, first_seen: start } = incident;
    const filters = { site, device: deviceId ?? device.addr, from: start - PRELUDE_MICROS, to: start - 1 };
    return Promise.all([incident, get("history", { ...filters, group: "true", limit: PRELUDE_ROWS })]);
  };
  return [renderBackLink("incidents", "Incidents"), createRegion(load, render)];
}
