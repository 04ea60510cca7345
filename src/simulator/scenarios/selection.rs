//! Which replica is promoted.

use super::world;
use crate::simulator::fault::Fault;
use crate::simulator::layout::{Layout, ms};
use crate::simulator::node::RedisRole;
use crate::simulator::world::World;

/// Crashes the master once the voters have seen how things stand.
fn winner(mut world: World) -> usize {
    world.run_for(ms(500));
    world.inject(Fault::crash(0));
    world.replace(0).0
}

#[test]
fn the_lowest_priority_wins_even_when_it_trails_by_a_moment() {
    for favourite in [1, 2] {
        let mut world = world(3, 3);
        world.nodes[favourite].priority = 10;
        world.nodes[favourite].lag = ms(300);
        assert_eq!(winner(world), favourite);
    }
}

#[test]
fn the_highest_offset_wins_at_equal_priority() {
    for (behind, ahead) in [(1, 2), (2, 1)] {
        let mut world = world(3, 3);
        world.nodes[behind].lag = ms(300);
        assert_eq!(winner(world), ahead);
    }
}

#[test]
fn the_smallest_run_id_breaks_a_tie() {
    let mut world = world(4, 3);
    let smallest = (1..4).min_by_key(|&node| world.nodes[node].run_id().clone());
    world.nodes[0].frozen = true;
    assert_eq!(Some(winner(world)), smallest);
}

#[test]
fn priority_zero_is_never_promoted() {
    let mut world = world(2, 3);
    world.nodes[1].priority = 0;
    world.inject(Fault::crash(0));
    world.await_event("-failover-abort-no-good-slave");
    world.assert_problem(0, "priority is 0");

    world.nodes[1].priority = 100;
    assert!(
        world.replace(0).1 < ms(1000),
        "a retry need not wait for failover_timeout"
    );
}

#[test]
fn a_replica_that_never_synced_is_not_promoted() {
    let mut world = World::new(Layout::new(2, 3), 1);
    world.inject(Fault::FailCopies(1));
    let replica = world.inject(Fault::crash(1));
    world.heal(replica);
    (0..3).for_each(|proxy| world.proxy(proxy).start());
    world.run_for(ms(3000));
    world.inject(Fault::crash(0));
    world.run_for(ms(10_000));
    world.assert_problem(0, "never synced");
    assert_eq!(world.nodes[1].role(), RedisRole::ReplicaOf(0));
}

#[test]
fn a_replica_whose_copy_failed_does_not_win_by_its_old_offset() {
    let mut world = world(3, 3);
    world.nodes[1].priority = 10;
    world.inject(Fault::FailCopies(1));
    world.run_until("it is flushed", ms(100), |world| {
        world.nodes[1].data().is_empty()
    });
    world.inject(Fault::crash(0));
    world.await_event("+promoted-slave");
    assert!(world.nodes[2].is_master());
}

#[test]
fn priority_does_not_help_a_replica_that_is_known_to_be_behind() {
    let mut world = world(3, 3);
    (world.nodes[1].priority, world.nodes[1].lag) = (10, ms(5000));
    world.run_for(ms(1000));
    assert_eq!(winner(world), 2);
}

#[test]
fn a_replica_that_was_cut_off_for_long_is_not_promoted() {
    let mut world = world(3, 3);
    world.nodes[1].priority = 10;
    world.inject(Fault::Cut { from: 0, to: 1 });
    world.run_for(ms(20_000));
    assert_eq!(winner(world), 2);
}

#[test]
fn a_replica_that_refuses_the_order_is_passed_over() {
    let mut world = world(3, 3);
    (world.nodes[1].priority, world.nodes[1].disobeys) = (10, true);
    world.inject(Fault::crash(0));
    world.run_until("the other is served", ms(1200), |world| {
        world.serves(0) == Some(2)
    });
}
