//! The cache stays within its memory, and keeps what is hot.

use super::{HITS, cached, calls, site};
use crate::rig::{Client, encode};

const MIB: usize = 1 << 20;

/// In pipelines that are short enough for the cache to fetch.
fn read_all(app: &mut Client, prefix: &str, count: usize) {
    for first in (0..count).step_by(100) {
        let reads = Vec::from_iter((first..first + 100).map(|it| format!("GET {prefix}:{it}")));
        app.pipeline(&Vec::from_iter(reads.iter().map(String::as_str)));
    }
}

#[test]
fn a_scan_of_cold_keys_stays_within_memory_and_spares_the_hot_ones() {
    let small = site(1, 1).adjust(|_, it| it.set("master.cache.memory", "4MiB"));
    let cluster = small.redis("enable-debug-command yes").start();
    let (proxy, redis, mut app) = (&cluster.proxies[0], cluster.master(), cluster.client());
    redis.client().pipeline(&[
        "DEBUG POPULATE 200 hot:often 1000",
        "DEBUG POPULATE 30000 hot:once 1000",
    ]);
    cached(proxy, &mut app, "GET hot:k");
    (0..3).for_each(|_| read_all(&mut app, "hot:often", 200));
    let before = proxy.resident_bytes();

    read_all(&mut app, "hot:once", 30_000);

    let (kept, grown) = (
        proxy.metric("standfast_cache_bytes") as usize,
        proxy.resident_bytes().saturating_sub(before),
    );
    assert!((3 * MIB..=4 * MIB).contains(&kept), "{kept}");
    assert!(grown < 8 * MIB, "{grown}");
    let hits = proxy.metric(HITS);
    read_all(&mut app, "hot:often", 200);
    assert_eq!(proxy.metric(HITS), hits + 200.0);
}

#[test]
fn a_value_that_is_too_large_is_neither_kept_nor_fetched_again() {
    let cluster = site(1, 1).start();
    let (proxy, redis, mut app) = (&cluster.proxies[0], cluster.master(), cluster.client());
    let value = ">".repeat(3 * MIB);
    app.send_raw(&encode(&["SET", "hot:large", &value]));
    app.read();
    cached(proxy, &mut app, "STRLEN hot:large");
    (0..4).for_each(|_| assert!(app.call("GET hot:large") == &*value));
    assert_eq!(calls(redis, "get"), 5);
    assert_eq!(cached(proxy, &mut app, "STRLEN hot:large"), 3 * MIB as i64);
    assert!(proxy.metric("standfast_cache_bytes") < 1000.0);
}

#[test]
fn only_so_many_hashes_wait_for_their_fields_lifetimes_and_the_rest_come_from_redis() {
    let cluster = site(1, 1).start();
    let (proxy, redis, mut app) = (&cluster.proxies[0], cluster.master(), cluster.client());
    if redis.call("HPTTL hot:h FIELDS 1 a").is_error("ERR unknown") {
        return;
    }
    let value = "x".repeat(MIB / 5);
    let reads = Vec::from_iter((0..100).map(|it| format!("HVALS hot:{it}")));
    for index in 0..reads.len() {
        app.send_raw(&encode(&["HSET", &format!("hot:{index}"), "field", &value]));
        app.read();
    }
    cached(proxy, &mut app, "STRLEN hot:none");
    let before = calls(redis, "hpttl");
    let replies = app.pipeline(&Vec::from_iter(reads.iter().map(String::as_str)));
    assert!(replies.iter().all(|it| it.texts() == [value.as_str()]));
    let kept = calls(redis, "hpttl") - before;
    assert!((10..50).contains(&kept), "{kept}");
}
