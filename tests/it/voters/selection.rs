//! Which replica is promoted.

use std::cmp::Reverse;

use super::{assert_none_promoted, detach};
use crate::rig::{Cluster, ProxyConfig, Redis, eventually};

fn run_id(node: &Redis) -> String {
    node.info("run_id").unwrap()
}

/// The two replicas' indexes, the one whose run id would win a tie first.
fn by_run_id(cluster: &Cluster) -> [usize; 2] {
    let mut replicas = [1, 2];
    replicas.sort_by_key(|index| run_id(&cluster.nodes[*index]));
    replicas
}

/// Leaves `behind` without a write that the other replica has.
fn hold_back(cluster: &Cluster, behind: usize) {
    detach(&cluster.nodes[behind]);
    let replies = cluster.nodes[0]
        .client()
        .pipeline(&["SET key value", "WAIT 1 0"]);
    assert_eq!(replies[1], 1);
}

#[test]
fn with_async_durability_priority_outranks_offset() {
    let builder = Cluster::of(3, 1).set("master.durability", "async");
    let mut cluster = builder.redis_on(2, "replica-priority 10").start();
    // No priority lets an empty node win against one with keys.
    assert_eq!(cluster.client().call("SET earlier value"), "OK");
    cluster.wait_for_replicas();
    hold_back(&cluster, 2);
    cluster.nodes[0].kill();
    assert_eq!(cluster.wait_for_new_master(0), 2);
}

#[test]
fn offset_outranks_run_id() {
    let mut cluster = Cluster::of(3, 1).start();
    let [behind, ahead] = by_run_id(&cluster);
    hold_back(&cluster, behind);
    cluster.nodes[0].kill();
    assert_eq!(cluster.wait_for_new_master(0), ahead);
    assert_eq!(cluster.client().call("GET key"), "value");
}

#[test]
fn the_smallest_run_id_breaks_a_tie() {
    let mut cluster = Cluster::of(4, 1).start();
    // Without the voter's hellos, the offsets come to rest.
    cluster.proxies[0].freeze();
    cluster.nodes[0].kill();
    let rank = |node: &Redis| {
        eventually("the link is down", || {
            !node.follows(cluster.nodes[0].address)
        });
        let offset: u64 = node.info("slave_repl_offset").unwrap().parse().unwrap();
        (Reverse(offset), run_id(node))
    };
    let expected = (1..4).min_by_key(|index| rank(&cluster.nodes[*index]));
    cluster.proxies[0].thaw();
    assert_eq!(Some(cluster.wait_for_new_master(0)), expected);
}

#[test]
fn priority_zero_is_never_promoted() {
    let mut cluster = Cluster::of(3, 1).redis_on(1, "replica-priority 0").start();
    assert_eq!(cluster.fail_over(), 2);
    cluster.nodes[2].kill();
    cluster.proxies[0].wait_for_log("-failover-abort-no-good-slave");
    assert_none_promoted(&cluster.nodes[1..2]);
}

#[test]
fn with_async_durability_a_replica_that_is_down_is_passed_over() {
    let builder = Cluster::of(3, 1).set("master.durability", "async");
    let mut cluster = builder.redis_on(1, "replica-priority 10").start();
    cluster.nodes[1].freeze();
    cluster.nodes[0].kill();
    assert_eq!(cluster.wait_for_new_master(0), 2);
}

#[test]
fn a_replica_that_never_synced_is_not_promoted_and_the_reason_is_shown() {
    let mut master = Redis::start(&["repl-diskless-sync yes", "repl-diskless-sync-delay 3600"]);
    let replica = Redis::start(&[&format!("replicaof 127.0.0.1 {}", master.address.port())]);
    eventually("the master lists the replica", || {
        master.info("slave0").is_some()
    });
    let proxy = ProxyConfig::new(master.address).start();
    assert_eq!(proxy.client().call("SET key value"), "OK");
    eventually("the replica has answered", || {
        proxy.status()["replicas"][0]["run_id"] == run_id(&replica)
    });

    master.kill();
    proxy.wait_for_log("-failover-abort-no-good-slave");
    assert_none_promoted(std::slice::from_ref(&replica));
    eventually("the reason is shown", || {
        proxy.status()["replicas"][0]["ineligible"]
            .to_string()
            .contains("never synced")
    });
}
