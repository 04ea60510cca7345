//! The near cache: an app gets what Redis would give, and Redis has less to do.

mod bounds;
mod freshness;
mod replies;
mod rights;

use crate::rig::{
    Client, Cluster, ClusterBuilder, Proxy, ProxyConfig, Redis, Relay, Reply, eventually,
};

const HITS: &str = "standfast_cache_hits_total";

fn caching(config: ProxyConfig) -> ProxyConfig {
    config.set("master.cache.keys", vec!["hot:*"])
}

fn site(nodes: usize, voters: usize) -> ClusterBuilder {
    Cluster::of(nodes, voters).adjust(|_, config| caching(config))
}

/// A proxy whose way to Redis can be disturbed.
fn behind_relay(change: impl FnOnce(ProxyConfig) -> ProxyConfig) -> (Redis, Relay, Proxy) {
    let redis = Redis::start(&[]);
    let relay = Relay::start(redis.address);
    let proxy = change(caching(ProxyConfig::new(relay.address))).start();
    (redis, relay, proxy)
}

/// Reads until the cache has answered, and returns that reply.
#[track_caller]
fn cached(proxy: &Proxy, app: &mut Client, read: &str) -> Reply {
    let mut reply = None;
    eventually(&format!("{read} is a hit"), || {
        let before = proxy.metric(HITS);
        reply = Some(app.call(read));
        proxy.metric(HITS) > before
    });
    reply.unwrap()
}

/// How often Redis has run a command.
fn calls(redis: &Redis, command: &str) -> usize {
    let statistics = redis.call("INFO commandstats");
    let line = statistics
        .text()
        .split(&format!("cmdstat_{command}:calls="))
        .nth(1);
    line.map_or(0, |it| it.split(',').next().unwrap().parse().unwrap())
}

/// The addresses from which Redis sees connections that track keys.
fn trackers(redis: &Redis) -> Vec<String> {
    let list = redis.call("CLIENT LIST");
    let tracking = list.text().lines().filter(|it| it.contains(" flags=t"));
    let address = |line: &str| {
        line.split(' ')
            .find_map(|it| it.strip_prefix("addr="))
            .map(str::to_owned)
    };
    tracking.filter_map(address).collect()
}
