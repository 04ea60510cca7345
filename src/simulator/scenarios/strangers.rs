//! Nodes that keep company which the voters do not know.

use super::{RDB, replicated, world};
use crate::engine::Request;
use crate::simulator::disk::Exit;
use crate::simulator::fault::Fault;
use crate::simulator::layout::{NAME, ms};
use crate::simulator::node::RedisRole;
use crate::simulator::world::World;

const FORGOTTEN: usize = 3;

/// Kills a node and makes every voter forget it.
fn forget_a_node(world: &mut World) -> Fault {
    let crash = world.inject(Fault::crash(FORGOTTEN));
    world.run_for(ms(2000));
    for voter in 0..3 {
        let master = NAME.to_owned();
        world.ask(voter, Request::Reset { master }).unwrap();
    }
    world.run_for(ms(2000));
    crash
}

fn with_a_replica_of_an_unknown_master() -> World {
    let mut world = world(4, 3);
    forget_a_node(&mut world);
    world.nodes[2].configured_role = RedisRole::ReplicaOf(FORGOTTEN);
    let crash = world.inject(Fault::crash(2));
    world.heal(crash);
    world
}

#[test]
fn a_replica_gets_a_minute_to_hear_from_an_unknown_master() {
    let mut world = with_a_replica_of_an_unknown_master();
    world.run_for(ms(59_000));
    assert_eq!(world.nodes[2].role(), RedisRole::ReplicaOf(FORGOTTEN));
    world.assert_problem(0, "another deployment");
    world.run_until("it is repaired", ms(3000), |world| {
        world.nodes[2].source() == Some(0)
    });
}

#[test]
fn a_failover_does_not_touch_a_replica_that_waits_for_an_unknown_master() {
    let mut world = with_a_replica_of_an_unknown_master();
    world.run_for(ms(1000));
    world.inject(Fault::crash(0));
    world.await_event("+failover-end");
    assert_eq!(world.serves(0), Some(1));
    assert_eq!(world.nodes[2].role(), RedisRole::ReplicaOf(FORGOTTEN));
}

#[test]
fn a_replica_that_loads_its_snapshot_is_waited_for_whatever_master_it_names() {
    let mut world = replicated(4).with(RDB);
    forget_a_node(&mut world);
    world.nodes[2].configured_role = RedisRole::ReplicaOf(FORGOTTEN);
    let replica = world.inject(Fault::KillNode {
        node: 2,
        how: Exit::Shutdown,
        loading: ms(5000),
    });
    let master = world.inject(Fault::crash(0));
    world.heal(replica);
    world.heal(master);
    world.run_for(ms(4500));
    assert_eq!(world.count_events("+promoted-slave"), 0);
    world.replace(0);
}

#[test]
fn an_empty_master_is_demoted_once_its_unknown_replica_has_gone() {
    let mut world = world(4, 3);
    let unknown = forget_a_node(&mut world);
    let crash = world.inject(Fault::crash(0));
    let (master, _) = world.replace(0);
    let cuts = [0, 1, 2].map(|voter| {
        let from = world.proxy_host(voter);
        world.inject(Fault::Cut { from, to: 0 })
    });
    world.heal(crash);
    world.heal(unknown);
    world.run_for(ms(1000));
    cuts.into_iter().for_each(|cut| world.heal(cut));
    world.run_for(ms(3000));
    world.assert_problem(0, "another deployment");

    world.inject(Fault::crash(FORGOTTEN));
    world.run_until("it is demoted", ms(3000), |world| {
        world.nodes[0].source() == Some(master)
    });
}
