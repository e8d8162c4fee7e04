// The model page: the running model, its test metrics, drift and retraining.

import { get } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { createRegion } from "../live.js";
import {
  renderBadge,
  renderCard,
  renderChips,
  renderEmpty,
  renderHeading,
  renderProperties,
  renderSiteTag,
  renderTable,
  sites,
} from "../parts.js";

/**
 * @typedef {{rows: number, split: string, accuracy: number, macro_f1: number, false_alarm_rate: number?,
 *   miss_rate: number?}} Test
 * @typedef {{fingerprint: string, recipe: string, task: string, classes: string[], features: number, threshold: number,
 *   bytes: number, test: Test?}} Model
 * @typedef {{at: number, measures: {name: string, of: number, old: number, new: number}[]}} Retraining
 * @typedef {{model: Model?, running: boolean, retraining: Retraining?, retrainings: Retraining[], drifts: {site: string, at: number, text: string}[],
 *   material: {true: number, false: number, sample: number}}} ModelResponse
 */

/** The API lists at most this many. */
const MAX_DRIFTS = 50;

/** @param {Model} model */
const renderModelProperties = (model) =>
  renderProperties([
    ["Recipe", model.recipe],
    ["Task", model.task],
    ["Classes", renderChips(model.classes)],
    ["Features", `${model.features}`],
    ["Flags a flow above", format.percent(model.threshold, 1)],
    ["Size", format.bytes(model.bytes)],
    ["Fingerprint", h("code", {}, model.fingerprint)],
  ]);

/** @param {Test} test */
const renderTestMetrics = (test) => [
  renderProperties([
    ["Accuracy", format.percent(test.accuracy, 2)],
    ["Macro-F1", test.macro_f1.toFixed(3)],
    ["Benign flows flagged", test.false_alarm_rate !== null && format.percent(test.false_alarm_rate, 2)],
    ["Attack flows missed", test.miss_rate !== null && format.percent(test.miss_rate, 2)],
    ["Test rows", [format.number(test.rows), h("small", {}, test.split)]],
  ]),
  h("p", { class: "note" }, "These count single flows. An incident needs several."),
];

/** @param {ModelResponse} response */
function renderRetraining({ retraining, retrainings, material }) {
  const marked = `${format.count(material.false, "false alert")}, ${format.count(material.true, "true attack")}`;
  const rows = retraining?.measures.map((entry) => [
    format.capitalize(entry.name),
    ...[entry.of, entry.old, entry.new].map(format.number),
  ]);
  return renderCard(
    "Retraining",
    retraining && h("small", {}, `Last on ${format.time(retraining.at)}`),
    rows && renderTable("comparison", ["Measure", "Of#", "Before#", "After#"], rows),
    retrainings.length > 1 &&
      h(
        "p",
        { class: "note" },
        `Earlier: ${retrainings
          .slice(1)
          .map(({ at }) => format.time(at))
          .join("; ")}.`,
      ),
    h("p", {}, `There are ${marked} and ${format.count(material.sample, "sampled flow")} to learn from.`),
    h("pre", {}, "flowwarden retrain --store DIR"),
    h("p", { class: "note" }, "The model is replaced only if detection is no worse. Add --restore to go back."),
  );
}

/** @param {ModelResponse} response */
function render(response) {
  const { model, drifts } = response;
  if (!model) return h("section", { class: "card" }, renderEmpty("No sensor has reported its model yet."));
  const changes = drifts.map((entry) => [
    format.time(entry.at),
    [renderSiteTag(entry.site), " ", format.capitalize(entry.text)],
  ]);
  return [
    h(
      "div",
      { class: "split even" },
      renderCard(response.running ? "Running" : "Runs at the next start", null, renderModelProperties(model)),
      renderCard(
        "Test figures",
        null,
        model.test ? renderTestMetrics(model.test) : renderEmpty("This model's file holds no test figures."),
      ),
    ),
    renderCard(
      "Drift",
      changes.length
        ? renderBadge("severity-2", changes.length < MAX_DRIFTS ? "Noticed" : `The latest ${MAX_DRIFTS}`)
        : renderBadge("success", "None"),
      changes.length
        ? renderTable("drift", ["Noticed", "Change"], changes)
        : renderEmpty("No lasting change in the traffic so far."),
    ),
    renderRetraining(response),
  ];
}

export const renderModelPage = () => [
  renderHeading("Model"),
  createRegion(() => get("model", { site: sites.selected }), render),
];
