// Allow rules, blocks, and the block requests sent to the sensor.

import { get, post, remove } from "../api.js";
import { openAllowDialog } from "../dialogs.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { createRegion, runAction } from "../live.js";
import {
  renderBadge,
  renderCard,
  renderEmpty,
  renderHeading,
  renderOutcome,
  renderSiteTag,
  renderTable,
  sites,
} from "../parts.js";

/** @import {Blocks, Rule} from "../api.js" */

/** The API lists at most this many. */
const MAX_REQUESTS = 50;

/** @param {Rule[]} rules */
function renderAllowRules(rules) {
  const rows = rules.map(({ number, site, made: createdAt, allow }) => {
    const click = () => runAction(() => remove(`rules/${number}`).then(() => "Removed the rule."));
    const expiry = Date.parse(allow.expires ?? "");
    return [
      [renderSiteTag(site), " ", allow.device ?? "Any"],
      allow.peer ?? "Any",
      `${allow.port ?? "Any"}`,
      format.kind(allow.kind ?? "Any"),
      format.capitalize(allow.direction ?? "any"),
      allow.note,
      format.time(createdAt),
      expiry ? (expiry > Date.now() ? format.time(expiry * 1000) : renderBadge("neutral", "Expired")) : "Never",
      [
        h(
          "button",
          { id: `edit-${number}`, class: "small", click: () => openAllowDialog(site, allow, number) },
          "Edit",
        ),
        " ",
        h("button", { id: `remove-${number}`, class: "small", click }, "Remove"),
      ],
    ];
  });
  const site = sites.selected || (sites.names.length > 1 ? null : (sites.names[0] ?? "local"));
  const add = site
    ? h("button", { id: "add", class: "small", click: () => openAllowDialog(site, {}) }, "Add a rule")
    : h("small", {}, "Choose a site to add one");
  const titles = ["Device", "Peer", "Port", "Kind", "Direction", "Note", "Added", "Expires", "#"];
  return renderCard(
    "Allow rules",
    add,
    rows.length ? renderTable("rules", titles, rows) : renderEmpty("Nothing has been allowed here."),
  );
}

/** @param {Blocks} data */
function renderBlocking({ mode, obstacle: blockError, blocks, actions }) {
  const rows = blocks.map(({ target, until }) => {
    const click = () =>
      runAction(() => post("blocks/lift", { target }).then(() => "Asked the sensor to lift the block."));
    const attributes = { id: `lift-${JSON.stringify(target)}`, class: "small", disabled: blockError !== null, click };
    return [format.capitalize(format.target(target)), format.time(until), h("button", attributes, "Unblock")];
  });
  const requests = actions.map((action) => [
    format.time(action.asked),
    h(
      action.incident ? "a" : "span",
      { href: action.incident ? `#/incidents/${action.incident}` : null },
      `${format.capitalize(action.verb)} ${["relearn", "accept"].includes(action.verb) ? `the behaviour of ${action.target.src}` : format.target(action.target)}`,
    ),
    renderOutcome(action),
  ]);
  return [
    renderCard(
      "Blocks",
      renderBadge(mode === "on" ? "success" : "neutral", format.capitalize(mode.replace("-", " "))),
      rows.length ? renderTable("blocks", ["What", "Until", "#"], rows) : renderEmpty("Nothing is blocked."),
      blockError && h("p", { class: "note" }, `Nothing can be blocked from here: ${blockError}.`),
    ),
    requests.length > 0 &&
      renderCard(
        "Requests",
        h("small", {}, requests.length === MAX_REQUESTS && `The latest ${MAX_REQUESTS}`),
        renderTable("requests", ["Asked", "What", "Outcome"], requests),
      ),
  ];
}

export const renderRulesPage = () => [
  renderHeading("Rules"),
  createRegion(
    () => Promise.all([get("rules", { site: sites.selected }), get("blocks")]),
    ([{ rules }, blocks]) => [renderAllowRules(rules), ...renderBlocking(blocks)],
  ),
];
