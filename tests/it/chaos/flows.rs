//! A firewall that has forgotten the open connections, and lets new ones pass.

use std::net::SocketAddr;
use std::time::Duration;

use super::network::{Network, ip, voter_config};
use crate::rig::{Proxy, Redis, Reply, encode, eventually};

const NODE: usize = 0;
const PROXY: usize = 1;

/// The voter's own patience would outlast the test, so it is not what replaces any connection.
fn start(network: &Network, settings: &[(&str, &str)]) -> (Redis, Proxy) {
    let address = SocketAddr::from((ip(NODE), 6380));
    let node = network.node(NODE, address, &[]);
    let config = voter_config(PROXY, address)
        .set("master.quorum", 1)
        .set("master.down_after", "120s");
    let config = (settings.iter()).fold(config, |config, (key, value)| config.set(key, *value));
    let _inside = network.hosts[PROXY].enter();
    (node, config.start())
}

/// The ports on the proxy's host of the connections whose line in `CLIENT LIST` has `text`.
fn ports(node: &Redis, text: &str) -> Vec<u16> {
    let start = format!(" addr={}:", ip(PROXY));
    let port = |line: &str| line.split_once(&start)?.1.split(' ').next()?.parse().ok();
    let list = node.call("CLIENT LIST");
    let lines = list.text().lines().filter(|line| line.contains(text));
    lines.filter_map(port).collect()
}

#[test]
#[ignore = "needs network namespaces"]
fn every_kind_of_connection_is_replaced() {
    for subscriptions in ["dedicated", "shared"] {
        let network = Network::of(2);
        let (node, proxy) = start(&network, &[("master.subscriptions", subscriptions)]);
        let [
            mut sharing,
            mut pinned,
            mut uploading,
            mut blocked,
            mut subscriber,
        ] = [(); 5].map(|()| proxy.client());
        assert_eq!(sharing.call("SET k v"), "OK");
        let id = pinned.call("CLIENT ID").integer();
        uploading.call("CLIENT ID");
        subscriber.call("SUBSCRIBE news");
        blocked.send("BLPOP jobs 0");
        eventually("the pop is blocked, and the voter listens", || {
            ports(&node, "cmd=blpop").len() == 1 && ports(&node, "name=sentinel-").len() >= 2
        });

        let forgotten = ports(&node, "");
        network.forget(NODE, PROXY, &forgotten);
        let renewed = |text| {
            let ports = ports(&node, text);
            ports.iter().filter(|it| !forgotten.contains(it)).count()
        };
        let mut newcomer = proxy.client();
        newcomer.send("SELECT 1");
        sharing.send("GET k");
        uploading.send_raw(&encode(&["SET", "large", &"v".repeat(2_000_000)]));

        assert_eq!(newcomer.read(), "OK");
        assert_eq!(sharing.read(), "v");
        // Whether it is sent again depends on how much of it the socket had taken.
        let upload = uploading.read();
        assert!(upload == "OK" || upload.is_error("INDOUBT"), "{upload:?}");
        eventually("the pop and the voter's links are back", || {
            renewed("cmd=blpop") == 1 && renewed("name=sentinel-") >= 2
        });
        eventually(
            "the idle connection is replaced",
            || matches!(pinned.call("CLIENT ID"), Reply::Integer(new) if new != id),
        );
        eventually("the forgotten pop can take no item", || {
            ports(&node, "cmd=blpop").len() == 1
        });
        node.call("RPUSH jobs first");
        assert_eq!(blocked.read().texts(), ["jobs", "first"]);
        eventually("the subscriber hears again", || {
            node.call("PUBLISH news late");
            !subscriber.is_silent_for(Duration::from_millis(50))
        });
        assert_eq!(subscriber.read().texts()[2], "late");
    }
}

#[test]
#[ignore = "needs network namespaces"]
fn the_connection_that_confirms_writes_is_replaced() {
    let network = Network::of(2);
    let settings = [
        ("master.durability", "replicated"),
        ("master.ack_timeout", "60s"),
    ];
    let (node, proxy) = start(&network, &settings);
    let _replica = network.node(PROXY, node.address, &[]);
    let mut app = proxy.client();
    assert_eq!(app.call("INCR n"), 1);

    let others = [" cmd=incr", "name=sentinel-", "flags=S"].map(|text| ports(&node, text));
    let mut forgotten = ports(&node, "");
    forgotten.retain(|port| !others.concat().contains(port));
    network.forget(NODE, PROXY, &forgotten);
    assert_eq!(app.call("INCR n"), 2);
}
