// Formatting of values for display.

/** @import {Endpoint, Target} from "./api.js" */

export const SEVERITIES = ["High", "Medium", "Low"];

/** @type {Record<string, string>} */
export const STATUSES = {
  new: "New",
  acknowledged: "Acknowledged",
  true: "True attack",
  false: "False alert",
  allowed: "Allowed",
};

export const KINDS = new Map([
  ["scan", "Scan"],
  ["flood", "Flood"],
  ["password-guessing", "Password guessing"],
  ["command-and-control", "Command and control"],
  ["spoofing", "Spoofing"],
  ["tunnel", "Tunnel"],
  ["mining", "Mining"],
  ["web-attack", "Web attack"],
  ["protocol-abuse", "Protocol abuse"],
  ["exfiltration", "Exfiltration"],
  ["indicator", "Listed host"],
  ["new-device", "New device"],
  ["anomaly", "Anomaly"],
]);

const PROTOCOLS = new Map([
  [1, "ICMP"],
  [6, "TCP"],
  [17, "UDP"],
  [58, "ICMP"],
]);

const PLAIN = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
/** @param {Intl.DateTimeFormatOptions} options */
const makeDateFormatter = (options) => {
  const format = new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options });
  return (/** @type {number} */ micros) => format.format(micros / 1000);
};

export const time = makeDateFormatter({
  year: "numeric",
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
});
export const exactTime = makeDateFormatter({ dateStyle: "medium", timeStyle: "medium" });
export const timeOfDay = makeDateFormatter({ timeStyle: "medium" });
export const clockTime = makeDateFormatter({ timeStyle: "short" });
export const day = makeDateFormatter({ month: "short", day: "numeric" });

/** The value of a `datetime-local` input. @param {number} micros */
export function inputTime(micros) {
  const date = new Date(micros / 1000);
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

/** @param {string} name */
export const kind = (name) => KINDS.get(name) ?? name;
/** @param {number | undefined} code */
export const protocol = (code) => PROTOCOLS.get(code ?? 0) ?? `IP protocol ${code}`;
/** @param {number} value */
export const number = (value) => PLAIN.format(value);
/** @param {number} value */
export const compact = (value) => COMPACT.format(value);
/** @param {number} value @param {string} noun */
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
/** Formats `fraction` as a percentage. Only an exact 1 rounds to 100%. @param {number} fraction @param {number} digits */
export const percent = (fraction, digits = 0) =>
  `${Math.min(100 * fraction, fraction < 1 ? 100 - 10 ** -digits : 100).toFixed(digits)}%`;
/** @param {string} text */
export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);
/** @param {string} text */
export const sentence = (text) => `${capitalize(text)}.`;
/** @param {Endpoint} endpoint */
export const host = (endpoint) => endpoint.name ?? endpoint.addr;
/** @param {Endpoint} endpoint */
export const socketAddress = (endpoint) =>
  `${endpoint.addr.includes(":") ? `[${endpoint.addr}]` : endpoint.addr}:${endpoint.port}`;

/** @param {number} value */
export function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(value, 1)) / 3));
  const scaled = value / 1000 ** power;
  return `${scaled.toFixed(power > 0 && scaled < 9.95 ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** @param {number} micros */
export function duration(micros) {
  const seconds = micros / 1e6;
  if (seconds < 120) return `${seconds.toFixed(seconds > 0 && seconds < 1 ? 2 : 0)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${number(Math.round(seconds / 360) / 10)} h` : `${Math.round(seconds / 86_400)} days`;
}

/** @param {Target} blockTarget */
export function target(blockTarget) {
  const port = `${protocol(blockTarget.protocol)} port ${blockTarget.port}`;
  if (blockTarget.type === "pair") return `traffic between ${blockTarget.src} and ${blockTarget.dst}`;
  if (blockTarget.type === "port") return `traffic from ${blockTarget.src} to ${port}`;
  return blockTarget.type === "source"
    ? `all traffic from ${blockTarget.src}`
    : `excess traffic to ${port} of ${blockTarget.dst}`;
}
