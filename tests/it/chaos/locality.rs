//! A proxy beside its nodes gives a client from another host what Redis would give it directly.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::network::{Network, Visit, ip};
use crate::rig::{Client, Proxy, ProxyConfig, Redis, Reply, eventually, server_binary};

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const LOOPBACK_V6: IpAddr = IpAddr::V6(Ipv6Addr::LOCALHOST);
const NODE_PORT: u16 = 6380;
const APPS: u16 = 6379;
const READERS: u16 = 6378;

/// The first host has the proxy and the nodes, and the test's thread is on it.
struct Site {
    _on_the_server: Visit,
    network: Network,
}

impl Site {
    fn new() -> Self {
        let network = Network::of(2);
        Self {
            _on_the_server: network.hosts[0].enter(),
            network,
        }
    }

    fn far(&self, port: u16) -> Client {
        let _inside = self.network.hosts[1].enter();
        Client::connect((ip(0), port).into())
    }
}

fn near(port: u16) -> Client {
    Client::connect((LOOPBACK, port).into())
}

fn node(ip: IpAddr, lines: &[&str]) -> Redis {
    Redis::start_at(server_binary(), (ip, NODE_PORT).into(), lines)
}

fn config(node: &Redis) -> ProxyConfig {
    ProxyConfig::new(node.address)
        .set("master.listen", format!("[::]:{APPS}"))
        .set("master.replica_listen", format!("0.0.0.0:{READERS}"))
}

/// Redis 6.2 has no protected mode once `bind` is set, and no commands for local clients only.
fn is_too_old(node: &Redis) -> bool {
    node.version() < (7, 0)
}

#[track_caller]
fn assert_denied(mut client: Client, command: &str) {
    let reply = client.call(command);
    assert!(reply.is_error("DENIED"), "{command}: {reply:?}");
    assert!(client.is_closed());
}

fn is_only_for_local_clients(reply: &Reply) -> bool {
    matches!(reply, Reply::Error(error)
        if error.contains("local connection") || error.contains("protected config"))
}

#[test]
#[ignore = "needs network namespaces"]
fn protected_mode_holds_however_the_node_is_named() {
    for (bound, name) in [
        (LOOPBACK, "127.0.0.1"),
        (LOOPBACK, "localhost"),
        (LOOPBACK_V6, "[::1]"),
    ] {
        let site = Site::new();
        site.network.hosts[0].ip("address add fd00::1/64 dev eth0 nodad");
        let node = node(bound, &["protected-mode yes"]);
        if is_too_old(&node) {
            return;
        }
        let nodes = vec![format!("{name}:{NODE_PORT}")];
        let _proxy = config(&node).set("master.nodes", nodes).start();
        let mut local = near(APPS);
        assert_eq!(local.call("SET k near"), "OK");
        for command in ["SET k far", "HELLO 3", "AUTH a b", "MULTI", "SUBSCRIBE a"] {
            assert_denied(site.far(APPS), command);
        }
        assert_denied(site.far(READERS), "GET k");
        assert_eq!(local.call("GET k"), "near");

        node.call("CONFIG SET protected-mode no");
        assert_eq!(site.far(APPS).call("SET k far"), "OK");
    }
}

#[test]
#[ignore = "needs network namespaces"]
fn no_kept_connection_or_cached_answer_lets_a_remote_client_in() {
    for connections in ["shared", "dedicated"] {
        let site = Site::new();
        let node = node(LOOPBACK, &["protected-mode yes"]);
        if is_too_old(&node) {
            return;
        }
        let config = config(&node).set("master.connections", connections);
        let _proxy = config.set("master.handshake_cache", "1s").start();
        for _ in 0..40 {
            assert_eq!(near(APPS).call("PING"), "PONG");
        }
        assert_denied(site.far(APPS), "PING");

        let set = |mode| near(APPS).call(&format!("CONFIG SET protected-mode {mode}"));
        assert_eq!(set("no"), "OK");
        for _ in 0..40 {
            assert_eq!(site.far(APPS).call("PING"), "PONG");
        }
        assert_eq!(set("yes"), "OK");
        assert_denied(site.far(APPS), "PING");

        assert_eq!(set("no"), "OK");
        assert_eq!(site.far(APPS).call("PING"), "PONG");
        node.call("CONFIG SET protected-mode yes");
        eventually("a change on the node itself takes effect", || {
            site.far(APPS).call("PING").is_error("DENIED")
        });
    }
}

/// A master and its replica, with a password, and the three kinds of command for local clients.
fn guarded() -> Option<([Redis; 2], Proxy)> {
    let lines = ["requirepass secret", "masterauth secret"];
    if is_too_old(&node(LOOPBACK, &lines)) {
        return None;
    }
    let local = [
        "enable-debug-command local",
        "enable-protected-configs local",
        "enable-module-command local",
    ];
    let lines = [&lines[..], &local].concat();
    let start = |port| Redis::start_at(server_binary(), SocketAddr::new(LOOPBACK, port), &lines);
    let nodes = [NODE_PORT, NODE_PORT + 1].map(start);
    nodes[1].follow(nodes[0].address);
    let proxy = config(&nodes[0]).set("master.password", "secret").start();
    eventually("the replica is known", || {
        proxy.status()["replicas"][0]["master_link_up"] == true
    });
    Some((nodes, proxy))
}

#[test]
#[ignore = "needs network namespaces"]
fn commands_for_local_clients_are_refused_to_remote_ones_and_nothing_else_is() {
    let site = Site::new();
    let Some((mut nodes, _proxy)) = guarded() else {
        return;
    };
    let check = |local: &mut Client, remote: &mut Client| {
        for client in [&mut *local, &mut *remote] {
            assert_eq!(client.call("RESET"), "RESET");
            assert_eq!(client.call("AUTH secret"), "OK");
            assert_eq!(client.call("EXISTS k"), 0);
        }
        for command in [
            "DEBUG SLEEP 0",
            "CONFIG SET dbfilename a.rdb",
            "MODULE UNLOAD a",
        ] {
            let (allowed, refused) = (local.call(command), remote.call(command));
            assert!(!is_only_for_local_clients(&allowed), "{allowed:?}");
            assert!(is_only_for_local_clients(&refused), "{refused:?}");
            let replies = remote.pipeline(&["MULTI", command, "EXEC"]);
            let mut replies = replies.iter().chain(match &replies[2] {
                Reply::Array(results) => &results[..],
                _ => &[],
            });
            assert!(replies.any(is_only_for_local_clients), "{command}");
        }
    };
    check(&mut near(READERS), &mut site.far(READERS));
    let (mut local, mut remote) = (near(APPS), site.far(APPS));
    check(&mut local, &mut remote);

    nodes[0].kill();
    eventually("the replica is promoted", || nodes[1].is_master());
    check(&mut local, &mut remote);
    assert_eq!(remote.call("SET k v"), "OK");
}

#[test]
#[ignore = "needs network namespaces"]
fn with_no_address_to_come_from_a_remote_client_is_told_why() {
    let site = Site::new();
    let node = node(LOOPBACK_V6, &["protected-mode no"]);
    let proxy = config(&node).start();
    assert_eq!(near(APPS).call("PING"), "PONG");
    let refusal = site.far(APPS).call("PING");
    assert!(refusal.is_error("ERR standfast cannot show Redis"));
    proxy.wait_for_log("a client from another host is refused");
}
