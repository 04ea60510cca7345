//! A master that is stopped on purpose.

use rustix::process::Signal;

use super::{assert_none_promoted, detach, finish, lost, sole_master, writers_on};
use crate::rig::{Cluster, ClusterBuilder};

/// So patient that no timer can replace the master before a test gives up.
fn patient() -> ClusterBuilder {
    Cluster::of(3, 3)
        .set("master.down_after", "120s")
        .set("master.crash_after", "120s")
}

#[test]
fn a_master_that_gets_sigterm_is_replaced_at_once_and_nothing_is_lost() {
    for durability in ["async", "in_sync", "replicated"] {
        let mut cluster = patient().set("master.durability", durability).start();
        let writers = writers_on(&cluster.proxies);
        cluster.nodes[0].signal(Signal::TERM);
        let master = cluster.wait_for_new_master(0);
        let logs = finish(writers, &cluster.nodes[master]);
        assert_eq!(lost(&logs, &cluster.nodes[master]), 0);
    }
}

#[test]
fn a_master_that_is_shutting_down_is_replaced_before_it_has_saved() {
    let mut cluster = patient().redis_on(0, "save 3600 1").start();
    let master = &cluster.nodes[0];
    if master.version() < (7, 0) {
        return eprintln!("Skipped: Redis tells of its shutdown only since 7.0.");
    }
    // A slow tick leaves a busy machine time to see the announcement.
    assert_eq!(
        master.call("CONFIG SET hz 1 rdb-key-save-delay 600000000"),
        "OK"
    );
    let writers = writers_on(&cluster.proxies);
    master.signal(Signal::TERM);
    let new = cluster.wait_for_new_master(0);
    let logs = finish(writers, &cluster.nodes[new]);
    assert_eq!(lost(&logs, &cluster.nodes[new]), 0);
    assert!(cluster.nodes[0].is_running());
}

#[test]
fn with_async_durability_a_master_that_stops_ahead_of_its_replicas_is_waited_for() {
    let builder = patient().set("master.durability", "async");
    let mut cluster = builder.redis("appendonly yes").start();
    cluster.nodes[1..].iter().for_each(detach);
    assert_eq!(cluster.client().call("SET only-here 1"), "OK");
    // It is seen without its replicas, which takes a pulse.
    assert_none_promoted(&cluster.nodes[1..]);
    cluster.nodes[0].signal(Signal::TERM);
    cluster.nodes[0].wait_for_exit();
    assert_none_promoted(&cluster.nodes[1..]);

    cluster.nodes[0].restart();
    cluster.nodes[1..].iter().for_each(super::reattach);
    assert_eq!(sole_master(&mut cluster), 0);
    assert_eq!(cluster.client().call("GET only-here"), "1");
}
