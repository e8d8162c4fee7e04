// Modal dialogs: the general one, and the editor of an allow rule.

import { post, put } from "./api.js";
import { h, setChildren } from "./dom.js";
import * as format from "./format.js";
import { runAction } from "./live.js";
import { renderSelect } from "./parts.js";

/** @import {AllowRule, Incident} from "./api.js" */
/** @import {Child} from "./dom.js" */

const DIRECTIONS = [
  ["inbound", "From the Internet"],
  ["outbound", "To the Internet"],
  ["internal", "Between local hosts"],
];
const PREVIEW_DELAY_MS = 200;

/**
 * Opens a confirmation dialog. If `onConfirm` fails, it stays open and shows the error.
 * @param {string} title @param {Child} content @param {string} confirmLabel
 * @param {(values: FormData) => Promise<string>} onConfirm
 */
export function openDialog(title, content, confirmLabel, onConfirm) {
  const errorMessage = h("p", { class: "error", role: "alert" });
  const cancel = h("button", { type: "button", click: () => dialog.close() }, "Cancel");
  const confirm = h("button", { class: "primary", id: "confirm" }, confirmLabel);
  /** @param {Event} event */
  const submit = async (event) => {
    event.preventDefault();
    confirm.disabled = true;
    try {
      const message = await onConfirm(new FormData(form));
      dialog.close();
      runAction(async () => message);
    } catch (error) {
      errorMessage.textContent = format.sentence(/** @type {Error} */ (error).message);
      confirm.disabled = false;
    }
  };
  const buttons = h("div", { class: "buttons" }, cancel, confirm);
  const form = h("form", { submit }, h("h2", { id: "dialog-title" }, title), content, errorMessage, buttons);
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { "aria-labelledby": "dialog-title", close: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
  return form;
}

/** @param {FormData} values */
function parseRule(values) {
  const entries = [...values].map(([name, value]) => [name, `${value}`.trim()]).filter(([, value]) => value);
  const rule = Object.fromEntries(entries);
  if (rule.port) rule.port = Number(rule.port);
  if (rule.expires) rule.expires = new Date(rule.expires).toISOString();
  return rule;
}

/** @param {{covered: number, more: boolean, incidents: Incident[]}} preview */
function renderPreview({ covered, more, incidents }) {
  const count = `${more ? "at least " : ""}${format.count(covered, "stored incident")}`;
  const items = incidents.map((incident) => h("li", {}, `${format.kind(incident.kind)}: ${incident.summary}`));
  return [h("p", {}, `It hides ${count}, and new ones like them.`), h("ul", {}, items)];
}

/**
 * Opens the editor of an allow rule. It adds one, or replaces the rule `number`.
 * @param {string} site @param {AllowRule} rule @param {number} [number]
 */
export function openAllowDialog(site, rule, number) {
  /** @param {keyof AllowRule} name @param {import("./dom.js").Attributes} attributes */
  const renderField = (name, attributes) =>
    h("label", {}, format.capitalize(name), h("input", { name, value: rule[name], maxlength: 250, ...attributes }));
  /** @param {"kind" | "direction"} name @param {string[][]} options */
  const renderChoice = (name, options) => {
    const value = rule[name] ?? "";
    const isListed = !value || options.some(([option]) => option === value);
    const select = renderSelect(name, "Any", isListed ? options : [...options, [value, value]]);
    select.value = value;
    return h("label", {}, format.capitalize(name), select);
  };
  const preview = h("div", { class: "note preview", id: "preview", role: "status" });
  const expires = rule.expires && format.inputTime(Date.parse(rule.expires) * 1000);
  const content = [
    h("p", {}, "Flows that match every filled field raise no incident. It applies at once, to stored incidents too."),
    renderField("device", { placeholder: "Any. An address, network, MAC or name" }),
    renderField("peer", { placeholder: "Any. An address, network or domain" }),
    h(
      "div",
      { class: "pair" },
      renderField("port", { placeholder: "Any", type: "number", min: 0, max: 65_535 }),
      renderChoice("kind", [...format.KINDS]),
      renderChoice("direction", DIRECTIONS),
      renderField("expires", { type: "datetime-local", value: expires }),
    ),
    renderField("note", { placeholder: "Why this is fine" }),
    preview,
  ];
  const [title, label] = number ? ["Edit the rule", "Save"] : ["Allow this behaviour", "Allow"];
  const form = openDialog(title, content, label, async (values) => {
    const body = { site, allow: parseRule(values) };
    const { covered } = await (number ? put(`rules/${number}`, body) : post("rules", body));
    return `${number ? "Saved" : "Allowed"}. The rule covers ${format.count(covered, "stored incident")}.`;
  });
  let timer = 0;
  const updatePreview = () => {
    clearTimeout(timer);
    const ownTimer = window.setTimeout(async () => {
      const result = await post("rules/preview", { site, allow: parseRule(new FormData(form)) }).then(
        renderPreview,
        (/** @type {Error} */ error) => format.sentence(error.message),
      );
      if (timer === ownTimer) setChildren(preview, [result]);
    }, PREVIEW_DELAY_MS);
    timer = ownTimer;
  };
  form.addEventListener("input", updatePreview);
  if (Object.keys(rule).length) updatePreview();
}
