//! Who may start a failover, and who may finish one.

use super::{AMPLE, assert_none_promoted, finish, sole_master, writers_on};
use crate::rig::{Cluster, eventually, throughout};

#[test]
fn two_of_five_voters_cannot_promote_even_with_quorum_two() {
    let mut cluster = Cluster::of(2, 5).set("master.quorum", 2).start();
    cluster.proxies[2..]
        .iter_mut()
        .for_each(|voter| voter.kill());
    cluster.nodes[0].kill();

    cluster.proxies[0].wait_for_log("+odown");
    assert_none_promoted(&cluster.nodes[1..]);

    cluster.proxies[2].restart();
    assert_eq!(cluster.wait_for_new_master(0), 1);
}

#[test]
fn one_voters_lone_sdown_starts_nothing() {
    let patience = |voter| if voter == 0 { "200ms" } else { "60s" };
    let cluster = Cluster::of(2, 3)
        .adjust(move |voter, config| config.set("master.down_after", patience(voter)))
        .start();
    let is_down = || !cluster.proxies[0].status()["node"]["link"]["sdown_ms"].is_null();

    cluster.nodes[0].freeze();
    eventually("the impatient voter sees the master down", is_down);
    assert_none_promoted(&cluster.nodes[1..]);
    cluster.nodes[0].thaw();

    cluster.proxies[0].wait_for_log("-sdown master");
    assert_eq!(cluster.client().call("SET key value"), "OK");
    for log in cluster.proxies.iter().map(|voter| voter.log()) {
        assert!(
            !log.contains("+odown") && !log.contains("+try-failover"),
            "{log}"
        );
    }
}

#[test]
fn odown_clears_when_the_master_answers_again() {
    let cluster = Cluster::of(1, 3).set("master.down_after", "500ms").start();
    cluster.nodes[0].freeze();
    cluster.proxies[0].wait_for_log("+odown master");
    cluster.nodes[0].thaw();
    cluster.proxies[0].wait_for_log("-odown master");
    assert_eq!(cluster.client().call("SET key value"), "OK");
}

#[test]
fn three_failovers_in_a_row() {
    let mut cluster = Cluster::of(3, 3).start();
    let writers = writers_on(&cluster.proxies);
    let mut epoch = 0;
    for _ in 0..3 {
        let old = cluster.master_index();
        let new = cluster.fail_over();
        cluster.nodes[old].restart();
        assert_eq!(sole_master(&mut cluster), new);
        cluster.wait_until_settled(3);
        writers.iter().for_each(|writer| writer.wait_for_progress());

        let now = cluster.proxies[0].status()["config_epoch"]
            .as_u64()
            .unwrap();
        assert!(now > epoch);
        epoch = now;
    }
    for tally in finish(writers, cluster.master()) {
        assert!(tally.errors.len() <= 3, "{:?}", tally.errors);
    }
}

/// How many elections it takes depends on the load, so the simulator checks that.
#[test]
fn seventeen_voters_that_see_the_master_die_together_promote_once() {
    let mut cluster = Cluster::of(3, 17).start();
    cluster.fail_over();
    sole_master(&mut cluster);

    let logs: String = cluster.proxies.iter().map(|voter| voter.log()).collect();
    assert_eq!(logs.matches("+promoted-slave").count(), 1);
}

#[test]
fn a_voter_that_stalled_blames_nobody_and_can_lead_at_once() {
    let mut cluster = Cluster::of(2, 1).start();
    cluster.proxies[0].freeze();
    throughout(3 * AMPLE, "the master is up", || {
        cluster.nodes[0].is_master()
    });
    cluster.proxies[0].thaw();

    assert_eq!(cluster.client().call("SET key value"), "OK");
    assert!(!cluster.proxies[0].log().contains("+sdown"));
    assert_eq!(cluster.fail_over(), 1);
}

#[test]
fn a_leader_that_dies_is_succeeded() {
    for point in ["crash-after-election", "crash-after-promotion"] {
        // Only the first voter reaches its quorum quickly, so it leads.
        let mut cluster = Cluster::of(3, 3)
            .set("master.failover_timeout", "2s")
            .set("master.failover_on_stop", false)
            .adjust(|voter, config| match voter {
                0 => config.set("master.quorum", 1),
                _ => config.set("master.crash_after", "2s"),
            })
            .start();
        assert_eq!(
            cluster.proxies[0].sentinel(&format!("SIMULATE-FAILURE {point}")),
            "OK"
        );
        cluster.nodes[0].kill();

        assert_eq!(cluster.proxies[0].wait_for_exit().code(), Some(99));
        assert_ne!(sole_master(&mut cluster), 0);
        assert_eq!(cluster.proxies[1].client().call("SET key value"), "OK");
    }
}
