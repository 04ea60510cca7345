//! What an app sees through the proxy, byte for byte.

mod acknowledgements;
mod blocking;
mod bounds;
mod carried;
mod confirmations;
mod credentials;
mod cursors;
mod departures;
mod differential;
mod handshakes;
mod holds;
mod listing;
mod memory;
mod modules;
mod pauses;
mod receipts;
mod replica_port;
mod resends;
mod shared_subscriptions;
mod shared_transactions;
mod sharing;
mod soak;
mod tools;
mod transactions;
mod transparency;
mod waits;

use std::time::Duration;

use crate::rig::{Client, Cluster, Proxy, ProxyConfig, Redis, Relay, Reply, eventually, wait_for};

/// Long enough for something that should not happen to show.
const QUIET: Duration = Duration::from_millis(200);

fn lone_node() -> Cluster {
    Cluster::of(1, 1).start()
}

fn with_replica() -> Cluster {
    Cluster::of(2, 1).start()
}

/// Runs a scenario through a failover, and again through a mere loss of backend connections.
fn across_each_disruption(scenario: impl Fn(&mut Cluster, fn(&mut Cluster))) {
    scenario(&mut with_replica(), |cluster| _ = cluster.fail_over());
    scenario(&mut lone_node(), |cluster| {
        drop_connections(cluster.master())
    });
}

/// A write is refused or in doubt, depending on whether the proxy has noticed the loss by then.
#[track_caller]
fn assert_lacks_replicas(reply: &Reply) {
    let errors = ["MASTERDOWN too few replicas", "INDOUBT too few replicas"];
    assert!(errors.iter().any(|it| reply.is_error(it)), "{reply:?}");
}

fn drop_connections(node: &Redis) {
    node.client()
        .pipeline(&["CLIENT KILL TYPE normal", "CLIENT KILL TYPE pubsub"]);
}

/// A proxy that reaches its one node through a relay.
struct Relayed {
    proxy: Proxy,
    relay: Relay,
    node: Redis,
}

impl Relayed {
    fn start(adjust: impl FnOnce(ProxyConfig) -> ProxyConfig) -> Self {
        Self::over(Redis::start(&[]), adjust)
    }

    fn over(node: Redis, adjust: impl FnOnce(ProxyConfig) -> ProxyConfig) -> Self {
        let relay = Relay::start(node.address);
        let proxy = adjust(ProxyConfig::new(relay.address).set("master.down_after", "20s")).start();
        Self { proxy, relay, node }
    }

    /// A client whose connections are warm, so that its next request goes straight out.
    fn client(&self) -> Client {
        let mut client = self.proxy.client();
        client.pipeline(&["MULTI", "EXEC", "PING"]);
        client
    }

    /// Lets `commands` run on Redis, and cuts the connection before any reply gets back.
    fn lose_replies(&self, client: &mut Client, commands: &[&str], last: &str) {
        client.call("PING");
        let before = calls(&self.node, last);
        self.relay.drop_replies();
        let lines: String = commands
            .iter()
            .map(|command| format!("{command}\r\n"))
            .collect();
        client.send_raw(lines.as_bytes());
        eventually("the commands have run", || calls(&self.node, last) > before);
        self.relay.cut();
        self.relay.heal();
    }
}

fn send_all(client: &mut Client, commands: &[&str]) {
    client.send_raw((commands.join("\r\n") + "\r\n").as_bytes());
}

/// A master that is frozen with the clients' next requests unread, and then killed.
fn lose_with_master(cluster: &mut Cluster, send: impl FnOnce()) {
    cluster.wait_for_replicas();
    let old = cluster.master_index();
    cluster.nodes[old].freeze();
    send();
    cluster.wait_for_new_master(old);
    cluster.nodes[old].kill();
}

fn counter(node: &Redis, field: &str) -> u64 {
    node.info(field).unwrap().parse().unwrap()
}

fn calls(node: &Redis, command: &str) -> u64 {
    let stats = node.info(&format!("cmdstat_{command}"));
    stats.map_or(0, |stats| {
        stats.split([',', '=']).nth(1).unwrap().parse().unwrap()
    })
}

/// The id of the connection that last ran `command`.
fn connection_id(node: &Redis, command: &str) -> String {
    let (connections, field) = (node.call("CLIENT LIST"), format!("cmd={command} "));
    let line = connections
        .text()
        .lines()
        .find(|line| line.contains(&field));
    line.unwrap().split(['=', ' ']).nth(1).unwrap().into()
}

fn wait_for_blocked(node: &Redis, count: u64) {
    eventually("the clients are blocked", || {
        node.info("blocked_clients") == Some(count.to_string())
    });
}

fn wait_for_held(proxy: &Proxy, count: u32) {
    eventually("the requests are held", || {
        proxy.metric("standfast_held_requests") == f64::from(count)
    });
}

/// Kills a lone master, and waits until the proxy has seen it go.
fn kill_master(cluster: &mut Cluster) {
    cluster.nodes[0].kill();
    eventually("the proxy has no backend connection", || {
        cluster.proxies[0].metric("standfast_backend_connections") == 0.0
    });
}

#[track_caller]
fn assert_error(reply: &Reply, prefix: &str) {
    assert!(reply.is_error(prefix), "expected {prefix}, got {reply:?}");
}
