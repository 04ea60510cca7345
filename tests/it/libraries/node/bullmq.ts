// A BullMQ worker finishes, once each, the jobs that were running, queued, and added during a failover.

import assert from "node:assert/strict";
import { type Job, Queue, QueueEvents, Worker } from "bullmq";
import * as stage from "./stage.js";

const options = { connection: { port: stage.port } };
const [started, completed]: number[][] = [[], []];

/** Job 10 goes on running until the master is dead, so the later ones wait in the queue. */
async function work(job: Job<number>): Promise<number> {
  started.push(job.data);
  if (job.data === 10) await stage.until(stage.masterIsDead);
  return job.data;
}

const events = new QueueEvents("jobs", options).on("error", stage.fail);
events.on("completed", ({ returnvalue }) => completed.push(Number(returnvalue)));
await events.waitUntilReady();
const queue = new Queue<number>("jobs", options).on("error", stage.fail);
new Worker<number>("jobs", work, options).on("error", stage.fail).on("failed", stage.fail);

// This one has nothing to do, and so is blocked in Redis when the master dies.
const idleQueue = new Queue<number>("idle", options).on("error", stage.fail);
const idle = new Worker<number>("idle", work, options).on("error", stage.fail);
await Promise.all([idleQueue.waitUntilReady(), idle.waitUntilReady()]);

const numbers = Array.from({ length: 40 }, (_, number) => number);
for (const number of numbers.slice(0, 20)) await queue.add("job", number);
await stage.until(() => started.includes(10));

await stage.awaitTheKill();

for (const number of numbers.slice(20)) await queue.add("job", number);
await stage.until(() => completed.includes(39));
await idleQueue.add("job", 40);
await stage.until(() => started.includes(40));
assert.deepEqual(started, [...numbers, 40]);
assert.deepEqual(completed, numbers.slice(completed[0]));
assert.equal(await queue.getCompletedCount(), numbers.length);
stage.passed();
