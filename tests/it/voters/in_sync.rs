//! With default settings, a write waits for an in-sync replica while there is one.

use super::{AMPLE, assert_none_promoted, detach, finish, lost, reattach, sole_master, writers_on};
use crate::rig::{Cluster, Proxy, eventually};

/// Waits until every proxy counts just these nodes.
#[track_caller]
pub fn wait_for_set(cluster: &Cluster, nodes: &[usize]) {
    let mut wanted: Vec<_> = (nodes.iter())
        .map(|node| cluster.nodes[*node].address.to_string())
        .collect();
    wanted.sort();
    let has_set = |proxy: &Proxy| {
        let status = proxy.status();
        let replicas = status["replicas"].as_array().unwrap().iter();
        let counted = replicas.filter(|it| it["in_sync"] == true);
        let mut counted: Vec<_> = counted.map(|it| it["address"].as_str().unwrap()).collect();
        counted.sort_unstable();
        counted == wanted && status["acks_needed"] == nodes.len().min(1)
    };
    eventually("the proxies have the set", || {
        cluster.proxies.iter().all(has_set)
    });
}

fn has_finding(proxy: &Proxy, kind: &str) -> bool {
    proxy.status()["findings"].to_string().contains(kind)
}

#[test]
fn a_write_waits_for_either_replica() {
    let builder = Cluster::of(3, 3).observers(1);
    let cluster = builder.set("master.down_after", "120s").start();
    wait_for_set(&cluster, &[1, 2]);
    let mut app = cluster.proxies[3].client();
    cluster.nodes[1].freeze();
    assert_eq!(app.call("INCR n"), 1);
    cluster.nodes[2].freeze();
    app.send("INCR n");
    assert!(app.is_silent_for(AMPLE));
    cluster.nodes[1].thaw();
    assert_eq!(app.read(), 2);
}

#[test]
fn with_no_replica_left_writes_go_on_and_that_is_a_finding() {
    let builder = Cluster::of(3, 3).observers(1);
    let mut cluster = builder.set("master.down_after", "1s").start();
    let writers = writers_on(&cluster.proxies);
    cluster.nodes[1].kill();
    cluster.nodes[2].freeze();
    wait_for_set(&cluster, &[]);
    assert!(has_finding(&cluster.proxies[3], "master_alone"));
    writers.iter().for_each(|it| it.wait_for_progress());

    cluster.nodes[2].thaw();
    wait_for_set(&cluster, &[2]);
    eventually("the finding ends", || {
        !has_finding(&cluster.proxies[3], "master_alone")
    });
    let logs = finish(writers, &cluster.nodes[0]);
    assert!(logs.iter().all(|log| log.errors.is_empty()));
}

#[test]
fn replicas_restart_in_turn_without_a_wait_for_down_after() {
    for nodes in [2, 3] {
        let builder = Cluster::of(nodes, 3);
        let mut cluster = builder.set("master.down_after", "120s").start();
        let writers = writers_on(&cluster.proxies);
        for node in 1..nodes {
            cluster.nodes[node].kill();
            writers.iter().for_each(|it| it.wait_for_progress());
            cluster.nodes[node].restart();
            sole_master(&mut cluster);
        }
        let logs = finish(writers, &cluster.nodes[0]);
        assert!(logs.iter().all(|log| log.errors.is_empty()));
    }
}

#[test]
fn a_replica_that_has_just_taken_a_diskless_copy_is_waited_for() {
    let builder = Cluster::of(2, 1).redis("repl-diskless-sync yes");
    let cluster = builder.set("master.down_after", "1s").start();
    assert_eq!(cluster.client().call("SET key value"), "OK");
    assert_eq!(cluster.nodes[1].call("GET key"), "value");
}

#[test]
fn offset_outranks_priority() {
    let builder = Cluster::of(3, 3).set("master.down_after", "120s");
    let mut cluster = builder.redis_on(1, "replica-priority 1").start();
    wait_for_set(&cluster, &[1, 2]);
    detach(&cluster.nodes[1]);
    let mut app = cluster.client();
    assert_eq!(app.call("SET key value"), "OK");
    cluster.nodes[0].kill();
    assert_eq!(cluster.wait_for_new_master(0), 2);
    assert_eq!(app.call("GET key"), "value");
}

#[test]
fn the_last_node_takes_over_once_a_silent_replica_has_left() {
    let builder = Cluster::of(3, 3).redis("appendonly yes");
    let mut cluster = builder.set("master.down_after", "1s").start();
    let writers = writers_on(&cluster.proxies);
    cluster.nodes[1].freeze();
    let gone = cluster.nodes[1].address.to_string();
    eventually("no voter has it as a member", || {
        cluster.proxies.iter().all(|voter| {
            let record = voter.sentinel("MASTER mymaster").record();
            let state: serde_json::Value =
                serde_json::from_str(&record["standfast-state"]).unwrap();
            !state["in_sync"].to_string().contains(&gone)
        })
    });
    cluster.nodes[0].kill();
    assert_eq!(cluster.wait_for_new_master(0), 2);
    let master = &cluster.nodes[2];
    assert_eq!(lost(&finish(writers, master), master), 0);
}

#[test]
fn a_master_that_has_been_alone_is_waited_for_only_if_it_keeps_a_disk() {
    for (save, keeps_disk) in [("save 3600 1", true), ("save \"\"", false)] {
        let builder = Cluster::of(2, 3).redis(save);
        let mut cluster = builder.set("master.down_after", "1s").start();
        let mut app = cluster.client();
        assert_eq!(app.call("SET earlier 1"), "OK");
        detach(&cluster.nodes[1]);
        assert_eq!(app.call("SET only-here 1"), "OK");
        cluster.nodes[0].signal(rustix::process::Signal::TERM);
        cluster.nodes[0].wait_for_exit();
        reattach(&cluster.nodes[1]);
        if !keeps_disk {
            assert_eq!(cluster.wait_for_new_master(0), 1);
            continue;
        }
        eventually("the voters wait", || {
            has_finding(&cluster.proxies[0], "to come back")
        });
        assert_none_promoted(&cluster.nodes[1..]);
        cluster.nodes[0].restart();
        assert_eq!(sole_master(&mut cluster), 0);
        assert_eq!(app.call("GET only-here"), "1");
    }
}
