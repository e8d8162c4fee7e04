// A page in the system's Chromium, with its background network requests disabled.

import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
const disableFlags = ["gpu", "quic", "background-networking", "component-update", "sync"].map(
  (feature) => `--disable-${feature}`,
);
export const browser = await chromium.launch({ executablePath, args: [...disableFlags, "--no-first-run"] });
export const page = await browser.newPage({ viewport: { width: 1280, height: 900 }, ignoreHTTPSErrors: true });
