//! What an operator is told when the voters name no master, and the ways out.

use super::disks::{AOF, Site, persistent};
use super::{AMPLE, operate, printed, sole_master};
use crate::rig::{Cluster, Proxy, Redis, Reply, eventually, throughout, wait_for};

/// Runs the command that `status` names, and returns what each printed.
#[track_caller]
fn take_the_way_out(voter: &Proxy) -> (String, String) {
    let (status, command) = wait_for("the status names a way out", || {
        let status = printed(&operate(voter, &["status"]), 1);
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix("  standfast "))?
            .to_owned();
        status
            .contains("cannot be replaced")
            .then_some((status, line))
    });
    let words: Vec<_> = command.split(' ').collect();
    (status, printed(&operate(voter, &words), 0))
}

#[test]
fn force_ends_a_refusal_of_replicated_durability_and_says_what_it_gives_up() {
    let mut site = Site::start(persistent(AOF).set("master.durability", "replicated"));
    site.shut_down_everything();
    site.start_nodes(&[1, 2]);
    site.start_voters();
    site.wait_for_problem("needs 2 of the 3 nodes");
    let voter = &site.cluster.proxies[0];
    eventually("the page has the way out", || {
        voter.get("/").1.contains("--force")
    });

    let (status, switchover) = take_the_way_out(voter);
    assert!(status.contains("100 keys from its AOF"), "{status}");
    let given_up = format!(
        "gives up any writes that are only on {}",
        site.cluster.nodes[0].address
    );
    assert!(switchover.contains(&given_up), "{switchover}");
    site.assert_nothing_is_lost();
    assert_eq!(site.cluster.client().call("SET key value"), "OK");
}

#[test]
fn force_needs_neither_a_majority_nor_a_priority_in_any_durability() {
    for durability in ["async", "in_sync", "replicated"] {
        let builder = Cluster::of(3, 3).redis("replica-priority 0");
        let mut cluster = builder.set("master.durability", durability).start();
        cluster.proxies[1..]
            .iter_mut()
            .for_each(|voter| voter.kill());
        cluster.nodes[0].kill();
        take_the_way_out(&cluster.proxies[0]);
        assert_eq!(cluster.client().call("SET key value"), "OK");
    }
}

#[test]
fn force_can_keep_a_master_that_restarted() {
    let mut cluster = Cluster::of(2, 1)
        .set("master.durability", "replicated")
        .start();
    cluster.nodes[1].kill();
    cluster.nodes[0].restart_empty();
    let (_, switchover) = take_the_way_out(&cluster.proxies[0]);
    assert!(switchover.contains("is the master again"), "{switchover}");
    assert_eq!(cluster.client().call("DBSIZE"), 0);
}

#[test]
fn a_node_promoted_by_hand_is_adopted_through_an_election() {
    for (durability, priority) in [("async", 0), ("replicated", 100)] {
        let builder = Cluster::of(3, 3).redis(&format!("replica-priority {priority}"));
        let mut cluster = builder.set("master.durability", durability).start();
        cluster.nodes[2].kill();
        cluster.nodes[0].kill();
        let voters = || cluster.proxies.iter();
        eventually("every voter has given up", || {
            voters().all(|voter| voter.log().contains("-failover-abort-no-good-slave"))
        });
        eventually("it is promoted", || {
            cluster.nodes[1]
                .client()
                .try_call("REPLICAOF NO ONE")
                .is_ok()
        });

        assert_eq!(cluster.wait_for_new_master(0), 1);
        assert!(cluster.proxies[0].status()["config_epoch"].as_u64() > Some(0));
        cluster.nodes[0].restart_empty();
        assert_eq!(sole_master(&mut cluster), 1);
    }
}

#[test]
fn a_stranger_at_the_masters_address_is_neither_served_nor_reconfigured() {
    let mut cluster = Cluster::of(2, 1).start();
    let mut app = cluster.client();
    assert_eq!(app.call("SET owner us"), "OK");
    cluster.wait_for_replicas();
    super::detach(&cluster.nodes[1]);
    cluster.proxies[0].freeze();
    cluster.nodes[0].kill();
    let stranger = Redis::start_at(crate::rig::server_binary(), cluster.nodes[0].address, &[]);
    assert_eq!(stranger.call("SET owner them"), "OK");
    let its_replica = Redis::start(&[]);
    its_replica.follow(stranger.address);
    cluster.proxies[0].thaw();

    assert_eq!(cluster.wait_for_new_master(0), 1);
    assert_eq!(app.call("GET owner"), "us");
    throughout(2 * AMPLE, "the stranger is left alone", || {
        stranger.is_master()
    });
    assert_eq!(stranger.call("GET owner"), "them");
    assert!(printed(&operate(&cluster.proxies[0], &["status"]), 1).contains("another deployment"));
}

#[test]
fn a_lone_masters_address_is_not_served_once_it_leads_to_a_process_in_use() {
    let stranger = Redis::start(&[]);
    let mut cluster = Cluster::of(1, 1).start();
    assert_eq!(stranger.call("DEBUG POPULATE 2000 theirs"), "OK");
    let (mut admin, address) = (stranger.client(), cluster.nodes[0].address);
    cluster.nodes[0].kill();
    if admin.call(&format!("CONFIG SET port {}", address.port())) != "OK" {
        return eprintln!("this server cannot change its port");
    }

    eventually("it is known for a stranger", || {
        cluster.proxies[0].status()["findings"]
            .to_string()
            .contains("another deployment")
    });
    assert_eq!(cluster.proxies[0].serving(), None);
    assert_eq!(admin.call("GET key"), Reply::Null);
}
