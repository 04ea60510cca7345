//! A master that comes back before anyone has declared it down.

use super::{detach, sole_master};
use crate::rig::{Cluster, ClusterBuilder, Reply};

/// So patient that only the restart guard can replace the master in time.
fn patient(nodes: usize) -> ClusterBuilder {
    Cluster::of(nodes, 3)
        .set("master.down_after", "60s")
        .set("master.crash_after", "60s")
        .set("master.failover_on_stop", false)
}

/// The replicas race the voters to the restarted master. Here they are made to lose.
fn restart_before_the_replica_notices(cluster: &mut Cluster) {
    cluster.wait_for_replicas();
    detach(&cluster.nodes[1]);
    cluster.nodes[0].restart();
}

#[test]
fn a_master_that_restarts_empty_gets_no_traffic_and_is_replaced() {
    let mut cluster = patient(2).start();
    let mut apps: Vec<_> = cluster.proxies.iter().map(|it| it.client()).collect();
    assert_eq!(apps[0].call("SET key value"), "OK");
    assert_eq!(apps[1].call("WATCH key"), "OK");

    restart_before_the_replica_notices(&mut cluster);

    for app in apps.iter_mut().chain([&mut cluster.client()]) {
        assert_eq!(app.call("GET key"), "value");
    }
    assert_eq!(sole_master(&mut cluster), 1);
    assert_eq!(cluster.nodes[0].call("GET key"), "value");
}

#[test]
fn a_master_that_restarts_from_a_stale_snapshot_is_replaced() {
    let mut cluster = patient(2).start();
    let mut app = cluster.client();
    assert_eq!(
        app.pipeline(&["SET key old", "SAVE", "SET key new"])[2],
        "OK"
    );

    restart_before_the_replica_notices(&mut cluster);

    assert_eq!(app.call("GET key"), "new");
    assert_eq!(sole_master(&mut cluster), 1);
}

#[test]
fn a_master_stuck_loading_is_replaced() {
    let mut cluster = Cluster::of(2, 3)
        .set("master.crash_after", "2s")
        .set("master.failover_on_stop", false)
        .redis_on(0, "rdbcompression no")
        .redis_on(0, "key-load-delay 100000")
        .start();
    let mut app = cluster.client();
    let fill = "for n = 1, 600 do redis.call('set', n, string.rep('x', 1024)) end";
    assert_eq!(app.call(&format!("EVAL \"{fill}\" 0")), Reply::Null);
    // With this it answers LOADING meanwhile. Redis 6.2 lacks the setting, and stays silent.
    app.call("CONFIG SET loading-process-events-interval-bytes 1024");
    assert_eq!(app.pipeline(&["CONFIG REWRITE", "SAVE"]), ["OK", "OK"]);
    cluster.wait_for_replicas();

    cluster.nodes[0].respawn();

    assert_eq!(cluster.wait_for_new_master(0), 1);
    assert_eq!(app.call("DBSIZE"), 600);
}

#[test]
fn with_no_replica_to_protect_a_restarted_master_serves_again() {
    let mut cluster = patient(1).start();
    let mut app = cluster.client();
    assert_eq!(app.call("SET key value"), "OK");
    cluster.nodes[0].restart_empty();
    assert_eq!(app.call("GET key"), Reply::Null);
    assert_eq!(app.call("SET key again"), "OK");
}
