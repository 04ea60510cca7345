//! Nodes that keep their data on disk, and restart.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};

use rustix::process::Signal;

use super::{detach, finish, lost, reattach, sole_master, writers_on};
use crate::rig::{Cluster, ClusterBuilder, Redis, Writer, eventually, free_address};

pub const AOF: &str = "appendonly yes\nappendfsync always";
const RDB: &str = "save 3600 1";

pub fn persistent(persistence: &str) -> ClusterBuilder {
    // Redis's default since 7.0. With no delay, replicas can copy a master before a voter sees it.
    Cluster::of(3, 3)
        .redis(persistence)
        .redis("repl-diskless-sync yes\nrepl-diskless-sync-delay 1")
        .set("master.down_after", "1s")
        .set("master.crash_after", "1s")
}

/// Three hosts, and the keys that were acknowledged on them. Node 0 starts as the master.
pub struct Site {
    pub cluster: Cluster,
    keys: usize,
}

impl Site {
    pub fn start(builder: ClusterBuilder) -> Self {
        let cluster = builder.start();
        let mut site = Self { cluster, keys: 0 };
        site.write(100);
        site.cluster.wait_for_replicas();
        site.cluster.wait_for_append_only_files();
        site.wait_until_recorded_behind(&[]);
        site
    }

    fn write(&mut self, count: usize) {
        let value = "x".repeat(100);
        let keys = (self.keys..self.keys + count).map(|key| format!("key:{key} {value}"));
        let command = format!("MSET {}", keys.collect::<Vec<_>>().join(" "));
        assert_eq!(self.cluster.client().call(&command), "OK");
        self.keys += count;
    }

    /// Writes keys that these replicas do not get.
    pub fn leave_behind(&mut self, replicas: &[usize]) {
        replicas
            .iter()
            .for_each(|&node| detach(&self.cluster.nodes[node]));
        self.write(1000);
        self.wait_until_recorded_behind(replicas);
    }

    fn wait_until_recorded_behind(&self, replicas: &[usize]) {
        let expected =
            |index: usize| (self.cluster.nodes[index].address, replicas.contains(&index));
        for voter in &self.cluster.proxies[..3] {
            eventually("the state file says who is behind", || {
                let text = fs::read(voter.directory().join("state/state.json")).unwrap();
                let state: serde_json::Value = serde_json::from_slice(&text).unwrap();
                let saved = state["masters"]["mymaster"]["replicas"].as_array().unwrap();
                [1, 2].map(expected).iter().all(|(address, behind)| {
                    let node = saved.iter().find(|it| it["address"] == address.to_string());
                    node.is_some_and(|node| node["sighting"]["behind"] == *behind)
                })
            });
        }
    }

    pub fn shut_down(&mut self, nodes: &[usize]) {
        for &node in nodes {
            self.cluster.nodes[node].signal(Signal::TERM);
            self.cluster.nodes[node].wait_for_exit();
        }
    }

    pub fn shut_down_everything(&mut self) {
        self.cluster
            .proxies
            .iter_mut()
            .for_each(|voter| voter.kill());
        self.shut_down(&[2, 1, 0]);
    }

    pub fn start_voters(&mut self) {
        self.cluster
            .proxies
            .iter_mut()
            .for_each(|voter| voter.restart());
    }

    pub fn start_nodes(&mut self, nodes: &[usize]) {
        nodes
            .iter()
            .for_each(|&node| self.cluster.nodes[node].restart());
    }

    fn configure(&self, node: usize, lines: &str) {
        let path = self.cluster.nodes[node].directory().join("redis.conf");
        let mut file = fs::File::options().append(true).open(path).unwrap();
        writeln!(file, "\n{lines}").unwrap();
    }

    #[track_caller]
    pub fn wait_for_problem(&self, words: &str) {
        eventually(words, || {
            self.cluster.proxies[0].status()["findings"]
                .to_string()
                .contains(words)
        });
    }

    /// Returns the master, once every running node has every key.
    #[track_caller]
    pub fn assert_nothing_is_lost(&mut self) -> usize {
        let master = sole_master(&mut self.cluster);
        assert_eq!(self.cluster.client().call("DBSIZE"), self.keys as i64);
        master
    }
}

fn master_restart(persistence: &str) {
    let mut site = Site::start(
        persistent(persistence)
            .set("master.crash_after", "2s")
            .set("master.down_after", "2s"),
    );
    site.leave_behind(&[1, 2]);
    site.shut_down(&[0]);
    site.start_nodes(&[0]);
    site.cluster.nodes[1..].iter().for_each(reattach);
    assert_eq!(site.assert_nothing_is_lost(), 0);
}

fn pair_restart(persistence: &str, durability: &str) {
    let mut site = Site::start(persistent(persistence).set("master.durability", durability));
    site.leave_behind(&[2]);
    site.cluster.proxies.iter().for_each(|voter| voter.freeze());
    site.shut_down(&[1, 0]);
    site.start_nodes(&[0, 1]);
    site.cluster.proxies.iter().for_each(|voter| voter.thaw());
    reattach(&site.cluster.nodes[2]);
    site.assert_nothing_is_lost();
}

fn site_restart(persistence: &str, durability: &str) {
    let mut site = Site::start(persistent(persistence).set("master.durability", durability));
    site.shut_down_everything();
    site.start_voters();
    site.start_nodes(&[2, 1, 0]);
    site.assert_nothing_is_lost();
}

fn slow_master(persistence: &str) {
    let builder = persistent(persistence).redis("rdbcompression no");
    let mut site = Site::start(builder.set("master.failover_timeout", "2s"));
    site.leave_behind(&[1, 2]);
    assert_eq!(
        site.cluster.nodes[0].call("BGREWRITEAOF").text().get(..10),
        Some("Background")
    );
    site.cluster.wait_for_append_only_files();
    site.shut_down_everything();
    site.configure(
        0,
        "key-load-delay 4000\nloading-process-events-interval-bytes 1024",
    );
    site.start_nodes(&[0, 1, 2]);
    site.start_voters();
    assert_eq!(site.assert_nothing_is_lost(), 0);
}

fn empty_master(persistence: &str) {
    let mut site = Site::start(persistent(persistence));
    site.shut_down_everything();
    site.cluster.nodes[0].erase_disk();
    site.configure(0, "repl-diskless-sync-delay 20");
    site.start_nodes(&[0, 1, 2]);
    site.start_voters();
    assert_ne!(site.assert_nothing_is_lost(), 0);
}

fn absent_master(persistence: &str) {
    let mut site = Site::start(persistent(persistence));
    site.shut_down_everything();
    site.start_nodes(&[1, 2]);
    site.start_voters();
    site.assert_nothing_is_lost();
}

macro_rules! from_both_disks {
    ($($name:ident: $case:expr;)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn from_aof() {
                $case(AOF);
            }

            #[test]
            fn from_rdb() {
                $case(RDB);
            }
        }
    )*};
}

from_both_disks! {
    a_master_that_restarts_ahead_of_its_replicas_is_kept: master_restart;
    a_live_replica_that_is_behind_does_not_win: |disk| pair_restart(disk, "async");
    nor_does_it_with_replicated_durability: |disk| pair_restart(disk, "replicated");
    a_whole_site_comes_back: |disk| site_restart(disk, "async");
    a_whole_site_comes_back_with_replicated_durability: |disk| site_restart(disk, "replicated");
    a_master_that_is_ahead_is_waited_for_while_it_loads: slow_master;
    a_master_with_a_new_disk_is_replaced: empty_master;
    a_master_that_never_comes_back_is_replaced: absent_master;
}

/// Redis looks at its sockets once in 1,024 commands of an AOF, and this one has fewer.
#[test]
fn a_master_that_loads_without_a_word_is_waited_for() {
    let mut site = Site::start(persistent(AOF).set("master.failover_timeout", "1s"));
    site.leave_behind(&[1, 2]);
    site.shut_down_everything();
    site.configure(0, "key-load-delay 1500000");
    site.start_nodes(&[1, 2]);
    site.cluster.nodes[0].respawn();
    site.start_voters();
    assert_eq!(site.assert_nothing_is_lost(), 0);
}

#[test]
fn replicas_that_know_the_master_by_another_name_are_no_strangers_after_a_restart() {
    let mut site = Site::start(persistent(AOF));
    let port = site.cluster.nodes[0].address.port();
    for replica in &site.cluster.nodes[1..] {
        assert_eq!(replica.call(&format!("REPLICAOF localhost {port}")), "OK");
        assert_eq!(replica.call("CONFIG REWRITE"), "OK");
    }
    for voter in &site.cluster.proxies {
        eventually("the state file has the name", || {
            let state = fs::read_to_string(voter.directory().join("state/state.json")).unwrap();
            state.matches("\"followed\": \"localhost").count() == 2
        });
    }
    site.shut_down_everything();
    site.start_nodes(&[1, 2]);
    site.start_voters();
    site.assert_nothing_is_lost();
}

#[test]
fn after_a_power_cut_the_most_complete_node_is_waited_for() {
    let mut site = Site::start(persistent(AOF).set("master.failover_timeout", "25s"));
    site.leave_behind(&[2]);
    site.cluster
        .proxies
        .iter_mut()
        .for_each(|voter| voter.kill());
    site.cluster.nodes.iter_mut().for_each(|node| node.kill());
    site.cluster.nodes[0].erase_disk();
    site.configure(0, "repl-diskless-sync-delay 20");

    site.start_voters();
    site.start_nodes(&[2, 0]);
    site.wait_for_problem(&format!(
        "for {} to come back",
        site.cluster.nodes[1].address
    ));
    site.start_nodes(&[1]);
    assert_eq!(site.assert_nothing_is_lost(), 1);
}

#[test]
fn a_rolling_restart_of_nodes_and_voters_under_load_loses_nothing() {
    let builder = persistent(AOF).set("master.durability", "replicated");
    let mut site = Site::start(builder.observers(1));
    let writers = writers_on(&site.cluster.proxies[3..]);
    for host in [2, 1, 0] {
        site.cluster.proxies[host].restart();
        site.shut_down(&[host]);
        site.start_nodes(&[host]);
        sole_master(&mut site.cluster);
        site.cluster.wait_until_settled(3);
        writers.iter().for_each(Writer::wait_for_progress);
    }
    let master = site.cluster.master();
    assert_eq!(lost(&finish(writers, master), master), 0);
}

/// Plays a master whose snapshot is of a version that no Redis reads.
fn serve_an_unreadable_snapshot(listener: &TcpListener) {
    let (mut replica, _) = listener.accept().unwrap();
    let mut buffer = [0; 1024];
    loop {
        let length = replica.read(&mut buffer).unwrap();
        let text = String::from_utf8_lossy(&buffer[..length]);
        if text.contains("PSYNC") {
            break;
        }
        let commands = text.matches("PING").count() + text.matches("REPLCONF").count();
        replica
            .write_all("+OK\r\n".repeat(commands).as_bytes())
            .unwrap();
    }
    write!(
        replica,
        "+FULLRESYNC {} 0\r\n$9\r\nREDIS0099",
        "a".repeat(40)
    )
    .unwrap();
    while replica.read(&mut buffer).is_ok_and(|length| length > 0) {}
}

fn point(replica: &Redis, master: SocketAddr) {
    assert_eq!(
        replica.call(&format!("REPLICAOF {} {}", master.ip(), master.port())),
        "OK"
    );
}

#[test]
fn a_replica_whose_full_copy_failed_does_not_win_by_its_old_offset() {
    let mut cluster = Cluster::of(3, 1).redis_on(1, "replica-priority 10").start();
    assert_eq!(cluster.client().call("SET key value"), "OK");
    cluster.wait_for_replicas();
    cluster.proxies[0].freeze();
    cluster.nodes[0].kill();
    let impostor = TcpListener::bind(free_address()).unwrap();
    point(&cluster.nodes[1], impostor.local_addr().unwrap());
    serve_an_unreadable_snapshot(&impostor);
    point(&cluster.nodes[1], cluster.nodes[0].address);
    cluster.proxies[0].thaw();

    assert_eq!(cluster.wait_for_new_master(0), 2);
    assert_eq!(cluster.client().call("GET key"), "value");
}
