// Isolates the first incident's device, or lifts that block, from the page: node blocking.js URL TOKEN isolate|lift

import { browser, page } from "./chromium.js";

const [url, token, action] = process.argv.slice(2);

try {
  await page.goto(`${url}/#/incidents/1`);
  await page.getByLabel("token").fill(token);
  await page.keyboard.press("Enter");
  if (action === "isolate") {
    await page.getByRole("button", { name: "Isolate" }).click();
    await page.locator("#confirm").click();
    await page.getByText(/Blocked until .*: all traffic from/).waitFor();
  } else {
    await page.getByRole("button", { name: "Unblock" }).click();
    await page.getByText("lifted the block on all traffic").waitFor();
  }
} finally {
  await browser.close();
}
