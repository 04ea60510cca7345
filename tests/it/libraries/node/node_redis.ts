// node-redis keeps its database, name, script, subscription and blocked pop over a failover.

import assert from "node:assert/strict";
import { createClient } from "redis";
import * as stage from "./stage.js";

const connect = () =>
  createClient({ url: `redis://127.0.0.1:${stage.port}/3`, name: "node-redis" })
    .on("error", stage.fail)
    .on("reconnecting", () => stage.fail("reconnecting"))
    .connect();
const [client, subscriber, consumer] = await Promise.all([connect(), connect(), connect()]);

const sha = await client.scriptLoad("return redis.call('INCR', KEYS[1])");
assert.equal(await client.evalSha(sha, { keys: ["count"] }), 1);
const messages: string[] = [];
await subscriber.subscribe("news", (message) => messages.push(message));
const popped = consumer.blPop("queue", 0);
await stage.until(async () => (await client.info("clients")).includes("blocked_clients:1"));

await stage.awaitTheKill();

assert.equal(await client.evalSha(sha, { keys: ["count"] }), 2);
assert.deepEqual(await client.multi().incr("count").get("count").exec(), [3, "3"]);
assert.equal(await client.clientGetName(), "node-redis");
await client.rPush("queue", "item");
assert.deepEqual(await popped, { key: "queue", element: "item" });
await stage.until(async () => (await client.publish("news", "hello")) === 1);
await stage.until(() => messages.length > 0);
assert.deepEqual(messages, ["hello"]);
stage.passed();
