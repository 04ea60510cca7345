// Watches the status page at the given URL through a failover, without ever reloading it.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { chromium } from "playwright-core";
import { fail } from "./stage.js";

const url = process.argv[2];
const browser = await chromium.launch({
  executablePath: execSync("command -v chromium", { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic"],
});
const page = await browser.newPage();
page.on("pageerror", fail);
page.on("request", (request) => assert.ok(request.url().startsWith(url), request.url()));
const shows = (selector: string, hasText: string | RegExp): Promise<void> =>
  page.locator(selector, { hasText }).first().waitFor();
const figure = (label: string): string => `dl div:has(dt:text-is("${label}")) dd`;

await page.goto(url);
page.on("load", () => fail("the page was reloaded"));
await shows(".verdict", "Healthy");
await shows(figure("Requests/s"), /^[1-9]/);
assert.equal(await page.locator(".voters tbody tr").count(), 3);
assert.equal(await page.locator(".topology .good").count(), 6);
console.log("saw a healthy master");

await shows(".verdict", /Holding|Failing over/);
await shows(".topology .bad", "down");
await shows(".timeline", "+sdown");
console.log("saw held requests");

await shows(".timeline", "+switch-master");
await shows(".verdict", "Degraded");
console.log(`saw a switch to ${await page.locator(".topology g title").last().textContent()}`);

await shows("#stale", "does not answer");
await browser.close();
