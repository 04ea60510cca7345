//! A hit is Redis's own reply, byte for byte.

use super::{HITS, cached, calls, site};
use crate::rig::{Client, Cluster, eventually, wait_for};

const DATA: &[&str] = &[
    "SET hot:s ohmytext",
    "SET hot:t mynewtext",
    "SET hot:empty ''",
    "HSET hot:h a 1 b '' c x",
    "RPUSH hot:l a b a",
    "SADD hot:set 1 2 3",
    "SADD hot:other 2 3 4",
    "ZADD hot:z 1 a 2.5 b inf c 1e300 d 0.1 e -inf f",
    "ZADD hot:y 0 a 0 b 0 g",
];

/// `@` is a key of the right type, and then one that is absent.
const READS: &[(&str, &str)] = &[
    (
        "s",
        "GET @; MGET @ hot:empty hot:none; STRLEN @; GETRANGE @ 1 3; SUBSTR @ 0 -1; GETBIT @ 9",
    ),
    (
        "s",
        "BITCOUNT @; BITPOS @ 1; BITFIELD_RO @ GET u8 0; EXISTS @ hot:h; TYPE @",
    ),
    (
        "s",
        "LCS @ hot:t; LCS @ hot:t LEN; LCS @ hot:t IDX WITHMATCHLEN",
    ),
    (
        "h",
        "HGET @ a; HGET @ z; HMGET @ a z b; HGETALL @; HKEYS @; HVALS @; HLEN @; HEXISTS @ a; HSTRLEN @ c",
    ),
    (
        "l",
        "LRANGE @ 0 -1; LINDEX @ 1; LINDEX @ 9; LLEN @; LPOS @ a; LPOS @ z; LPOS @ a COUNT 0; LPOS @ z RANK 1",
    ),
    (
        "set",
        "SMEMBERS @; SISMEMBER @ 1; SMISMEMBER @ 1 9; SCARD @; SINTER @ hot:other",
    ),
    (
        "set",
        "SUNION @ hot:other; SDIFF @ hot:other; SINTERCARD 2 @ hot:other LIMIT 1",
    ),
    (
        "z",
        "ZSCORE @ b; ZSCORE @ z; ZMSCORE @ c z e f d; ZCARD @; ZCOUNT @ 0 3; ZRANK @ b; ZREVRANK @ z",
    ),
    (
        "z",
        "ZRANGE @ 0 -1; ZRANGE @ 0 -1 WITHSCORES; ZREVRANGE @ 0 1 WITHSCORES; ZRANGE @ 9 9 WITHSCORES",
    ),
    (
        "z",
        "ZRANGEBYSCORE @ 0 3 WITHSCORES; ZREVRANGEBYSCORE @ 3 0 LIMIT 0 1; ZINTERCARD 2 @ hot:y",
    ),
    (
        "z",
        "ZUNION 2 @ hot:y WITHSCORES; ZINTER 2 @ hot:y; ZDIFF 2 @ hot:y WITHSCORES",
    ),
    (
        "y",
        "ZRANGEBYLEX @ - +; ZREVRANGEBYLEX @ + -; ZLEXCOUNT @ - +",
    ),
];
const SINCE_7_2: (&str, &str) = ("z", "ZRANK @ b WITHSCORE; ZREVRANK @ z WITHSCORE");

fn raw(client: &mut Client, command: &str) -> String {
    client.send(command);
    client.read_raw().escape_ascii().to_string()
}

#[test]
fn every_pure_read_is_a_hit_with_the_bytes_of_a_direct_connection() {
    let cluster = site(1, 1).start();
    let (proxy, redis) = (&cluster.proxies[0], cluster.master());
    redis.client().pipeline(DATA);
    let newer = (redis.version() >= (7, 2)).then_some(&SINCE_7_2);
    for protocol in ["HELLO 2", "HELLO 3"] {
        let (mut app, mut direct) = (cluster.client(), redis.client());
        let _ = (app.call(protocol), direct.call(protocol));
        for (key, reads) in READS.iter().chain(newer) {
            for read in [key, "none"]
                .map(|key| reads.replace('@', &format!("hot:{key}")))
                .iter()
                .flat_map(|it| it.split("; "))
            {
                let (expected, hits) = (raw(&mut direct, read), proxy.metric(HITS));
                eventually(&format!("{read} is a hit"), || {
                    (0..2).for_each(|_| {
                        assert_eq!(raw(&mut app, read), expected, "{protocol}: {read}")
                    });
                    proxy.metric(HITS) > hits
                });
            }
        }
    }
}

#[test]
fn errors_and_other_reads_come_from_redis() {
    let cluster = site(1, 1).start();
    let (mut app, mut direct) = (cluster.client(), cluster.master().client());
    direct.pipeline(DATA);
    cached(&cluster.proxies[0], &mut app, "GET hot:s");
    let hits = cluster.proxies[0].metric(HITS);
    for read in [
        "GET hot:h",
        "GET",
        "GET cold",
        "MGET hot:s cold",
        "LRANGE hot:l a b",
        "ZUNION 9 hot:z",
        "TTL hot:s",
        "SRANDMEMBER hot:none",
    ] {
        (0..3).for_each(|_| assert_eq!(raw(&mut app, read), raw(&mut direct, read), "{read}"));
    }
    assert_eq!(cluster.proxies[0].metric(HITS), hits);
}

#[test]
fn an_entry_belongs_to_its_database() {
    let cluster = site(1, 1).start();
    cluster
        .master()
        .client()
        .pipeline(&["SET hot:k zero", "SELECT 1", "SET hot:k one"]);
    let mut app = cluster.client();
    for (select, expected) in [
        ("SELECT 0", "zero"),
        ("SELECT 1", "one"),
        ("SELECT 0", "zero"),
    ] {
        app.call(select);
        assert_eq!(cached(&cluster.proxies[0], &mut app, "GET hot:k"), expected);
    }
}

#[test]
fn a_pipeline_keeps_its_order_whatever_is_cached_of_it() {
    let cluster = site(1, 1).start();
    let (mut app, mut direct) = (cluster.client(), cluster.master().client());
    direct.call("SELECT 1");
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..1500 {
        let command = |_| match (random.u8(..20), random.u8(..8)) {
            (0, key) => format!("INCR hot:{key}"),
            (1, key) => format!("GET cold:{key}"),
            (2, key) => format!("EVAL \"return redis.call('INCR', 'hot:{key}')\" 0"),
            (3, key) => format!("MGET hot:{key} hot:0"),
            (_, key) => format!("GET hot:{key}"),
        };
        let commands = Vec::from_iter((0..5).map(command));
        let commands = Vec::from_iter(
            commands
                .iter()
                .map(String::as_str)
                .take(random.usize(1..=5)),
        );
        assert_eq!(
            app.pipeline(&commands),
            direct.pipeline(&commands),
            "{commands:?}"
        );
    }
    assert!(cluster.proxies[0].metric(HITS) > 100.0);
}

#[test]
fn a_transaction_a_watch_and_a_tracking_client_get_no_hit() {
    let cluster = site(1, 1).start();
    let (proxy, redis) = (&cluster.proxies[0], cluster.master());
    for before in [
        &["MULTI"][..],
        &["WATCH hot:k"],
        &["HELLO 3", "CLIENT TRACKING ON"],
    ] {
        let mut app = cluster.client();
        let (last, first) = before.split_last().unwrap();
        app.pipeline(first);
        cached(proxy, &mut app, "GET hot:k");
        let (hits, reads) = (proxy.metric(HITS), calls(redis, "get"));
        app.pipeline(&[last]);
        app.call("GET hot:k");
        app.call("EXEC");
        assert_eq!(
            (proxy.metric(HITS), calls(redis, "get")),
            (hits, reads + 1),
            "{last}"
        );
    }
}

#[test]
fn it_is_off_unless_keys_are_named_and_a_reload_turns_it_on_and_off() {
    let mut cluster = Cluster::of(1, 1).start();
    let mut app = cluster.client();
    let reaches_redis = |app: &mut Client, cluster: &Cluster| {
        let reads = calls(cluster.master(), "get");
        (0..10).for_each(|_| drop(app.call("GET hot:k")));
        calls(cluster.master(), "get") == reads + 10
    };
    assert!(reaches_redis(&mut app, &cluster));
    assert!(!cluster.proxies[0].get("/").1.contains("Cache hits"));

    cluster.proxies[0].reload(super::caching);
    cached(&cluster.proxies[0], &mut app, "GET hot:k");
    let page = wait_for("the page", || {
        Some(cluster.proxies[0].get("/").1).filter(|it| it.contains("Cache hits"))
    });
    assert!(
        ["Cache misses", "Invalidations", "of memory"]
            .iter()
            .all(|it| page.contains(it))
    );

    cluster.proxies[0].reload(|config| config.unset("master", "cache"));
    eventually("it is off", || {
        cluster.proxies[0].metric("standfast_cache_bytes") == 0.0
    });
    assert!(reaches_redis(&mut app, &cluster));
    eventually("its connection is closed", || {
        super::trackers(cluster.master()).is_empty()
    });
}
