//! No hit is older than the rules allow.

use std::time::{Duration, Instant};

use super::{behind_relay, cached, calls, site, trackers};
use crate::rig::{Client, Proxy, Redis, Relay, Reply, eventually};
use crate::voters::{operate, printed};

/// Each sets `hot:k` to `new`, or removes it.
const WRITES: &[&[&str]] = &[
    &["SET hot:k new"],
    &["MSET cold 1 hot:k new"],
    &["DEL hot:k"],
    &["SET cold new", "RENAME cold hot:k"],
    &["PEXPIREAT hot:k 1"],
    &["MULTI", "SET hot:k new", "EXEC"],
    &["EVAL \"redis.call('SET', 'hot:k', 'new')\" 0"],
    &["EVAL \"redis.call('SET', 'hot:k', 'new'); error('late')\" 0"],
    &[
        "MULTI",
        "EVAL \"redis.call('SET', 'hot:k', 'new')\" 0",
        "EXEC",
    ],
    &["SORT absent STORE hot:k"],
    &["FLUSHDB"],
    &["FLUSHALL ASYNC"],
    &["SWAPDB 0 9", "SELECT 9", "DEL hot:k", "SELECT 0"],
];

/// Redis's announcements never arrive here, so only the proxy's own count of writes can keep a read right.
#[test]
fn a_write_through_this_proxy_is_read_at_once_by_every_client_on_every_worker() {
    let (redis, relay, proxy) = behind_relay(|config| config.set("workers", 3));
    let (mut writer, mut readers) = (proxy.client(), [(); 6].map(|()| proxy.client()));
    for (round, commands) in WRITES.iter().enumerate() {
        redis.call("SET hot:k old");
        for reader in &mut readers {
            eventually("the old value is cached", || {
                cached(&proxy, reader, "GET hot:k") == "old"
            });
        }
        let muted = trackers(&redis);
        muted.iter().for_each(|address| relay.mute(address));
        // A transaction takes another path if it arrives in one piece.
        match round % 2 {
            0 => commands.iter().for_each(|it| drop(writer.call(it))),
            _ => drop(writer.pipeline(commands)),
        }
        readers.iter_mut().for_each(|it| it.send("GET hot:k"));
        for address in muted {
            redis.call(&format!("CLIENT KILL ADDR {address}"));
        }
        let expected = redis.call("GET hot:k");
        assert_ne!(expected, "old");
        readers
            .iter_mut()
            .for_each(|it| assert_eq!(it.read(), expected, "{commands:?}"));
    }
}

#[test]
fn a_write_from_elsewhere_is_announced_each_time() {
    let cluster = site(1, 1)
        .adjust(|_, it| it.set("master.cache.max_age", "1h"))
        .start();
    let (proxy, redis, mut app) = (&cluster.proxies[0], cluster.master(), cluster.client());
    for commands in WRITES.iter().filter(|it| !it[0].starts_with("SWAPDB")) {
        redis.call("SET hot:k old");
        eventually("the old value is cached", || {
            cached(proxy, &mut app, "GET hot:k") == "old"
        });
        redis.client().pipeline(commands);
        eventually(&format!("{commands:?} is seen"), || {
            app.call("GET hot:k") != "old"
        });
    }
    assert!(proxy.metric("standfast_cache_invalidations_total") >= 12.0);
}

/// A slow fill must not overwrite the announcement that follows it.
#[test]
fn the_last_of_many_writes_is_what_stays() {
    let (redis, relay, proxy) = behind_relay(|config| config.set("master.cache.max_age", "1h"));
    let (mut app, mut direct) = (proxy.client(), redis.client());
    cached(&proxy, &mut app, "GET hot:n");
    relay.delay(Duration::from_millis(1));
    for _ in 0..100 {
        direct.call("INCR hot:n");
        app.send("GET hot:n");
        let last = (0..fastrand::u8(1..40))
            .map(|_| direct.call("INCR hot:n"))
            .last()
            .unwrap();
        app.read();
        eventually("it is read", || {
            app.call("GET hot:n") == last.integer().to_string().as_str()
        });
    }
}

#[test]
fn what_redis_never_announces_lasts_no_longer_than_max_age() {
    let cluster = site(1, 1)
        .adjust(|_, it| it.set("master.cache.max_age", "500ms"))
        .start();
    let mut app = cluster.client();
    app.call("SET hot:k old");
    cached(&cluster.proxies[0], &mut app, "GET hot:k");
    cluster.master().call("SWAPDB 0 1");
    assert_gone_by(
        Instant::now() + Duration::from_millis(500),
        &mut app,
        "GET hot:k",
        "old",
    );
}

/// Reads until `value` is no longer in the reply. No read that is sent after `deadline` may have it.
#[track_caller]
fn assert_gone_by(deadline: Instant, app: &mut Client, read: &str, value: &str) {
    eventually("it is gone", || {
        let (sent_at, reply) = (Instant::now(), app.call(read));
        let is_there = format!("{reply:?}").contains(value);
        assert!(!is_there || sent_at < deadline, "{read} gives {reply:?}");
        !is_there
    });
}

#[test]
fn no_entry_outlives_its_key_or_its_field_though_redis_deletes_them_late() {
    let cluster = site(1, 1).redis("enable-debug-command yes").start();
    let (proxy, redis, mut app) = (&cluster.proxies[0], cluster.master(), cluster.client());
    redis.call("DEBUG SET-ACTIVE-EXPIRE 0");
    cached(proxy, &mut app, "GET hot:k");
    let key = ["SET hot:k mortal PX 400"];
    let field = [
        "HSET hot:h mortal mortal other 1",
        "HPEXPIRE hot:h 400 FIELDS 1 mortal",
    ];
    let mut cases = vec![(&key[..], "GET hot:k"), (&key, "MGET hot:none hot:k")];
    if !redis.call("HPTTL hot:h FIELDS 1 a").is_error("ERR unknown") {
        cases.extend(
            [
                "HGET hot:h mortal",
                "HGETALL hot:h",
                "HKEYS hot:h",
                "HVALS hot:h",
            ]
            .map(|it| (&field[..], it)),
        );
    }
    for (commands, read) in cases {
        app.pipeline(commands);
        let deadline = Instant::now() + Duration::from_millis(402);
        assert_gone_by(deadline, &mut app, read, "mortal");
    }
}

/// Returns an app that has had `hot:k` cached as "old". Nothing more reaches the cache from Redis.
fn cache_and_fall_silent(redis: &Redis, relay: &Relay, proxy: &Proxy) -> Client {
    let mut app = proxy.client();
    redis.call("SET hot:k old");
    cached(proxy, &mut app, "GET hot:k");
    trackers(redis)
        .iter()
        .for_each(|address| relay.mute(address));
    app
}

#[test]
fn a_connection_that_has_fallen_silent_gives_no_hit_after_its_lease() {
    let (redis, relay, proxy) = behind_relay(|config| config);
    let mut app = cache_and_fall_silent(&redis, &relay, &proxy);
    redis.call("SET hot:k new");
    assert_gone_by(
        Instant::now() + Duration::from_millis(500),
        &mut app,
        "GET hot:k",
        "old",
    );
    assert_eq!(app.call("GET hot:k"), "new");
}

#[test]
fn a_lost_connection_takes_its_entries_along() {
    let cluster = site(1, 1).start();
    let (proxy, redis, mut app) = (&cluster.proxies[0], cluster.master(), cluster.client());
    redis.call("SET hot:k old");
    cached(proxy, &mut app, "GET hot:k");
    redis.call(&format!("CLIENT KILL ADDR {}", trackers(redis)[0]));
    redis.call("SET hot:k new");
    eventually("it is empty", || {
        proxy.metric("standfast_cache_bytes") == 0.0
    });
    assert_eq!(cached(proxy, &mut app, "GET hot:k"), "new");
}

#[test]
fn no_entry_outlives_its_master() {
    let mut cluster = site(3, 1).redis("replica-read-only no").start();
    let mut app = cluster.client();
    // Each node has a value of its own, and no node announces anything.
    for (index, node) in cluster.nodes.iter().enumerate() {
        eventually("it has the master's", || {
            index == 0 || node.call("GET hot:k") == "0"
        });
        node.call(&format!("SET hot:k {index}"));
    }
    assert_eq!(cached(&cluster.proxies[0], &mut app, "GET hot:k"), "0");
    printed(&operate(&cluster.proxies[0], &["switchover"]), 0);
    let second = cluster.wait_for_new_master(0);
    assert_eq!(app.call("GET hot:k").text(), second.to_string());
    cached(&cluster.proxies[0], &mut app, "GET hot:k");
    cluster.wait_until_settled(1);
    let third = cluster.fail_over();
    assert_eq!(
        app.call("GET hot:k"),
        cluster.nodes[third].call("GET hot:k")
    );
    assert_ne!(app.call("GET hot:k").text(), second.to_string());
}

#[test]
fn equal_misses_share_one_fetch() {
    let (redis, relay, proxy) = behind_relay(|config| config.set("master.down_after", "20s"));
    let mut apps = Vec::from_iter((0..50).map(|_| proxy.client()));
    apps.iter_mut()
        .for_each(|app| drop(cached(&proxy, app, "STRLEN hot:k")));
    redis.call("SET hot:new value");
    relay.delay(Duration::from_millis(100));
    apps.iter_mut().for_each(|app| app.send("GET hot:new"));
    let replies: Vec<Reply> = apps.iter_mut().map(Client::read).collect();
    assert!(replies.iter().all(|it| *it == "value"));
    // A loaded machine may take longer over them than one fetch lasts.
    assert!(calls(&redis, "get") <= 3, "{}", calls(&redis, "get"));
}

/// The lifetimes of a whole hash's fields take a second round trip, which a late read may join.
#[test]
fn a_read_that_joins_a_fetch_never_gets_a_field_that_has_expired_since() {
    let (redis, relay, proxy) = behind_relay(|config| config.set("master.down_after", "20s"));
    if redis.call("HPTTL hot:h FIELDS 1 a").is_error("ERR unknown") {
        return;
    }
    let mut apps = [proxy.client(), proxy.client(), proxy.client()];
    apps.iter_mut()
        .for_each(|app| drop(cached(&proxy, app, "STRLEN hot:k")));
    redis.call("HSET hot:h mortal 1 other 1");
    relay.delay(Duration::from_millis(100));
    apps[0].send("HKEYS hot:h");
    eventually("the fetch has its value", || calls(&redis, "hkeys") == 1);
    redis.call("HPEXPIRE hot:h 1 FIELDS 1 mortal");
    eventually("the field has expired", || {
        redis.call("HEXISTS hot:h mortal") == 0
    });
    apps[1..].iter_mut().for_each(|app| app.send("HKEYS hot:h"));
    let counts = apps.map(|mut app| app.read().items().len());
    assert_eq!(counts, [2, 1, 1]);
}

#[test]
fn an_upgrade_begins_with_an_empty_cache_and_answers_those_who_wait() {
    let (redis, relay, proxy) = behind_relay(|config| config);
    let mut app = cache_and_fall_silent(&redis, &relay, &proxy);
    redis.call("MSET hot:k new hot:awaited value");
    app.send("GET hot:awaited");
    printed(&operate(&proxy, &["upgrade"]), 0);
    assert_eq!(app.read(), "value");
    assert_eq!(cached(&proxy, &mut app, "GET hot:k"), "new");
}
