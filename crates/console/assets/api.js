// The JSON API client and its response types. Times are microseconds since the epoch.

/**
 * @typedef {{addr: string, port: number, local: boolean, mac: string?, name: string?}} Endpoint
 * @typedef {{type: string, src?: string, dst?: string, protocol?: number, port?: number}} Target
 * @typedef {{device?: string, peer?: string, port?: number, kind?: string, direction?: string, expires?: string,
 *   note?: string}} AllowRule
 * @typedef {"new" | "acknowledged" | "true" | "false" | "allowed"} Status
 * @typedef {{text: string, weight: number?}} Reason
 * @typedef {{start: number, duration: number, src: Endpoint, dst: Endpoint, protocol: number, service: string,
 *   state: string, packets: number[], bytes: number[], score: number | null,
 *   features: Record<string, number>}} Evidence
 * @typedef {{number: number, site: string, opened: number, ongoing: boolean, status: Status, review: Status,
 *   resolved: boolean, device_id: string?, id: number, rule: number?, kind: string, severity: number, confidence: number?, summary: string, reasons: Reason[],
 *   first_seen: number, last_seen: number, flows: number, packets: number[], bytes: number[], src: Endpoint,
 *   dst: Endpoint, device: Endpoint, source_may_be_forged: boolean, evidence: Evidence[]}} Incident
 * @typedef {{number: number, asked: number, incident: number?, verb: string, target: Target, succeeded: boolean?,
 *   outcome: string?}} Action
 * @typedef {{name: string, meaning: string, levels: string[]?}} Feature
 * @typedef {Incident & {technique: {id: string, name: string}?, display_filter: string, advice: string[],
 *   suggested_rule: AllowRule, glossary: Feature[],
 *   blocking: {target: Target, mode: string, can_isolate: boolean, until: number?, obstacle: string?, actions: Action[]}}} IncidentDetail
 * @typedef {{start: number, width: number, flows: number, bytes: number, incidents: number[]}} Bucket
 * @typedef {"silent" | "troubled" | "running" | "finished"} Condition
 * @typedef {{name: string, heard: number, condition: Condition, health: {inputs: string[], packets: number,
 *   flows: number, kernel_drops: number, lost_flows: number, evictions: number, queues: Record<string, number>,
 *   warnings: string[], notices: string[], blocking: string}}} Sensor
 * @typedef {{status: Status, severity: number, ongoing: boolean, count: number}} IncidentCount
 * @typedef {{tallies: IncidentCount[], urgent: Incident[], timeline: Bucket[], devices: number,
 *   at_risk: {confirmed: boolean, kinds: string[], incident: Incident}[], sensors: Record<Condition, number> & {worst: Sensor[]}}} Overview
 * @typedef {{site: string, id: string, name: string?, mac: string?, addresses: string[], first_seen: number,
 *   last_seen: number, flows: number, progress: number, general: boolean, peers: string[], services: string[],
 *   new_incidents: number, peer_count: number, service_count: number, learned_for: number, is_learning: boolean,
 *   vendor: string?, model: string?, roles: string[], clear_text: string[], known: boolean, merged: string[],
 *   serves: {protocol: string, port: number, name: string, clients: string[], has_more_clients: boolean,
 *   is_exposed: boolean}[]}} Device
 * @typedef {{start: number, duration: number, is_open: boolean, src: string, dst: string, port: number,
 *   protocol: number, service: string, state: string, bytes: number[], name: string, answer: string?,
 *   count?: number}} HistoryFlow
 * @typedef {{flows: HistoryFlow[], next: number?, devices: Record<string, {id: string, name: string?}>}} History
 * @typedef {{number: number, site: string, made: number, allow: AllowRule}} Rule
 * @typedef {{mode: string, obstacle: string?, blocks: {target: Target, until: number}[], actions: Action[]}} Blocks
 */

/** A slower answer counts as none, so that a hung server shows. */
const REQUEST_TIMEOUT_MS = 20_000;

export class ApiError extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {string} path @param {RequestInit} options @returns {Promise<any>} */
async function request(path, options) {
  const token = sessionStorage.getItem("token");
  const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
  const signal = options.signal ?? AbortSignal.timeout(REQUEST_TIMEOUT_MS);
  const reportNoAnswer = () => Promise.reject(new Error("the console does not answer"));
  const response = await fetch(`api/${path}`, { ...options, signal, headers }).catch(reportNoAnswer);
  // On a slow link, the refusal of an earlier token can arrive after the right one has been entered.
  if (response.status === 401 && token === sessionStorage.getItem("token")) dispatchEvent(new Event("signed-out"));
  if (response.ok) return response.json().catch(reportNoAnswer);
  // A proxy's error page is not the console's JSON.
  const { error } = await response.json().catch(reportNoAnswer);
  throw new ApiError(response.status, error);
}

/** Builds a query string, omitting empty values. @param {Record<string, string | number | null | undefined>} values */
export function buildQuery(values) {
  const entries = Object.entries(values).filter(([, value]) => (value ?? "") !== "");
  return entries.length ? `?${new URLSearchParams(entries.map(([name, value]) => [name, `${value}`]))}` : "";
}

/** @param {string} path @param {Parameters<typeof buildQuery>[0]} values @param {AbortSignal} [signal] */
export const get = (path, values = {}, signal = undefined) => request(path + buildQuery(values), { signal });

/** @param {string} path @param {object} body */
export const post = (path, body) => request(path, { method: "POST", body: JSON.stringify(body) });

/** @param {string} path @param {object} body */
export const put = (path, body) => request(path, { method: "PUT", body: JSON.stringify(body) });

/** @param {string} path */
export const remove = (path) => request(path, { method: "DELETE" });
