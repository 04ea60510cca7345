//! Nodes that are known by name.

use std::fs;
use std::net::{SocketAddr, UdpSocket};
use std::process::Command;

use tempfile::TempDir;

use super::network::Namespace;
use crate::rig::{Proxy, ProxyConfig, Redis, eventually, server_binary};

/// A hosts file that only one proxy sees, and behind it a name server that never answers.
struct Names {
    directory: TempDir,
    server: UdpSocket,
}

impl Names {
    fn new(hosts: &str) -> Self {
        let directory = TempDir::new().unwrap();
        // A look-up outlasts the test's patience.
        let resolver = "nameserver 127.0.0.1\noptions timeout:30 attempts:5\n";
        fs::write(directory.path().join("resolv.conf"), resolver).unwrap();
        let server = UdpSocket::bind("127.0.0.1:53").unwrap();
        server.set_nonblocking(true).unwrap();
        let names = Self { directory, server };
        names.set(hosts);
        names
    }

    fn set(&self, hosts: &str) {
        fs::write(self.directory.path().join("hosts"), hosts).unwrap();
    }

    fn start(&self, config: ProxyConfig) -> Proxy {
        let script = "mount --bind hosts /etc/hosts && mount --bind resolv.conf /etc/resolv.conf \
                      && exec \"$0\" \"$@\"";
        let mut command = Command::new("unshare");
        command.args([
            "--mount",
            "sh",
            "-c",
            script,
            env!("CARGO_BIN_EXE_standfast"),
        ]);
        command.current_dir(&self.directory);
        config.start_with(command)
    }
}

fn node(address: &str, lines: &[&str]) -> Redis {
    let address: SocketAddr = address.parse().unwrap();
    Redis::start_at(
        server_binary(),
        address,
        &[&["protected-mode no"], lines].concat(),
    )
}

fn wait_for_replica(proxy: &Proxy, replica: &Redis) {
    eventually("the proxy knows the replica", || {
        let known = &proxy.status()["replicas"][0];
        known["run_id"] == replica.info("run_id").unwrap() && known["ineligible"].is_null()
    });
}

#[test]
#[ignore = "needs network namespaces"]
fn a_replica_that_moves_to_another_address_is_listed_once_and_promoted() {
    let namespace = Namespace::new();
    let _inside = namespace.enter();
    let names = Names::new("127.0.0.2 b.test\n");
    let mut master = node("127.0.0.1:6380", &[]);
    let lines = ["replicaof 127.0.0.1 6380", "replica-announce-ip b.test"];
    let replica = node("127.0.0.2:6381", &lines);
    let proxy = names.start(ProxyConfig::new(master.address));
    wait_for_replica(&proxy, &replica);
    let mut app = proxy.client();
    assert_eq!(app.call("SET key value"), "OK");

    drop(replica);
    names.set("127.0.0.3 b.test\n");
    let moved = node("127.0.0.3:6381", &lines);
    wait_for_replica(&proxy, &moved);
    let listed = proxy.sentinel("REPLICAS mymaster");
    assert_eq!(listed.items().len(), 1);
    assert_eq!(listed.items()[0].record()["name"], "b.test:6381");

    master.kill();
    assert_eq!(app.call("GET key"), "value");
    assert!(moved.is_master());
}

#[test]
#[ignore = "needs network namespaces"]
fn a_failover_does_not_wait_for_a_look_up_that_hangs() {
    let namespace = Namespace::new();
    let _inside = namespace.enter();
    let names = Names::new("127.0.0.1 a.test\n");
    let mut master = node("127.0.0.1:6380", &[]);
    let replica = node("127.0.0.1:6381", &["replicaof 127.0.0.1 6380"]);
    // Only refused connections, at the last good address, can reveal the death in time.
    let config = ProxyConfig::new(master.address).set("master.down_after", "60s");
    let proxy = names.start(config.set("master.nodes", vec!["a.test:6380"]));
    wait_for_replica(&proxy, &replica);
    let mut app = proxy.client();
    assert_eq!(app.pipeline(&["SET key value", "WAIT 1 0"])[1], 1);

    names.set("");
    master.kill();

    assert_eq!(app.call("GET key"), "value");
    assert!(replica.is_master());
    eventually("a look-up is hanging", || {
        names.server.recv(&mut [0; 512]).is_ok()
    });
}
