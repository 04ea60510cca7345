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
pub mod messages;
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
mod traces;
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

/// A proxy and a replica that both reach the master through a relay.
struct RelayedPair {
    proxy: Proxy,
    relay: Relay,
    replica: Redis,
    master: Redis,
}

impl RelayedPair {
    fn start(lines: &[&str], adjust: impl FnOnce(ProxyConfig) -> ProxyConfig) -> Self {
        let (master, replica) = (Redis::start(lines), Redis::start(lines));
        let relay = Relay::start(master.address);
        replica.follow(relay.address);
        let proxy = adjust(ProxyConfig::new(relay.address).set("master.down_after", "4s")).start();
        Self {
            proxy,
            relay,
            replica,
            master,
        }
    }

    /// A client whose writes have marks, and the address from which the master sees them come.
    fn client(&self) -> (Client, String) {
        self.client_after("PING")
    }

    fn client_after(&self, command: &str) -> (Client, String) {
        let mut client = self.proxy.client();
        client.pipeline(&[command, "MULTI", "EXEC"]);
        await_marks(&[&self.master, &self.replica], &mut client);
        client.call("ECHO here");
        let connections = self.master.call("CLIENT LIST");
        let line = connections
            .text()
            .lines()
            .find(|it| it.contains("cmd=echo "));
        (client, field(line.unwrap(), "addr"))
    }
}

/// Of a line of `CLIENT LIST`.
fn field(line: &str, name: &str) -> String {
    let value = |word: &str| Some(word.strip_prefix(name)?.strip_prefix('=')?.to_owned());
    line.split(' ').find_map(value).unwrap()
}

/// Returns once the client's writes have both marks, and need no others to be confirmed. The first
/// of the `nodes` is the master, and the proxy listens on the others.
#[track_caller]
pub fn await_marks(nodes: &[&Redis], client: &mut Client) {
    const WRITES: usize = 10;
    for replica in &nodes[1..] {
        eventually("the proxy listens on a replica", || {
            client.call("PING");
            !(replica.call("PUBSUB CHANNELS __standfast__:mark:*").items()).is_empty()
        });
    }
    let mut spy = nodes[0].client();
    spy.call("PSUBSCRIBE __standfast__:*");
    eventually("writes have marks", || {
        (0..WRITES).for_each(|_| assert_eq!(client.call("DEL nothing"), 0));
        spy.send("PING");
        let messages = std::iter::repeat_with(|| spy.read().texts());
        let marks = messages.take_while(|message| message[0] != "pong");
        let is_opening =
            |mark: Vec<String>| mark[3].ends_with(['0', '2', '4', '6', '8', 'a', 'c', 'e']);
        marks.map(is_opening).collect::<Vec<_>>() == [true, false].repeat(WRITES)
    });
}

/// A client of the first proxy whose writes have marks. The first node must be the master.
#[track_caller]
pub fn marked_client(cluster: &Cluster) -> Client {
    let mut client = cluster.client();
    await_marks(&Vec::from_iter(&cluster.nodes), &mut client);
    client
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
