"""redis-py keeps its database, name, script, subscription and blocked pop over a failover."""

from concurrent.futures import ThreadPoolExecutor

import redis

import stage

client = redis.Redis(port=stage.port(), db=3, client_name="redis-py")
sha = client.script_load("return redis.call('INCR', KEYS[1])")
assert client.evalsha(sha, 1, "count") == 1

subscriber = client.pubsub()
subscriber.subscribe("news")
messages = subscriber.listen()  # type: ignore[no-untyped-call]
assert next(messages)["type"] == "subscribe"

popped = ThreadPoolExecutor().submit(client.blpop, ["queue"])
stage.until(lambda: client.info("clients")["blocked_clients"] == 1)

stage.await_the_kill()

assert client.evalsha(sha, 1, "count") == 2
transaction = client.pipeline()
transaction.incr("count")
transaction.get("count")
assert transaction.execute() == [3, b"3"]
assert client.client_getname() in ("redis-py", b"redis-py")
client.rpush("queue", "item")
assert list(popped.result() or ()) == [b"queue", b"item"]
stage.until(lambda: client.publish("news", "hello") == 1)
assert next(messages)["data"] == b"hello"
stage.passed()
