// ioredis keeps its database, name, script, subscription and blocked pop over a failover.

import assert from "node:assert/strict";
import { once } from "node:events";
import { Redis } from "ioredis";
import * as stage from "./stage.js";

const connect = (): Redis =>
  new Redis({ port: stage.port, db: 3, connectionName: "ioredis" })
    .on("error", stage.fail)
    .on("close", () => stage.fail("closed"));
const [client, subscriber, consumer] = [connect(), connect(), connect()];

const sha = String(await client.script("LOAD", "return redis.call('INCR', KEYS[1])"));
assert.equal(await client.evalsha(sha, 1, "count"), 1);
await subscriber.subscribe("news");
const message = once(subscriber, "message");
const popped = consumer.blpop("queue", 0);
await stage.until(async () => (await client.info("clients")).includes("blocked_clients:1"));

await stage.awaitTheKill();

// This one reaches a frozen master. A script would be in doubt, since it could be the cause.
assert.equal(await client.incr("plain"), 1);
assert.equal(await client.evalsha(sha, 1, "count"), 2);
assert.deepEqual(await client.multi().incr("count").get("count").exec(), [[null, 3], [null, "3"]]);
assert.equal(await client.client("GETNAME"), "ioredis");
await client.rpush("queue", "item");
assert.deepEqual(await popped, ["queue", "item"]);
await stage.until(async () => (await client.publish("news", "hello")) === 1);
assert.deepEqual(await message, ["news", "hello"]);
stage.passed();
