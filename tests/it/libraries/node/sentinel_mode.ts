// ioredis finds the master through the Sentinel port, before and after a failover.

import assert from "node:assert/strict";
import { Redis } from "ioredis";
import * as stage from "./stage.js";

const connect = (role: "master" | "slave"): Redis =>
  new Redis({
    sentinels: [{ host: "127.0.0.1", port: stage.port }],
    sentinelPassword: "peers",
    name: "mymaster",
    role,
    failoverDetector: true,
    // A Sentinel-aware client is refused by the dead master until it learns of the new one.
  }).on("error", () => {});
const [master, replica] = [connect("master"), connect("slave")];

await master.set("key", "before");
await stage.until(async () => (await replica.get("key")) === "before");
const successor = replica.stream.remotePort;
assert.notEqual(master.stream.remotePort, successor);

await stage.awaitTheKill();

await master.append("key", " and after");
assert.equal(master.stream.remotePort, successor);
assert.equal(await master.get("key"), "before and after");
stage.passed();
