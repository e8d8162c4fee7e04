// The traffic timeline, and the bar chart of an incident's reasons.

import { h, svg } from "./dom.js";
import * as format from "./format.js";

/** @import {Bucket, Reason} from "./api.js" */

const DAY = 86_400e6;

/** @param {number[]} values */
export const sum = (values) => values.reduce((total, value) => total + value, 0);

/** An element whose length the style sheet derives from `fraction`, from 0 to 1. @param {string} className @param {number} fraction */
export function renderBar(className, fraction) {
  const element = h("span", { class: className });
  element.style.setProperty("--fraction", `${fraction}`);
  return element;
}

/** @param {Bucket} bucket */
function renderTooltip(bucket) {
  const incidents = bucket.incidents.map(
    (count, index) => count > 0 && `${count} ${format.SEVERITIES[index].toLowerCase()}`,
  );
  return h(
    "span",
    { class: "tooltip" },
    h("strong", {}, format.time(bucket.start)),
    h("span", {}, `${format.count(bucket.flows, "flow")}, ${format.bytes(bucket.bytes)}`),
    sum(bucket.incidents) > 0 && h("span", {}, `Incidents: ${incidents.filter(Boolean).join(", ")}`),
  );
}

/** Flow counts above incident counts. The scale is logarithmic, or a flood would flatten the rest. @param {Bucket[]} buckets */
export function renderTimeline(buckets) {
  const logFlows = buckets.map((bucket) => Math.log10(Math.max(bucket.flows, 1)));
  const floor = Math.floor(Math.min(...logFlows));
  const decades = Math.max(1, Math.ceil(Math.max(...logFlows)) - floor);
  /** @param {number} flows */
  const y = (flows) => (100 - (100 * (Math.log10(Math.max(flows, 1)) - floor)) / decades).toFixed(1);
  const line = buckets.map((bucket, index) => `${index ? "L" : "M"}${index},${y(bucket.flows)}H${index + 1}`).join("");
  const levels = Array.from({ length: decades + 1 }, (_, index) => 10 ** (floor + decades - index));
  const plot = svg(
    "svg",
    { viewBox: `0 0 ${buckets.length} 100`, preserveAspectRatio: "none" },
    svg("path", { class: "grid", d: levels.map((level) => `M0,${y(level)}H${buckets.length}`).join("") }),
    svg("path", { class: "area", d: `${line}V100H0Z` }),
    svg("path", { class: "line", d: line }),
  );

  const maxIncidents = Math.max(...buckets.map((bucket) => sum(bucket.incidents)), 2);
  const columns = buckets.map((bucket, index) => {
    const marks = bucket.incidents.map(
      (count, level) => count > 0 && renderBar(`mark severity-${level + 1}`, count / maxIncidents),
    );
    return h(
      "div",
      { class: index < buckets.length / 2 ? "column" : "column right-half" },
      marks,
      renderTooltip(bucket),
    );
  });
  const duration = buckets.length * buckets[0].width;
  const label = duration > 2 * DAY ? format.day : format.clockTime;
  const ticks = [0, 1, 2, 3, 4].map((quarter) => h("span", {}, label(buckets[0].start + (quarter * duration) / 4)));
  const flows = format.count(sum(buckets.map((bucket) => bucket.flows)), "flow");
  const incidents = format.count(sum(buckets.flatMap((bucket) => bucket.incidents)), "incident");
  const legendKeys = format.SEVERITIES.map((name, index) => h("span", { class: `key severity-${index + 1}` }, name));
  const scale = levels.map((level) => h("span", {}, format.compact(level)));
  return [
    h(
      "div",
      {
        class: "timeline",
        role: "img",
        "aria-label": `${flows} and ${incidents} since ${format.time(buckets[0].start)}`,
      },
      h("div", { class: "scale" }, scale),
      plot,
      h("div", { class: "columns" }, columns),
      h("div", { class: "ticks" }, ticks),
    ),
    h(
      "p",
      { class: "legend" },
      h("span", { class: "key flows" }, `Flows per ${format.duration(buckets[0].width)}`),
      legendKeys,
    ),
  ];
}

/** @param {Reason[]} reasons */
export function renderReasonChart(reasons) {
  const maxWeight = Math.max(...reasons.map((reason) => reason.weight ?? 0));
  const rows = reasons.map(({ text, weight }) =>
    h(
      "li",
      {},
      h("span", {}, format.capitalize(text)),
      weight !== null && h("span", { class: "weight" }, renderBar("bar", weight / maxWeight), `+${weight.toFixed(2)}`),
    ),
  );
  return h("ul", { class: "reasons" }, rows);
}
