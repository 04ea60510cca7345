//! Nodes that come back from their own disks, and the ways out when the voters name no master.

use super::{AOF, RDB, replicated, running, world};
use crate::config::Durability;
use crate::simulator::disk::{Exit, Persistence};
use crate::simulator::fault::Fault;
use crate::simulator::layout::{Layout, ms};
use crate::simulator::node::RedisRole;
use crate::simulator::world::World;

impl World {
    /// Returns once the voters know that these replicas are behind.
    fn hold_back(&mut self, replicas: &[usize]) {
        for &node in replicas {
            self.nodes[node].lag = ms(60_000);
        }
        self.run_for(ms(1500));
    }

    fn stop_node(&mut self, node: usize, how: Exit, loading_ms: u64) -> Fault {
        self.nodes.iter_mut().for_each(|node| node.lag = ms(0));
        let loading = ms(loading_ms);
        self.inject(Fault::KillNode { node, how, loading })
    }

    /// Stops everything and starts the voters. Returns each node's fault, to start it with.
    fn stop_site(&mut self, nodes: [(Exit, u64); 3]) -> [Fault; 3] {
        let voters = [0, 1, 2].map(|voter| self.inject(Fault::kill_proxy(voter)));
        let nodes = [0, 1, 2].map(|node| self.stop_node(node, nodes[node].0, nodes[node].1));
        self.run_for(ms(1000));
        voters.into_iter().for_each(|voter| self.heal(voter));
        nodes
    }

    #[track_caller]
    fn await_master_with_everything(&mut self) -> usize {
        self.run_until("a master", ms(15_000), |world| {
            world.agreed_master().is_some()
        });
        let master = self.agreed_master().unwrap();
        self.check_nothing_is_lost(master);
        master
    }
}

fn in_each_mode(persistence: Persistence) -> [World; 2] {
    [world(3, 3), replicated(3)].map(|world| world.with(persistence))
}

const CLEAN: (Exit, u64) = (Exit::Shutdown, 0);

#[test]
fn a_master_that_is_back_with_its_data_is_kept_over_replicas_that_are_behind() {
    for persistence in [AOF, RDB] {
        let mut world = world(3, 3).with(persistence);
        world.hold_back(&[1, 2]);
        let master = world.stop_node(0, Exit::Shutdown, 0);
        world.heal(master);
        assert_eq!(world.await_master_with_everything(), 0);
    }
}

#[test]
fn a_live_replica_that_is_behind_does_not_win_against_two_that_restarted() {
    for mut world in [AOF, RDB].into_iter().flat_map(in_each_mode) {
        world.hold_back(&[2]);
        let pair = [1, 0].map(|node| world.stop_node(node, Exit::Shutdown, 0));
        pair.into_iter().for_each(|node| world.heal(node));
        assert_ne!(world.await_master_with_everything(), 2);
    }
}

#[test]
fn a_master_that_is_known_to_be_ahead_is_waited_for_however_long_it_loads() {
    for persistence in [AOF, RDB] {
        let mut world = world(3, 3).with(persistence);
        world.hold_back(&[1, 2]);
        let nodes = world.stop_site([(Exit::Shutdown, 20_000), CLEAN, CLEAN]);
        nodes.into_iter().for_each(|node| world.heal(node));
        world.run_for(ms(19_000));
        world.assert_problem(0, "waiting for 10.0.0.0:6379 to load");
        assert_eq!(world.await_master_with_everything(), 0);
    }
}

#[test]
fn after_a_power_cut_the_most_complete_node_may_come_back_last() {
    let cut = (Exit::PowerCut, 0);
    for (master, last) in [(cut, 0), ((Exit::DiskLost, 0), 1)] {
        let mut world = world(3, 3).with(AOF);
        world.hold_back(if last == 0 { &[1, 2] } else { &[2] });
        let mut nodes = Vec::from(world.stop_site([master, cut, cut]));
        let late = nodes.remove(last);
        nodes.into_iter().for_each(|node| world.heal(node));
        world.run_for(ms(4000));
        world.assert_problem(0, "to come back");
        world.heal(late);
        world.run_until("it is served", ms(2000), |world| {
            world.agreed_master() == Some(last)
        });
    }
}

#[test]
fn a_leader_that_was_away_learns_from_the_others_who_fell_behind() {
    let mut world = world(3, 3).with(AOF);
    world.nodes[1].priority = 10;
    world.run_for(ms(500));
    let away = world.inject(Fault::kill_proxy(0));
    world.hold_back(&[1]);
    world.inject(Fault::kill_proxy(2));
    let [_, one, two] = [0, 1, 2].map(|node| world.stop_node(node, Exit::PowerCut, 0));
    [away, one, two]
        .into_iter()
        .for_each(|fault| world.heal(fault));
    world.run_for(ms(300));
    world.fail_over(0, None).unwrap();
    assert_eq!(world.replace(0).0, 2);
}

#[test]
fn replicas_that_cannot_be_compared_need_an_operator_only_with_replicated_durability() {
    for (mut world, needs_operator) in in_each_mode(AOF).into_iter().zip([false, true]) {
        let [_, one, two] = world.stop_site([CLEAN; 3]);
        [one, two].into_iter().for_each(|node| world.heal(node));
        world.run_for(ms(10_000));
        assert_eq!(world.agreed_master().is_none(), needs_operator);
        if needs_operator {
            let outage = world.proxies[0].status().outage.unwrap();
            assert!(outage.way_out.unwrap().ends_with(":6379 --force"));
            assert!(outage.nodes[1].holds.contains("keys from its AOF"));
            world.force(0, 2).unwrap();
            assert_eq!(world.replace(0).0, 2);
        }
    }
}

#[test]
fn force_needs_no_majority_and_no_priority() {
    for mut world in in_each_mode(AOF) {
        world.nodes[1].priority = 0;
        for fault in [Fault::kill_proxy(1), Fault::kill_proxy(2), Fault::crash(0)] {
            world.inject(fault);
        }
        world.run_for(ms(2000));
        world.force(0, 1).unwrap();
        assert_eq!(world.replace(0).0, 1);
        let before = world.acknowledged_writes();
        world.run_until("writes resume", ms(1000), |world| {
            world.acknowledged_writes() > before
        });
    }
}

#[test]
fn force_changes_nothing_while_the_master_can_hand_over() {
    let mut world = world(3, 3);
    (world.nodes[1].priority, world.nodes[2].lag) = (0, ms(400));
    world.run_for(ms(500));
    assert!(world.force(0, 1).is_err());
    world.force(0, 2).unwrap();
    assert_eq!(world.replace(0).0, 2);
    world.check_nothing_is_lost(2);
}

#[test]
fn a_node_promoted_by_hand_while_there_is_no_master_is_adopted() {
    for mut world in in_each_mode(AOF) {
        world.nodes[1].priority = 0;
        world.inject(Fault::crash(2));
        world.inject(Fault::crash(0));
        world.run_for(ms(3000));
        world.assert_problem(0, "cannot be replaced");
        world.env.data.lossless = false;
        world.set_role(1, RedisRole::Master);
        assert_eq!(world.replace(0).0, 1);
        assert_eq!(world.count_events("+promoted-slave"), 1);
    }
}

#[test]
fn keys_that_come_back_after_an_empty_node_was_named_are_not_overwritten() {
    let mut world = world(3, 3).with(AOF);
    let replicas = [1, 2].map(|node| world.inject(Fault::crash(node)));
    let master = world.stop_node(0, Exit::Crash, 0);
    let data = world.nodes[0].data().to_vec();
    replicas.into_iter().for_each(|node| world.heal(node));
    let (empty, _) = world.replace(0);
    world.run_for(ms(1000));

    world.heal(master);
    world.run_for(ms(5000));
    world.assert_problem(0, "has keys from before an empty node");
    assert_eq!(world.nodes[0].data(), data);
    world.force(0, 0).unwrap();
    assert_eq!(world.replace(empty).0, 0);
    assert!(world.nodes[0].data().starts_with(&data));
}

#[test]
fn a_replica_that_cannot_sync_is_reported_and_holds_up_no_other() {
    let mut world = world(4, 3);
    let fault = world.inject(Fault::FailCopies(1));
    world.inject(Fault::crash(0));
    world.run_for(ms(7000));
    world.assert_problem(0, "node 10.0.0.1:6379 cannot sync: its full copy fails");
    assert!(world.nodes[2..].iter().any(|node| node.source().is_some()));
    world.heal(fault);
    world.run_until("it syncs", ms(2000), |world| {
        let problems = world.proxies[0].problems();
        matches!(&problems[..], [only] if only.contains("10.0.0.0:6379"))
    });
}

#[test]
fn an_observer_that_starts_beside_an_empty_master_first_listens_for_the_voters() {
    let mut layout = Layout::new(3, 3);
    (layout.observers, layout.master.fence) = (1, false);
    let mut world = running(layout).with(AOF);
    let observer = world.inject(Fault::kill_proxy(3));
    let slow = (Exit::Shutdown, 4000);
    let nodes = world.stop_site([(Exit::DiskLost, 0), slow, slow]);
    nodes.into_iter().for_each(|node| world.heal(node));
    world.run_for(ms(100));
    world.heal(observer);
    world.run_until("it serves", ms(10_000), |world| world.serves(3).is_some());
    assert_ne!(world.serves(3), Some(0));
}

#[test]
fn an_observer_whose_listed_voters_are_still_starting_waits_for_them() {
    let mut layout = Layout::new(3, 3);
    (layout.observers, layout.lists_peers) = (1, true);
    let mut world = running(layout).with(AOF);
    let observer = world.inject(Fault::kill_proxy(3));
    let emptied = (Exit::DiskLost, 0);
    let nodes = world.stop_site([emptied, emptied, (Exit::Shutdown, 4000)]);
    let voters = [0, 1, 2].map(|voter| world.inject(Fault::kill_proxy(voter)));
    nodes.into_iter().for_each(|node| world.heal(node));
    world.heal(observer);
    world.run_for(ms(2000));
    assert_eq!(world.serves(3), None);
    voters.into_iter().for_each(|voter| world.heal(voter));
    world.run_until("it serves", ms(15_000), |world| world.serves(3).is_some());
    assert_eq!(world.serves(3), Some(2));
}

#[test]
fn an_observer_that_first_met_a_restarted_master_finds_its_successor() {
    let mut layout = Layout::new(3, 3);
    layout.observers = 1;
    let mut world = running(layout).with(AOF);
    let observer = world.inject(Fault::kill_proxy(3));
    let with_master = world.inject(Fault::partition([0, world.proxy_host(3)]));
    let restart = world.inject(Fault::crash(0));
    world.heal(restart);
    world.heal(observer);
    world.run_for(ms(20));
    let cut_off = world.inject(Fault::partition([world.proxy_host(3)]));
    world.heal(with_master);
    let crash = world.inject(Fault::crash(0));
    world.run_for(ms(3000));
    world.heal(crash);
    world.run_for(ms(3000));
    world.heal(cut_off);
    world.run_until("it serves", ms(10_000), |world| world.serves(3).is_some());
    assert_eq!(world.serves(3), world.serves(0));
}

#[test]
fn a_learner_that_knows_no_replica_does_not_make_the_others_accept_an_empty_master() {
    let mut world = replicated(3);
    let voter = world.inject(Fault::KillProxy {
        proxy: 1,
        loses_state: true,
    });
    let partition = world.inject(Fault::partition([0, world.proxy_host(1)]));
    (1..3).for_each(|replica| world.nodes[replica].priority = 0);
    world.run_for(ms(4000));
    world.heal(voter);
    world.run_for(ms(50));
    let crash = world.inject(Fault::crash(0));
    world.run_for(ms(2500));
    world.heal(crash);
    world.run_for(ms(500));
    let learnt = world.proxies[1]
        .report()
        .and_then(|it| it.voter_state.as_ref());
    assert_eq!(
        learnt.unwrap().history.restarts,
        0,
        "it accepts the restart"
    );
    world.heal(partition);
    world.run_for(ms(5000));
    assert_eq!(world.env.data.writes().missing_on(&world.nodes[0]), [0; 0]);
}

#[test]
fn voters_that_take_the_only_replica_for_a_stranger_believe_one_that_knows_it() {
    let mut layout = Layout::new(2, 3);
    (layout.master.durability, layout.master.quorum) = (Durability::InSync, 3);
    let mut world = running(layout).with(AOF);
    let [first, second, third] = [0, 1, 2].map(|proxy| {
        let loses_state = proxy == 1;
        world.inject(Fault::KillProxy { proxy, loses_state })
    });
    // The replica copies a history that only the first voter sees.
    let nodes = [0, 1].map(|node| world.stop_node(node, Exit::PowerCut, 0));
    nodes.into_iter().for_each(|node| world.heal(node));
    world.heal(first);
    world.run_for(ms(2000));
    let master = world.stop_node(0, Exit::DiskLost, 0);
    world.set_role(1, RedisRole::Master);
    world.heal(master);
    let cut_off = world.inject(Fault::partition([world.proxy_host(0)]));
    world.heal(third);
    world.heal(second);
    world.run_for(ms(100));
    world.heal(cut_off);
    world.run_for(ms(5000));
    world.await_master_with_everything();
}

#[test]
fn an_observer_does_not_take_an_old_master_for_a_lone_redis() {
    let mut layout = Layout::new(3, 3);
    layout.observers = 1;
    let mut world = running(layout);
    let observer = world.inject(Fault::kill_proxy(3));
    let old = world.inject(Fault::crash(0));
    world.run_until("a failover", ms(10_000), |world| {
        world.serves(0).is_some_and(|master| master != 0)
    });
    for voter in 0..3 {
        world.inject(Fault::kill_proxy(voter));
    }
    world.heal(old);
    world.heal(observer);
    world.run_for(ms(10_000));
    assert_eq!(world.serves(3), None);
}

#[test]
fn a_voter_without_state_finds_the_others_through_a_former_master() {
    let mut world = replicated(3);
    let old = world.inject(Fault::crash(0));
    let (master, _) = world.replace(0);
    let others = [1, 2].map(|voter| world.inject(Fault::StallProxy(voter)));
    let loses_state = true;
    let newcomer = world.inject(Fault::KillProxy {
        proxy: 0,
        loses_state,
    });
    world.inject(Fault::crash(master));
    [old, newcomer]
        .into_iter()
        .for_each(|fault| world.heal(fault));
    world.run_until("it takes the old master", ms(3000), |world| {
        world.serves(0) == Some(0)
    });
    others.into_iter().for_each(|voter| world.heal(voter));
    world.run_until("it has their epoch", ms(5000), |world| {
        world.proxies[0].status().config_epoch > 0
    });
}

#[test]
fn a_leaders_promotion_that_arrives_late_does_not_pass_for_an_operators() {
    let mut world = world(2, 3).with(AOF);
    world.hold_back(&[1]);
    let master = world.stop_node(0, Exit::Shutdown, 3000);
    while world.count_events("+selected-slave") == 0 {
        world.run_for(world.env.network.latency / 4);
    }
    let frozen = world.inject(Fault::FreezeNode(1));
    world.await_event("-failover-abort-no-good-slave");
    world.run_for(ms(100));
    world.heal(master);
    world.run_for(ms(300));
    world.heal(frozen);
    assert_eq!(world.await_master_with_everything(), 0);
}

#[test]
fn a_voter_that_was_away_does_not_take_a_promoted_replica_for_a_stranger() {
    let mut world = world(2, 3).with(AOF);
    let away = world.inject(Fault::kill_proxy(0));
    let [_, replica] = [0, 1].map(|node| world.stop_node(node, Exit::Shutdown, 0));
    world.heal(replica);
    world.run_for(ms(500));
    world.inject(Fault::kill_proxy(1));
    world.set_role(1, RedisRole::Master);
    let stalled = world.inject(Fault::StallProxy(2));
    world.heal(away);
    world.run_for(ms(300));
    world.assert_problem(0, "another deployment");
    world.heal(stalled);
    assert_eq!(world.await_master_with_everything(), 1);
}

#[test]
fn a_replica_that_has_just_resumed_from_an_old_snapshot_is_not_level() {
    let master_keeps_id = false;
    let mut world = replicated(2).with(Persistence::Snapshots { master_keeps_id });
    world.run_for(ms(100));
    let replica = world.stop_node(1, Exit::PowerCut, 0);
    world.run_for(ms(1000));
    world.nodes[1].lag = ms(60_000);
    world.heal(replica);
    world.await_event("+reboot");
    let master = world.stop_node(0, Exit::Shutdown, 0);
    world.heal(master);
    assert_eq!(world.await_master_with_everything(), 0);
}

#[test]
fn a_donor_that_restarts_as_a_master_is_no_stranger() {
    let mut world = replicated(2).with(AOF);
    world.nodes[1].priority = 0;
    world.run_for(ms(500));
    let master = world.inject(Fault::crash(0));
    let replica = world.stop_node(1, Exit::Shutdown, 0);
    world.nodes[1].configured_role = RedisRole::Detached;
    [replica, master]
        .into_iter()
        .for_each(|node| world.heal(node));
    while !world.nodes[1].is_master() {
        world.run_for(world.env.network.latency / 4);
    }
    let donor = world.stop_node(1, Exit::Shutdown, 0);
    world.nodes[1].configured_role = RedisRole::Master;
    world.heal(donor);
    assert_eq!(world.await_master_with_everything(), 0);
}

#[test]
fn a_master_that_loads_without_a_word_is_waited_for_too() {
    for is_whole_site in [true, false] {
        let mut world = world(3, 3).with(AOF);
        world.nodes[0].loads_mutely = true;
        world.hold_back(&[1, 2]);
        let nodes = match is_whole_site {
            true => Vec::from(world.stop_site([(Exit::Shutdown, 20_000), CLEAN, CLEAN])),
            false => vec![world.stop_node(0, Exit::Shutdown, 20_000)],
        };
        if !is_whole_site {
            world.run_for(ms(100));
        }
        nodes.into_iter().for_each(|node| world.heal(node));
        world.run_for(ms(19_000));
        world.assert_problem(0, "waiting for 10.0.0.0:6379 to load");
        assert_eq!(world.await_master_with_everything(), 0);
    }
}

#[test]
fn force_outlasts_an_election_that_it_runs_into() {
    for moment in 0..40 {
        let mut world = replicated(3).with(AOF);
        world.env.network.latency = ms(5);
        let [_, one, two] = world.stop_site([CLEAN; 3]);
        [one, two].into_iter().for_each(|node| world.heal(node));
        world.await_event("+sdown");
        world.run_for(ms(moment * 3));
        world.force(0, 2).unwrap();
        assert_eq!(world.replace(0).0, 2);
    }
}

#[test]
fn a_voter_that_was_cut_off_does_not_take_a_loading_node_for_gone() {
    for voter in 0..3 {
        for absence in (1100..1500).step_by(40) {
            let mut world = world(2, 3).with(AOF);
            world.hold_back(&[1]);
            let replica = world.stop_node(1, Exit::Crash, 4000);
            world.run_for(ms(700));
            world.heal(replica);
            world.run_for(ms(200));
            let cut = world.inject(Fault::partition([2 + voter]));
            let master = world.inject(Fault::crash(0));
            world.run_for(ms(absence));
            world.heal(cut);
            world.heal(master);
            world.run_for(ms(6000));
            assert_eq!(world.agreed_master(), Some(1));
        }
    }
}

#[test]
fn a_master_with_an_old_snapshot_is_detached_before_a_replica_that_still_loads_can_copy_it() {
    let mut world = world(3, 3).with(RDB);
    world.run_for(ms(1000));
    world.nodes[1].save();
    world.run_for(ms(3000));
    let loading = [1000, 1500, 1500].map(|it| (Exit::PowerCut, it));
    for node in world.stop_site(loading) {
        world.heal(node);
    }
    world.run_for(ms(1400));
    assert_eq!(world.nodes[0].role(), RedisRole::Detached);
    assert_eq!(world.replace(0).0, 1);
}
