// The application shell: routing, site and theme selection, sign-in and keyboard shortcuts.

import { get } from "./api.js";
import { getById, h, renderIcon, setChildren } from "./dom.js";
import { clearRegions, followChanges, restoreScroll } from "./live.js";
import { rememberListPosition, renderEmpty, sites } from "./parts.js";
import { renderDevicePage } from "./views/device.js";
import { renderDevicesPage } from "./views/devices.js";
import { renderHistoryPage } from "./views/history.js";
import { renderIncidentPage } from "./views/incident.js";
import { renderIncidentsPage } from "./views/incidents.js";
import { renderModelPage } from "./views/model.js";
import { renderOverviewPage } from "./views/overview.js";
import { renderRulesPage } from "./views/rules.js";

/** @import {Child} from "./dom.js" */

/** @type {{name: Parameters<typeof renderIcon>[0], title: string, render: (segments: string[], parameters: URLSearchParams) => Child}[]} */
const PAGES = [
  { name: "overview", title: "Overview", render: (_, parameters) => renderOverviewPage(parameters) },
  {
    name: "incidents",
    title: "Incidents",
    render: ([id], parameters) => (id ? renderIncidentPage(id) : renderIncidentsPage(parameters)),
  },
  {
    name: "devices",
    title: "Devices",
    render: ([site, id], parameters) => (id ? renderDevicePage(site, id) : renderDevicesPage(parameters)),
  },
  { name: "history", title: "History", render: (_, parameters) => renderHistoryPage(parameters) },
  { name: "rules", title: "Rules", render: renderRulesPage },
  { name: "model", title: "Model", render: renderModelPage },
];

const main = getById("main");
const siteSelect = /** @type {HTMLSelectElement} */ (getById("site"));

function route() {
  const [path, parameters] = location.hash.slice(2).split("?");
  const [name, ...segments] = path.split("/");
  const page = PAGES.find((page) => page.name === (name || "overview"));
  for (const [index, link] of [...getById("nav").children].entries())
    link.ariaCurrent = PAGES[index] === page ? "page" : null;
  document.title = page ? `${page.title} · flowwarden` : "flowwarden";
  document.querySelector("dialog")?.close();
  clearRegions();
  restoreScroll(Number(new URLSearchParams(parameters).get("scroll")));
  setChildren(main, [page?.render(segments, new URLSearchParams(parameters)) ?? renderEmpty("There is no such page.")]);
}

async function loadSites() {
  /** @type {string[]} */
  const names = (await get("sites")).sites.map((/** @type {{name: string}} */ site) => site.name);
  if (`${names}` === `${sites.names}`) return;
  sites.names = names;
  if (!names.includes(sites.selected)) sites.selected = "";
  setChildren(siteSelect, [h("option", { value: "" }, "All sites"), names.map((name) => h("option", {}, name))]);
  siteSelect.value = sites.selected;
  siteSelect.hidden = names.length < 2;
}

async function start() {
  // If the console is unreachable, the page's own request reports the error.
  await loadSites().catch(() => {});
  if (!document.getElementById("token")) route();
}

function showSignIn() {
  if (document.getElementById("token")) return;
  const wasRejected = sessionStorage.getItem("token") !== null;
  sessionStorage.removeItem("token");
  const input = h("input", { id: "token", type: "password", required: true, pattern: " *[!-~]+ *" });
  /** @param {Event} event */
  const submit = (event) => {
    event.preventDefault();
    sessionStorage.setItem("token", input.value.trim());
    setChildren(main, []);
    start();
  };
  const form = h(
    "form",
    { class: "card sign-in", submit },
    h("h1", {}, "Sign in"),
    h("label", {}, "The console's token", input),
    h("p", { class: "error", role: "alert" }, wasRejected && "That is not the token."),
    h("button", { class: "primary" }, "Sign in"),
  );
  clearRegions();
  setChildren(main, [form]);
  input.focus();
}

/** `/` focuses the search, `j` and `k` move through a list, and a button's `data-key` clicks it. @param {KeyboardEvent} event */
function handleShortcut(event) {
  const isTyping = event.target instanceof Element && event.target.closest("input, select, dialog");
  if (
    isTyping ||
    (event.repeat && event.key !== "j" && event.key !== "k") ||
    event.ctrlKey ||
    event.metaKey ||
    event.altKey
  )
    return;
  if (event.key === "/") {
    document.getElementById("search")?.focus();
  } else if (event.key === "j" || event.key === "k") {
    const rows = [...main.querySelectorAll("a")].filter((link) => link.matches(".row"));
    const index = rows.findIndex((row) => row.matches(":focus"));
    rows[Math.max(0, index + (event.key === "j" ? 1 : -1))]?.focus();
  } else {
    const button = [...main.querySelectorAll("button")].find((button) => button.dataset.key === event.key);
    if (!button) return;
    button.click();
  }
  event.preventDefault();
}

function toggleTheme() {
  const root = document.documentElement;
  const isDark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
}

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
setChildren(getById("nav"), [
  PAGES.map((page) => h("a", { href: `#/${page.name}` }, renderIcon(page.name), page.title)),
]);
setChildren(getById("theme"), [renderIcon("theme")]);
getById("theme").addEventListener("click", toggleTheme);
getById("skip").addEventListener("click", () => main.focus());
siteSelect.addEventListener("change", () => {
  sites.selected = siteSelect.value;
  sessionStorage.setItem("site", sites.selected);
  // The cursors of one site's pages mean nothing at another.
  history.replaceState(null, "", location.href.replace(/([?&])(pages|scroll)=[^&]*/g, "$1"));
  route();
});
addEventListener("hashchange", () => {
  route();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
main.addEventListener("click", rememberListPosition);
// The second click of a double click would take back what the first has set.
main.addEventListener(
  "click",
  (event) => {
    if (event.detail > 1 && event.target instanceof Element && event.target.closest("button")) event.stopPropagation();
  },
  { capture: true },
);
addEventListener("signed-out", showSignIn);
addEventListener("keydown", handleShortcut);
setInterval(() => loadSites().catch(() => {}), 30_000);
start().then(followChanges);
