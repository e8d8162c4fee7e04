// End-to-end test of the dashboard in Chromium: node browser.js URL TOKEN [SCREENSHOT-DIRECTORY]
// When it prints `add`, its caller stores a new incident of the device `newcomer`.

import assert from "node:assert/strict";
import { browser, page } from "./chromium.js";

const [url, token, screenshotDirectory] = process.argv.slice(2);

/** @type {string[]} */
const errors = [];
page.on("pageerror", (error) => errors.push(error.message));
page.on("dialog", (dialog) => errors.push(`a script ran: ${dialog.message()}`));
page.on("request", (request) => request.url().startsWith(url) || errors.push(`external request: ${request.url()}`));
page.on("console", (message) => {
  if (message.type() === "error" && !/status of (401|422|502)/.test(message.text())) errors.push(message.text());
});

/** @param {string} text */
const waitForText = (text) => page.getByText(text).first().waitFor();
/** @param {number} count */
const waitForRowCount = (count) =>
  page.waitForFunction((count) => document.querySelectorAll(".row").length === count, count);
/** @param {string} path */
async function openPage(path) {
  await page.goto(`${url}/#/${path}`);
  await page.locator("main .card").first().waitFor();
}

async function signIn() {
  await page.goto(url);
  await page.getByLabel("token").fill("not-the-right-token");
  await page.keyboard.press("Enter");
  await waitForText("That is not the token");
  await page.getByLabel("token").fill(token);
  await page.keyboard.press("Enter");
  await waitForText("need your attention");
}

async function checkPagesFitAndEscapeNames() {
  const paths = [
    "overview",
    "incidents",
    "incidents/1",
    "devices",
    "devices/local/02:00:00:00:00:01",
    "history",
    "rules",
    "model",
  ];
  for (const [layoutName, width, colorScheme] of /** @type {const} */ ([
    ["phone", 360, "light"],
    ["dark", 1280, "dark"],
    ["light", 1280, "light"],
  ])) {
    await page.setViewportSize({ width, height: 900 });
    await page.emulateMedia({ colorScheme });
    for (const [index, path] of paths.entries()) {
      await openPage(path);
      if (index < 6) await waitForText("<img src=x onerror=alert(1)>");
      assert.equal(await page.locator("main img").count(), 0);
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width, `${path} is too wide`);
      if (screenshotDirectory)
        await page.screenshot({ path: `${screenshotDirectory}/${layoutName}-${index}.png`, fullPage: true });
    }
  }
}

async function filterAndSearch() {
  await openPage("incidents");
  await waitForRowCount(50);
  await page.getByRole("button", { name: "Older" }).click();
  await waitForRowCount(11);
  await page.getByLabel("Site").selectOption("shop");
  await waitForRowCount(1);
  await page.getByLabel("Site").selectOption("");
  await page.getByLabel("Severity").selectOption("High");
  await waitForRowCount(1);
  await page.reload();
  await waitForRowCount(1);
  await page.getByLabel("Severity").selectOption("");
  await waitForRowCount(50);
}

async function reviewByKeyboard() {
  await page.locator("main").focus();
  await page.keyboard.press("/");
  await page.keyboard.type("192.168.1.17");
  await waitForRowCount(1);
  await page.keyboard.press("Shift+Tab");
  await page.keyboard.press("j");
  await page.keyboard.press("Enter");
  await waitForText("What to do next");
  assert.equal(await page.locator(".reasons .bar").count(), 2);
  for (const [key, status] of Object.entries({ a: "acknowledged", t: "true", f: "false" })) {
    await page.locator("main:not(.busy)").waitFor();
    await page.keyboard.press(key);
    await page.locator(`.heading .status-${status}`).waitFor();
  }
}

async function returnToTheList() {
  await openPage("incidents?severity=3");
  await waitForRowCount(50);
  await page.locator(".row").last().click();
  await waitForText("What to do next");
  await page.getByRole("button", { name: "True attack" }).dblclick({ delay: 150 });
  await page.getByRole("button", { name: "Resolved" }).waitFor();
  await page.locator("main:not(.busy)").waitFor();
  await openPage("overview");
  await waitForText("has a confirmed attack");
  await page.goBack();
  await page.getByRole("button", { name: "Resolved" }).click();
  await page.locator(".heading .success").waitFor();
  await page.locator(".back").click();
  await waitForRowCount(50);
  assert.match(page.url(), /severity=3&scroll=\d+/);
  await page.waitForFunction(() => scrollY > 1000);
}

async function nameDeviceAndSearchHistory() {
  await openPage("devices/local/02:00:00:00:00:01");
  await page.getByRole("button", { name: "Rename" }).click();
  await page.getByLabel("Name", { exact: true }).fill("Porch camera");
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: "Porch camera" }).waitFor();
  await page.locator("#timeline").getByRole("link", { name: "203.0.113.5" }).click();
  await page.locator("#history").getByRole("link", { name: "Porch camera" }).waitFor();
  await page.getByLabel("Port").fill("81");
  await waitForText("No flow in the history matches");
  await openPage("incidents?search=porch");
  await waitForRowCount(1);
}

async function showHungServer() {
  await openPage("overview");
  await page.route("**/api/**", (route) => route.fulfill({ status: 502, body: "<h1>Bad gateway</h1>" }));
  await waitForText("What you see may be out of date");
  await page.unroute("**/api/**");
  await page.locator("#stale").waitFor({ state: "hidden" });
}

async function allowAndBlock() {
  await openPage("incidents/2");
  await page.getByRole("button", { name: "Block" }).click();
  await page.locator("#confirm").click();
  await waitForText("Waiting for the sensor");
  await page.getByRole("button", { name: "Allow" }).click();
  await waitForText("It hides 1 stored incident");
  await page.getByLabel("Peer").fill("192.168.1.300");
  await page.keyboard.press("Enter");
  await waitForText("is not an address");
  await page.getByLabel("Peer").fill("");
  await page.keyboard.press("Enter");
  await page.locator(".heading .status-allowed").waitFor();
  await openPage("rules");
  await page.getByRole("button", { name: "Edit" }).click();
  await page.getByLabel("Note").fill("until the update");
  await page.getByLabel("Expires").fill("2400-01-01T12:00");
  await page.locator("#confirm").click();
  await page.getByRole("cell", { name: "2400" }).waitFor();
  await page.setViewportSize({ width: 360, height: 900 });
  assert.ok(
    await page.locator("#rules").evaluate((table) => table.scrollWidth <= table.clientWidth),
    "the rules are cut off",
  );
  await page.setViewportSize({ width: 1280, height: 900 });
  await page.locator("main:not(.busy)").waitFor();
  await page.getByRole("button", { name: "Remove" }).click();
  await waitForText("Nothing has been allowed");
}

async function checkLiveUpdate() {
  await openPage("incidents");
  await waitForRowCount(50);
  await page.keyboard.press("j");
  const startTime = performance.now();
  console.log("add");
  await page.waitForFunction(() => document.querySelector(".row")?.textContent?.includes("newcomer"));
  console.log(`shown after ${Math.round(performance.now() - startTime)} ms`);
  assert.equal(await page.locator(".row:focus").count(), 1, "the focus was lost");
}

try {
  await signIn();
  await checkPagesFitAndEscapeNames();
  await filterAndSearch();
  await reviewByKeyboard();
  await allowAndBlock();
  await checkLiveUpdate();
  await returnToTheList();
  await nameDeviceAndSearchHistory();
  await showHungServer();
} finally {
  await browser.close();
  assert.deepEqual(errors, []);
}
