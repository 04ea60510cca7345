//! Many clients that all need a new backend connection at once.

use std::time::Duration;

use crate::rig::{Client, Cluster, Proxy, ProxyConfig, Redis, Relay, eventually, throughout};

const CROWD: usize = 200;

fn subscribers(proxy: &Proxy) -> Vec<Client> {
    let subscribe = |_| {
        let mut client = proxy.client();
        client.call("SUBSCRIBE news");
        client
    };
    (0..CROWD).map(subscribe).collect()
}

fn wait_for_subscribers(node: &Redis) {
    eventually("the crowd is back", || {
        let counts = node.client().try_call("PUBSUB NUMSUB news");
        counts.is_ok_and(|counts| counts.items()[1] == CROWD as i64)
    });
}

#[test]
fn a_new_master_is_asked_and_taught_once_by_all_workers_together() {
    let mut cluster = Cluster::of(2, 1).set("workers", 3).start();
    cluster.client().call("SCRIPT LOAD 'return 1'");
    let _crowd = subscribers(&cluster.proxies[0]);
    cluster.wait_for_replicas();
    cluster.nodes[1].call("CONFIG RESETSTAT");

    assert_eq!(cluster.fail_over(), 1);
    wait_for_subscribers(&cluster.nodes[1]);
    for command in ["command", "script|load"] {
        let stats = cluster.nodes[1].info(&format!("cmdstat_{command}"));
        let stats = stats.unwrap();
        assert!(stats.starts_with("calls=1,"), "{command}: {stats}");
    }
}

#[test]
fn a_crowd_connects_a_few_at_a_time_and_no_request_waits_behind_it() {
    let node = Redis::start(&[]);
    let relay = Relay::start(node.address);
    let config = ProxyConfig::new(relay.address).set("master.down_after", "60s");
    let proxy = config.start();
    let mut writer = proxy.client();
    assert_eq!(writer.call("INCR n"), 1);
    let mut crowd = subscribers(&proxy);
    let opened = || proxy.metric("standfast_backend_connections_opened_total");

    // No connection gets past its greeting now, so none makes way for the next.
    let before = opened();
    relay.pause();
    relay.cut();
    eventually("32 of the crowd and the shared link connect", || {
        opened() >= before + 33.0
    });
    throughout(Duration::from_millis(300), "the rest wait", || {
        opened() <= before + 34.0
    });
    let before = opened();
    writer.send("CLIENT ID");
    eventually("a request's own link connects", || opened() > before);

    relay.heal();
    let id = writer.read().integer();
    wait_for_subscribers(&node);
    eventually("the old connections are gone", || {
        node.call("PUBLISH news back") == CROWD as i64
    });
    let list = node.call("CLIENT LIST TYPE pubsub");
    let id_of = |line: &str| line.strip_prefix("id=")?.split(' ').next()?.parse().ok();
    let ids = list.text().lines().filter_map(id_of);
    let later = ids.filter(|other: &i64| *other > id).count();
    assert!(later > CROWD / 2, "only {later} connected after the writer");
    for subscriber in &mut crowd {
        assert_eq!(subscriber.read().texts()[2], "back");
    }
}
