// Live updates of the page from the store.

import { ApiError, get } from "./api.js";
import { getById, h, setChildren } from "./dom.js";

/** @import {Child} from "./dom.js" */

/** Health and traffic change without a new revision, and are fetched this often. */
const REFRESH_MS = 5000;
/** Limits the render rate during a burst of incidents. */
const MIN_POLL_INTERVAL_MS = 250;

/** The server ends a long poll after 25 s. */
const LONG_POLL_TIMEOUT_MS = 35_000;

let pendingScroll = 0;

/** Scrolls to `offset` once the next region has its content. @param {number} offset */
export function restoreScroll(offset) {
  pendingScroll = offset;
  getById("main").classList.toggle("scrolled", offset > 0);
}

/** @type {Set<() => Promise<void>>} */
const regions = new Set();

/** Stops updating the regions of the page that is being left. */
export const clearRegions = () => regions.clear();

export const refresh = () => Promise.all([...regions].map((update) => update()));

/**
 * Creates a region that renders the result of `load`. Re-rendering preserves the focus, the open state and the
 * horizontal scroll position of elements that have an id.
 * @template T
 * @param {() => Promise<T>} load @param {(data: T) => Child} render
 */
export function createRegion(load, render) {
  const element = h("div", { class: "stack", "aria-busy": "true" });
  let [renderedState, lastRequestId, lastResponseId] = ["", 0, 0];
  /** @param {string} state @param {() => Child} content */
  const renderIfChanged = (state, content) => {
    if (state === renderedState) return;
    renderedState = state;
    const focused = element.contains(document.activeElement) && document.activeElement?.id;
    const previousStates = [...element.querySelectorAll("details[id], .scroll[id]")].map((old) => ({
      id: old.id,
      open: old.hasAttribute("open"),
      left: old.scrollLeft,
    }));
    setChildren(element, [content()]);
    element.removeAttribute("aria-busy");
    for (const { id, open, left } of previousStates) {
      document.getElementById(id)?.toggleAttribute("open", open);
      document.getElementById(id)?.scrollTo(left, 0);
    }
    if (pendingScroll) scrollTo(0, pendingScroll);
    pendingScroll = 0;
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  };
  const update = async () => {
    const requestId = ++lastRequestId;
    const result = await load().then(
      (data) => ({ data }),
      (/** @type {Error} */ error) => error,
    );
    if (requestId < lastResponseId || !regions.has(update)) return;
    lastResponseId = requestId;
    if (result instanceof Error && !(result instanceof ApiError)) showConnectionState("offline");
    if (!(result instanceof Error)) showConnectionState("live");
    if (!(result instanceof Error)) renderIfChanged(JSON.stringify(result.data), () => render(result.data));
    // While the console is unreachable, the last content stays and the header shows the offline state.
    else if (result instanceof ApiError ? result.status !== 401 : !renderedState)
      renderIfChanged(result.message, () =>
        h("p", { class: "card empty", role: "alert" }, `Cannot show this: ${result.message}.`),
      );
  };
  regions.add(update);
  update();
  return element;
}

/** @param {number} ms */
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** @param {"live" | "offline"} state */
function showConnectionState(state) {
  if (getById("connection").className === state) return;
  getById("connection").className = state;
  getById("stale").hidden = state === "live";
  getById("connection").textContent = state === "live" ? "Live" : "Offline";
}

/** Long-polls the store for changes while the page is open. */
export async function followChanges() {
  let controller = new AbortController();
  // A browser allows six connections per host, so a hidden tab aborts its long poll.
  document.addEventListener("visibilitychange", () => controller.abort());
  setInterval(() => document.hidden || refresh(), REFRESH_MS);
  for (let after; ; await sleep(MIN_POLL_INTERVAL_MS)) {
    if (document.hidden) continue;
    controller = new AbortController();
    try {
      after = (
        await get("changes", { after }, AbortSignal.any([controller.signal, AbortSignal.timeout(LONG_POLL_TIMEOUT_MS)]))
      ).revision;
      showConnectionState("live");
      await refresh();
    } catch (error) {
      after = undefined;
      if (controller.signal.aborted) continue;
      // A console that asks for its token is not offline.
      if (!(error instanceof ApiError && error.status === 401)) showConnectionState("offline");
      await sleep(1000);
    }
  }
}

let toastTimer = 0;

/**
 * Runs `action`, which modifies the store, and shows its result in a toast. The page is busy, and takes no other action,
 * until it shows the new state.
 * @param {() => Promise<string>} action
 */
export async function runAction(action) {
  const [toast, main] = [getById("toast"), getById("main")];
  if (main.classList.contains("busy")) return;
  main.classList.add("busy");
  [toast.textContent, toast.className] = await action().then(
    (message) => [message, message && "visible"],
    (/** @type {Error} */ error) => [`Not done: ${error.message}.`, "visible failed"],
  );
  clearTimeout(toastTimer);
  toastTimer = window.setTimeout(() => toast.classList.remove("visible"), 5000);
  await refresh();
  main.classList.remove("busy");
}
