// How a program keeps in step with the test that runs it, given `PORT CUE_FILE` as arguments.

import { existsSync } from "node:fs";
import { setTimeout } from "node:timers/promises";

export const port = Number(process.argv[2]);

export async function until(condition: () => boolean | Promise<boolean>): Promise<void> {
  while (!(await condition())) await setTimeout(10);
}

export function masterIsDead(): boolean {
  return existsSync(process.argv[3]);
}

/** Asks for the master to be killed, and returns as soon as it is dead. */
export async function awaitTheKill(): Promise<void> {
  console.log("stage: ready");
  await until(masterIsDead);
}

/** The open connections keep the program alive, so that the test can see that none was closed. */
export function passed(): void {
  console.log("stage: passed");
}

/** For events that an app must never see. */
export function fail(cause: unknown): never {
  console.error("failed:", cause);
  process.exit(1);
}
