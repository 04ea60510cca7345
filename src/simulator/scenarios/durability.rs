//! The fence, the restart guard and replicated durability.

use super::{AOF, RDB, replicated, world};
use crate::config::Durability;
use crate::engine::Request;
use crate::route::{HoldReason, Target};
use crate::simulator::disk::Exit;
use crate::simulator::fault::Fault;
use crate::simulator::layout::{NAME, ms, node_address};
use crate::simulator::world::World;

fn restart_master(world: &mut World, how: Exit, loading_ms: u64) {
    let kill = world.inject(Fault::KillNode {
        node: 0,
        how,
        loading: ms(loading_ms),
    });
    world.run_for(ms(100));
    world.heal(kill);
}

#[test]
fn a_proxy_cut_off_with_the_master_holds_before_the_others_promote() {
    let mut world = world(3, 3);
    let cut = world.inject(Fault::partition([0, world.proxy_host(0)]));
    world.await_event("+elected-leader");
    assert_eq!(
        world.proxies[0].route().target,
        Target::Hold(HoldReason::Fenced)
    );
    world.run_for(ms(3000));
    world.heal(cut);
    world.run_until("it follows", ms(3000), |world| {
        assert_ne!(world.serves(0), Some(0));
        world.serves(0).is_some()
    });
}

#[test]
fn losing_only_the_voters_or_only_the_replicas_stops_nothing() {
    for faults in [[1, 2].map(Fault::kill_proxy), [1, 2].map(Fault::crash)] {
        let mut world = world(3, 3);
        faults
            .into_iter()
            .for_each(|fault| drop(world.inject(fault)));
        world.run_for(ms(10_000));
        assert_eq!((world.serves(0), world.count_events("+hold")), (Some(0), 0));
    }
}

#[test]
fn a_proxy_that_starts_beside_a_deposed_master_does_not_serve_it() {
    let mut world = world(3, 3);
    let kill = world.inject(Fault::kill_proxy(0));
    world.inject(Fault::partition([0, world.proxy_host(0)]));
    world.await_event("+promoted-slave");
    world.heal(kill);
    world.run_for(ms(10_000));
    assert_eq!(
        world.proxies[0].route().target,
        Target::Hold(HoldReason::Unconfirmed)
    );
}

#[test]
fn a_master_that_cannot_prove_its_data_yields_at_once_to_a_replica_that_can() {
    let restarts = [
        (RDB, Exit::DiskLost, 0),
        (AOF, Exit::Crash, 0),
        (RDB, Exit::Crash, 0),
        (RDB, Exit::Shutdown, 60_000),
    ];
    for (persistence, how, loading_ms) in restarts {
        let mut world = world(3, 3).with(persistence);
        world.run_for(ms(100));
        restart_master(&mut world, how, loading_ms);
        let master = |world: &World| world.serves(0).filter(|&node| node != 0);
        world.run_until("a replica is served", ms(50), |world| {
            master(world).is_some()
        });
        world.check_nothing_is_lost(master(&world).unwrap());
    }
}

#[test]
fn a_restarted_master_serves_again_if_no_replica_has_more() {
    for (mut world, how) in [
        (world(1, 3), Exit::DiskLost),
        (world(3, 3).with(RDB), Exit::Shutdown),
        (replicated(3).with(RDB), Exit::Shutdown),
    ] {
        restart_master(&mut world, how, 0);
        world.run_until("it is served", ms(100), |world| world.serves(0) == Some(0));
        assert_eq!(world.count_events("+switch-master"), 0);
    }
}

#[test]
fn a_restarted_master_is_not_kept_while_a_replica_is_loading() {
    let mut world = replicated(2).with(RDB);
    let replica = world.inject(Fault::KillNode {
        node: 1,
        how: Exit::Shutdown,
        loading: ms(2000),
    });
    world.heal(replica);
    restart_master(&mut world, Exit::DiskLost, 0);
    assert_eq!(world.replace(0).0, 1);
    world.check_nothing_is_lost(1);
}

#[test]
fn an_empty_master_is_refilled_from_a_replica_that_may_not_be_promoted() {
    let mut world = world(2, 3);
    world.nodes[1].priority = 0;
    let data = world.nodes[1].data().to_vec();
    restart_master(&mut world, Exit::DiskLost, 0);
    world.run_until("it is served", ms(2000), |world| {
        world.agreed_master() == Some(0)
    });
    assert!(!data.is_empty() && world.nodes[0].data().starts_with(&data));
}

#[test]
fn offset_outranks_priority_and_a_priority_zero_replica_is_copied_first() {
    for (priority, winner) in [(200, 2), (0, 1)] {
        let mut world = replicated(3);
        world.nodes[2].priority = priority;
        let lag = world.inject(Fault::Lag {
            node: 1,
            by: ms(400),
        });
        world.run_for(ms(500));
        world.inject(Fault::crash(0));
        world.heal(lag);
        assert_eq!(world.replace(0).0, winner);
        world.check_nothing_is_lost(winner);
    }
}

#[test]
fn no_replica_is_promoted_while_one_that_may_hold_a_write_is_away() {
    let mut world = replicated(3);
    world.inject(Fault::Lag {
        node: 1,
        by: ms(400),
    });
    world.run_for(ms(500));
    let freeze = world.inject(Fault::FreezeNode(2));
    world.inject(Fault::crash(0));
    world.run_for(ms(8000));
    world.assert_problem(0, "needs 2 of the 3 nodes");
    assert_eq!(world.count_events("+promoted-slave"), 0);
    world.heal(freeze);
    assert_eq!(world.replace(0).0, 2);
    world.check_nothing_is_lost(2);
}

#[test]
fn a_replica_that_restarted_does_not_count_toward_the_overlap() {
    let mut world = replicated(3).with(RDB);
    world.run_for(ms(100));
    let replica = world.inject(Fault::restart(2, Exit::Crash));
    world.inject(Fault::FreezeNode(0));
    world.heal(replica);
    world.run_for(ms(8000));
    assert_eq!(world.count_events("+promoted-slave"), 0);
    world.assert_problem(0, "unbroken history");
}

#[test]
fn voters_that_disagree_on_durability_are_reported() {
    let mut world = replicated(3);
    let kill = world.inject(Fault::kill_proxy(2));
    world.env.layout.master.durability = Durability::Async;
    world.heal(kill);
    world.run_for(ms(1000));
    (0..3).for_each(|proxy| world.assert_problem(proxy, "disagrees on durability"));
}

#[test]
fn the_fence_also_closes_on_a_proxy_that_could_not_reach_the_replicas_before() {
    let mut world = world(3, 3);
    let from = world.proxy_host(0);
    for to in [1, 2] {
        world.inject(Fault::Cut { from, to });
    }
    world.run_for(ms(5000));
    assert_eq!(world.serves(0), Some(0));
    world.inject(Fault::partition([0, from]));
    world.await_event("+promoted-slave");
    assert_eq!(
        world.proxies[0].route().target,
        Target::Hold(HoldReason::Fenced)
    );
}

#[test]
fn half_of_the_voters_hold_if_one_of_them_has_voted_for_a_leader_in_the_other_half() {
    let mut world = world(3, 4);
    let request = Request::IsMasterDown {
        address: node_address(0),
        epoch: 1,
        candidate: Some(world.proxies[2].id().to_string()),
    };
    world.ask(0, request).unwrap();
    world.inject(Fault::partition([
        0,
        world.proxy_host(0),
        world.proxy_host(1),
    ]));
    world.run_for(ms(1100));
    assert_eq!([world.serves(0), world.serves(1)], [None, None]);
}

#[test]
fn an_operator_can_give_up_a_node_that_is_gone_for_good() {
    let mut world = stuck_without_a_replica();
    let master = NAME.to_owned();
    world.ask(0, Request::Reset { master }).unwrap();
    assert_eq!(world.replace(0).0, 1);
}

#[test]
fn a_dead_voter_does_not_keep_the_others_in_replicated_mode() {
    let mut world = stuck_without_a_replica();
    world.inject(Fault::kill_proxy(2));
    world.env.layout.master.durability = Durability::Async;
    (0..2).for_each(|proxy| world.proxy(proxy).reload());
    assert_eq!(world.replace(0).0, 1);
}

fn stuck_without_a_replica() -> World {
    let mut world = replicated(3);
    world.inject(Fault::crash(2));
    world.inject(Fault::crash(0));
    world.run_for(ms(3000));
    world.assert_problem(0, "needs 2 of the 3 nodes");
    world
}

#[test]
fn a_copy_that_succeeds_unseen_counts_though_an_earlier_one_failed() {
    let mut world = replicated(3);
    let copies = world.inject(Fault::FailCopies(2));
    world.run_for(ms(1000));
    world.nodes[1].lag = ms(60_000);
    let cut = |voter| Fault::Cut {
        from: world.proxy_host(voter),
        to: 2,
    };
    let cuts = [0, 1, 2].map(cut).map(|cut| world.inject(cut));
    world.heal(copies);
    world.run_for(ms(2000));
    let master = world.inject(Fault::crash(0));
    world.nodes[2].frozen = true;
    cuts.into_iter().for_each(|cut| world.heal(cut));
    world.heal(master);
    world.run_for(ms(100));
    world.heal(Fault::FreezeNode(2));
    assert_eq!(world.replace(0).0, 2);
    world.check_nothing_is_lost(2);
}

#[test]
fn a_master_that_has_stepped_down_goes_on_if_its_target_is_lost() {
    let mut world = replicated(3);
    world.env.network.latency = ms(2);
    world.nodes[2].priority = 0;
    world.run_for(ms(500));
    world.fail_over(0, Some(1)).unwrap();
    world.run_until("it steps down", ms(500), |world| {
        !world.nodes[0].is_master()
    });
    world.inject(Fault::crash(1));
    world.run_for(ms(6000));
    assert_eq!(world.agreed_master(), Some(0));
    world.check_nothing_is_lost(0);
}

#[test]
fn a_sync_tool_that_the_master_lists_does_not_block_a_failover() {
    let mut world = replicated(3);
    world.nodes[0].feeds_a_tool = true;
    world.run_for(ms(2000));
    let findings = world.proxies[0].status().findings;
    assert!(matches!(&findings[..], [it] if it.kind == "unknown_replica" && !it.is_problem()));
    world.inject(Fault::crash(0));
    let (master, _) = world.replace(0);
    world.check_nothing_is_lost(master);
}

#[test]
fn replicas_that_keep_their_keys_through_a_failed_copy_are_chosen_by_them() {
    let mut world = replicated(3);
    world.env.network.latency = ms(1);
    let copies = [1, 2].map(|node| {
        world.nodes[node].swaps_copies_in = true;
        world.inject(Fault::FailCopies(node))
    });
    world.run_for(ms(20_000));
    world.inject(Fault::crash(0));
    copies.into_iter().for_each(|fault| world.heal(fault));
    let (master, _) = world.replace(0);
    world.check_nothing_is_lost(master);
}
