"""redis-py finds the master through the Sentinel port, before and after a failover."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import redis

import stage

# redis-py's Sentinel support has no type annotations.
discover: Callable[..., Any] = redis.Sentinel
sentinel = discover([("127.0.0.1", stage.port())], sentinel_kwargs={"password": "peers"})
first = sentinel.discover_master("mymaster")
(replica,) = sentinel.discover_slaves("mymaster")
master = sentinel.master_for("mymaster")
master.set("key", "before")
stage.until(lambda: sentinel.slave_for("mymaster").get("key") == b"before")

stage.await_the_kill()


def writes() -> bool:
    with suppress(redis.ConnectionError):
        return bool(master.append("key", " and after"))
    return False


stage.until(writes)
assert sentinel.discover_master("mymaster") == replica != first
assert master.get("key") == b"before and after"
stage.passed()
