// Times the dashboard's pages for bench/console.py: node timing.js URL PAGE...
// Prints a line of JSON for each page: the milliseconds of nine visits, from navigation to the painted frame.

import { browser, page } from "./chromium.js";

const [url, ...paths] = process.argv.slice(2);

/** Runs in the page. @param {string} path @returns {Promise<number>} */
function timeNavigation(path) {
  return new Promise((resolve, reject) => {
    const startTime = performance.now();
    const observer = new MutationObserver(() => {
      if (document.querySelector("main [aria-busy]")) return;
      observer.disconnect();
      if (document.querySelector("main .empty[role=alert]")) reject(new Error(`${path} failed`));
      // A task that is scheduled in an animation frame callback runs after that frame is painted.
      requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - startTime)));
    });
    observer.observe(document.querySelector("main") ?? document, { childList: true, subtree: true });
    location.hash = `/${path}`;
  });
}

await page.goto(`${url}/#/none`);
await page.getByText("Live").waitFor();
for (const path of paths) {
  const times = [];
  while (times.length < 9) {
    await page.waitForTimeout(50);
    times.push(await page.evaluate(timeNavigation, path));
    await page.evaluate(timeNavigation, "none");
  }
  console.log(JSON.stringify(times));
}
await browser.close();
