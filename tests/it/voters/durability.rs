//! With `durability = "replicated"`, a failover keeps every acknowledged write.

use super::{assert_none_promoted, detach, finish, lost, reattach, writers_on};
use crate::rig::{Cluster, ClusterBuilder, eventually};

fn replicated(nodes: usize) -> ClusterBuilder {
    Cluster::of(nodes, 3)
        .set("master.durability", "replicated")
        .set("master.ack_timeout", "20s")
}

#[test]
fn offset_outranks_priority() {
    let mut cluster = replicated(3).redis_on(1, "replica-priority 1").start();
    detach(&cluster.nodes[1]);
    let writers = writers_on(&cluster.proxies);
    cluster.nodes[0].kill();
    reattach(&cluster.nodes[1]);

    assert_eq!(cluster.wait_for_new_master(0), 2);
    let tallies = finish(writers, &cluster.nodes[2]);
    assert_eq!(lost(&tallies, &cluster.nodes[2]), 0);
}

#[test]
fn the_candidate_first_catches_up_from_a_priority_zero_replica() {
    let mut cluster = replicated(3).redis_on(2, "replica-priority 0").start();
    detach(&cluster.nodes[1]);
    let mut app = cluster.client();
    assert_eq!(app.call("SET key value"), "OK");
    cluster.nodes[0].kill();
    reattach(&cluster.nodes[1]);

    assert_eq!(cluster.wait_for_new_master(0), 1);
    assert_eq!(app.call("GET key"), "value");
}

#[test]
fn nothing_is_promoted_while_the_only_copy_of_a_write_may_be_out_of_reach() {
    let mut cluster = replicated(3).start();
    detach(&cluster.nodes[1]);
    let mut app = cluster.client();
    assert_eq!(app.call("SET key value"), "OK");
    cluster.nodes[2].freeze();
    cluster.nodes[0].kill();

    eventually("a leader gives up", || {
        cluster
            .proxies
            .iter()
            .any(|voter| voter.log().contains("-failover-abort-no-good-slave"))
    });
    assert_none_promoted(&cluster.nodes[1..2]);

    reattach(&cluster.nodes[1]);
    cluster.nodes[2].thaw();
    cluster.wait_for_new_master(0);
    assert_eq!(app.call("GET key"), "value");
}

#[test]
fn a_frozen_master_acknowledges_nothing_after_it_is_replaced() {
    let mut cluster = replicated(3).set("master.down_after", "1s").start();
    let writers = writers_on(&cluster.proxies);
    cluster.nodes[0].freeze();
    let promoted = cluster.wait_for_new_master(0);
    cluster.nodes[0].thaw();

    let tallies = finish(writers, &cluster.nodes[promoted]);
    assert_eq!(lost(&tallies, &cluster.nodes[promoted]), 0);
}

#[test]
fn voters_that_disagree_on_durability_are_reported() {
    let mode = |voter| if voter == 0 { "replicated" } else { "async" };
    let cluster = Cluster::of(2, 2)
        .adjust(move |voter, config| config.set("master.durability", mode(voter)))
        .start();
    for voter in &cluster.proxies {
        eventually("the disagreement is shown", || {
            voter.status()["findings"]
                .to_string()
                .contains("durability")
        });
    }
}
