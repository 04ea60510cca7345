// Watches the status page at the first URL through faults, without ever reloading it. The proxy at
// the second URL has two masters, and holds one election after another for one. STANDFAST_SCREENSHOTS names a folder for pictures.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { chromium, type Page } from "playwright-core";
import { fail } from "./stage.js";

const LONG_HOST = "redis-0.redis-nodes.payments-production.svc.cluster.local";

const [url, hopelessUrl] = process.argv.slice(2);
const browser = await chromium.launch({
  executablePath: execSync("command -v chromium", { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic"],
});
const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
page.on("pageerror", fail);
page.on("request", (request) => assert.ok(request.url().startsWith(url), request.url()));
const shows = (selector: string, hasText: string | RegExp, on: Page = page): Promise<void> =>
  on.locator(selector, { hasText }).first().waitFor();

async function photograph(name: string, of: Page = page): Promise<void> {
  const folder = process.env.STANDFAST_SCREENSHOTS;
  if (folder) await of.screenshot({ path: `${folder}/${name}.png`, fullPage: true });
}

async function checkOnAPhone(): Promise<void> {
  const phone = await browser.newPage({ viewport: { width: 390, height: 844 } });
  await phone.route(hopelessUrl, async (route) => {
    const response = await route.fetch();
    await route.fulfill({ response, body: (await response.text()).replaceAll("127.0.0.1", LONG_HOST) });
  });
  await phone.goto(hopelessUrl);
  await shows(".head .name", LONG_HOST, phone);
  await shows(".folded", /Failover given up.*\d+ times since/, phone);
  assert.equal(await phone.locator('[data-event="-failover-abort-no-good-slave"]').count(), 1);
  const overall = await phone.locator(".overall").boundingBox();
  assert.ok(overall && overall.y < 200, "the verdict is on top");
  await shows(".overall", /Holding\s*mymaster: /, phone);
  await shows(".last-resort", /lose what only other nodes hold.*--force/, phone);
  assert.match((await phone.locator(".remedy").first().textContent()) ?? "", /^Bring the master back/);
  const heights = await phone.locator(".command span", { hasText: /^--/ }).evaluateAll((all) => all.map((it) => it.clientHeight));
  assert.deepEqual([heights.length > 0, Math.max(...heights) < 25], [true, true], "no flag is broken");
  assert.match(await phone.title(), /^Holding · /);
  const cutOff = await phone.evaluate(() =>
    [...document.querySelectorAll("main *")]
      .filter((it) => it.getBoundingClientRect().right > innerWidth || it.scrollWidth > it.clientWidth + 1)
      .filter((it) => it instanceof HTMLElement && it.clientWidth > 0)
      .map((it) => it.outerHTML.slice(0, 80)),
  );
  assert.deepEqual(cutOff, []);
  await photograph("phone", phone);
  await phone.unrouteAll({ behavior: "ignoreErrors" });
  await phone.close();
}

await checkOnAPhone();
await page.goto(url);
page.on("load", () => fail("the page was reloaded"));
await shows(".verdict", "Healthy");
assert.equal(await page.title(), `Healthy · ${new URL(url).host} · standfast`);
await shows('dl div:has(dt:text-is("Traffic")) dd', /^[1-9].*requests a second/);
await shows('dl div:has(dt:text-is("In doubt")) dd', "since start");
assert.equal(await page.locator(".voters tbody tr").count(), 3);
await page.locator(".topology .good").nth(5).waitFor();
const address = await page.locator(".head .name").textContent();
await page.locator(".head .name").selectText();
console.log("saw a healthy master");

await shows(".heading", /Degraded.*lags \d+ s/);
assert.equal((await page.evaluate(() => getSelection()?.toString()))?.trim(), address);
assert.doesNotMatch((await page.locator(".findings").textContent()) ?? "", /\d bytes/);
console.log("saw a lag");

await shows('.bad[data-kind="no_quorum"] code', "systemctl start standfast");
await shows(".verdict.bad", "No failover is possible");
await shows('[data-kind="voter_down"]', "may be frozen");
console.log("saw a remedy");

await shows(".verdict", /Holding|Failing over/);
await shows(".head .bad", "down");
assert.equal((await page.evaluate(() => getSelection()?.toString()))?.trim(), address);
await shows(".timeline", "Stopped answering");
await shows(".last-resort", "--force");
assert.match((await page.locator(".remedy").first().textContent()) ?? "", /^Start or reconnect the missing voters/);
await photograph("held");
console.log("saw held requests");

await shows(".timeline", "The master has moved");
await shows(".head .good", "up");
await shows(".verdict", "Degraded");
console.log(`saw a switch to ${await page.locator(".head .name").textContent()}`);
const wait = await page.locator(".timeline p", { hasText: "apps waited" }).first().textContent();
await photograph("after");
console.log(`saw a wait of ${wait?.match(/up to (\d+)/)?.[1]}`);
assert.doesNotMatch((await page.locator(".timeline").innerText()) ?? "", /[+-](new-epoch|sdown|slave|failover)/);

await shows("#stale", /has not answered since \d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC/);
await shows(".verdict", "Out of date");
assert.match(await page.title(), /^Out of date · /);
await photograph("stale");
await browser.close();
