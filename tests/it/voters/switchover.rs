//! Moving a master that is alive.

use super::{finish, lost, operate, printed, sole_master, writers_on};
use crate::rig::{Cluster, MASTER, Redis, WriteLog, Writer, eventually};

/// Writers on every proxy, and one that goes straight to the first master.
struct Load {
    proxied: Vec<Writer>,
    direct: Writer,
}

impl Load {
    fn start(cluster: &Cluster, first_proxy: usize) -> Self {
        Self {
            proxied: writers_on(&cluster.proxies[first_proxy..]),
            direct: Writer::start(cluster.nodes[0].client()),
        }
    }

    /// Returns the master, once it is known to have every acknowledged write.
    #[track_caller]
    fn assert_nothing_lost(self, cluster: &mut Cluster) -> usize {
        self.proxied.iter().for_each(Writer::wait_for_progress);
        let index = sole_master(cluster);
        let master = &cluster.nodes[index];
        let mut tallies = finish(self.proxied, master);
        let errors: Vec<_> = tallies
            .iter()
            .flat_map(|it: &WriteLog| &it.errors)
            .collect();
        assert!(errors.is_empty(), "{errors:?}");
        tallies.push(self.direct.stop());
        assert_eq!(lost(&tallies, master), 0);
        index
    }
}

/// The replica stays connected and answers, but applies nothing.
fn delay_replication(replica: &Redis, milliseconds: u32) {
    assert_eq!(
        replica.call(&format!("CLIENT PAUSE {milliseconds} WRITE")),
        "OK"
    );
}

fn fail_over_to(cluster: &Cluster, node: usize) {
    let request = format!(
        "FAILOVER {MASTER} TO 127.0.0.1 {}",
        cluster.nodes[node].address.port()
    );
    assert_eq!(cluster.proxies[0].sentinel(&request), "OK");
}

#[test]
fn a_switchover_loses_nothing_and_shows_no_error_though_replication_lags() {
    let mut cluster = Cluster::of(3, 3).observers(1).start();
    let load = Load::start(&cluster, 0);
    delay_replication(&cluster.nodes[2], 500);

    let target = cluster.nodes[2].address.to_string();
    let report = printed(
        &operate(&cluster.proxies[1], &["switchover", "--to", &target]),
        0,
    );

    assert!(
        report.contains("+switch-master") && report.ends_with(&format!("to {target}\n")),
        "{report}"
    );
    assert_eq!(load.assert_nothing_lost(&mut cluster), 2);
}

fn move_back_and_forth(mut cluster: Cluster, rounds: usize) {
    let load = Load::start(&cluster, 0);
    for (round, voter) in [0, 1, 2].into_iter().cycle().take(rounds).enumerate() {
        let request = format!("FAILOVER {MASTER}");
        eventually("the voter accepts", || {
            cluster.proxies[voter].sentinel(&request) == "OK"
        });
        cluster.wait_for_new_master(round % 2);
        cluster.wait_until_settled(3);
        // Redis keeps two replication ids, so nothing can confirm a write that waits through two moves.
        load.proxied.iter().for_each(Writer::wait_for_progress);
    }
    assert_eq!(load.assert_nothing_lost(&mut cluster), 1);
}

#[test]
fn sentinel_failover_moves_the_master_back_and_forth_without_loss() {
    move_back_and_forth(Cluster::of(2, 3).start(), 3);
}

/// Often, since a demotion only now and then falls between a write and its confirmation.
#[test]
fn replicated_writes_are_confirmed_across_switchovers() {
    let replicated = Cluster::of(2, 3)
        .set("master.durability", "replicated")
        .set("master.ack_timeout", "10s");
    move_back_and_forth(replicated.start(), 21);
}

#[test]
fn a_switchover_asked_of_an_observer_is_led_by_a_voter() {
    let mut cluster = Cluster::of(2, 3).observers(1).start();
    printed(&operate(&cluster.proxies[3], &["switchover"]), 0);
    assert_eq!(sole_master(&mut cluster), 1);
}

#[test]
fn a_switchover_to_a_frozen_replica_is_rolled_back() {
    let mut cluster = Cluster::of(3, 3)
        .set("master.failover_timeout", "2s")
        .start();
    let load = Load::start(&cluster, 0);
    cluster.nodes[1].freeze();
    fail_over_to(&cluster, 1);

    cluster.proxies[0].wait_for_log("-failover-abort");
    load.proxied.iter().for_each(Writer::wait_for_progress);
    cluster.nodes[1].thaw();
    assert_eq!(load.assert_nothing_lost(&mut cluster), 0);
}

#[test]
fn a_switchover_to_a_replica_that_cannot_catch_up_is_rolled_back() {
    let mut cluster = Cluster::of(2, 3)
        .set("master.failover_timeout", "2s")
        .start();
    let load = Load::start(&cluster, 0);
    delay_replication(&cluster.nodes[1], 60_000);

    let report = printed(&operate(&cluster.proxies[0], &["switchover"]), 1);

    assert!(report.contains("-failover-abort-slave-timeout"), "{report}");
    assert_eq!(cluster.nodes[1].call("CLIENT UNPAUSE"), "OK");
    assert_eq!(load.assert_nothing_lost(&mut cluster), 0);
}

#[test]
fn a_leader_that_dies_midway_leaves_one_master_and_loses_nothing() {
    for point in ["crash-after-election", "crash-after-promotion"] {
        let mut cluster = Cluster::of(3, 3)
            .set("master.failover_timeout", "2s")
            .start();
        let load = Load::start(&cluster, 1);
        assert_eq!(
            cluster.proxies[0].sentinel(&format!("SIMULATE-FAILURE {point}")),
            "OK"
        );
        // It may be gone before it answers.
        let mut operator = cluster.proxies[0].sentinel_client();
        operator.send(&format!("SENTINEL FAILOVER {MASTER}"));

        cluster.proxies[0].wait_for_exit();
        load.assert_nothing_lost(&mut cluster);
    }
}

#[test]
fn a_leader_killed_while_writes_are_paused_leaves_one_master_and_loses_nothing() {
    let mut cluster = Cluster::of(3, 3)
        .set("master.failover_timeout", "2s")
        .start();
    let load = Load::start(&cluster, 1);
    delay_replication(&cluster.nodes[1], 60_000);
    fail_over_to(&cluster, 1);
    eventually("writes are paused", || {
        cluster.nodes[0]
            .info("blocked_clients")
            .is_some_and(|it| it != "0")
    });

    cluster.proxies[0].kill();
    assert_eq!(cluster.nodes[1].call("CLIENT UNPAUSE"), "OK");
    load.assert_nothing_lost(&mut cluster);
}

/// What a leader leaves that dies after the hand-over, if a proxy sees the demotion before the refusal.
#[test]
fn a_write_that_a_demoted_master_refuses_waits_for_the_next_master() {
    let mut cluster = Cluster::of(2, 1).start();
    let mut app = cluster.client();
    assert_eq!(app.call("INCR n"), 1);
    cluster.wait_for_replicas();
    let master = &cluster.nodes[0];
    assert_eq!(master.call("CLIENT PAUSE 60000 WRITE"), "OK");
    app.send("INCR n");
    eventually("the write is paused", || {
        let clients = master.call("CLIENT LIST");
        // It waits behind its opening mark, if it has one.
        let is_write = |it: &str| it.contains("cmd=incr") || it.contains("cmd=publish");
        let mut paused = clients.text().lines().filter(|it| it.contains("flags=b"));
        paused.any(|it| is_write(it) && !it.contains("name=sentinel-"))
    });

    // The voter must not replace the master before the pause has ended.
    assert_eq!(
        cluster.proxies[0].sentinel(&format!("SET {MASTER} quorum 2")),
        "OK"
    );
    assert_eq!(master.call("REPLICAOF 127.0.0.1 0"), "OK");
    eventually("the proxy holds", || cluster.proxies[0].serving().is_none());
    assert_eq!(master.call("CLIENT UNPAUSE"), "OK");
    eventually("the refusal is read", || {
        cluster.proxies[0].metric("standfast_requests_resent_total") == 1.0
    });
    assert_eq!(
        cluster.proxies[0].sentinel(&format!("SET {MASTER} quorum 1")),
        "OK"
    );

    assert_eq!(app.read(), 2);
}

#[test]
fn with_async_durability_and_the_master_gone_sentinel_failover_forces_one() {
    let builder = Cluster::of(2, 3).set("master.durability", "async");
    let mut cluster = builder.set("master.quorum", 3).start();
    cluster.proxies[1..]
        .iter_mut()
        .for_each(|voter| voter.kill());
    cluster.nodes[0].kill();
    cluster.proxies[0].wait_for_log("+sdown master");
    let voter = &cluster.proxies[0];

    assert!(printed(&operate(voter, &["switchover"]), 1).contains("--force"));
    assert_eq!(voter.sentinel(&format!("FAILOVER {MASTER}")), "OK");
    eventually("the replica is promoted", || cluster.nodes[1].is_master());
}

#[test]
fn a_switchover_that_cannot_work_is_refused_with_the_reason() {
    let cluster = Cluster::of(2, 1).redis_on(1, "replica-priority 0").start();
    let refusal =
        |arguments: &[&str], code| printed(&operate(&cluster.proxies[0], arguments), code);
    let replica = cluster.nodes[1].address.to_string();

    assert!(refusal(&["switchover"], 1).contains("NOGOODSLAVE"));
    assert!(refusal(&["switchover", "--to", &replica], 1).contains("priority"));
    assert!(refusal(&["switchover", "--master", "other"], 2).contains(MASTER));
    assert!(cluster.nodes[0].is_master());
}

#[test]
fn no_replica_needs_a_full_copy_after_a_switchover_under_heavy_writes() {
    let mut cluster = Cluster::of(4, 1).redis("repl-backlog-size 256kb").start();
    let mut app = cluster.client();
    let write = format!("SET key {}", "x".repeat(200_000));
    let is_over = std::sync::atomic::AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(std::sync::atomic::Ordering::Relaxed) {
                // No replica may trail by more than the backlog, or it could not resume anyway.
                app.pipeline(&[&write, &write, "WAIT 3 100"]);
            }
        });
        let output = operate(&cluster.proxies[0], &["switchover"]);
        is_over.store(true, std::sync::atomic::Ordering::Relaxed);
        printed(&output, 0);
    });
    let master = sole_master(&mut cluster);
    assert_eq!(cluster.nodes[master].info("sync_full").unwrap(), "0");
}
