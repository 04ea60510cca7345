//! Nodes that follow a master which the voters do not know.

use super::world;
use crate::engine::Request;
use crate::engine::simulator::{Fault, NAME, Role, World, ms};

const FORGOTTEN: usize = 3;

/// Node 2 has restarted empty, as a replica of a dead node that no voter remembers.
fn with_a_replica_of_an_unknown_master() -> World {
    let mut world = world(4, 3);
    world.inject(Fault::crash(FORGOTTEN));
    world.run_for(ms(2000));
    for voter in 0..3 {
        let master = NAME.to_owned();
        world.ask(voter, Request::Reset { master }).unwrap();
    }
    world.run_for(ms(2000));
    let crash = world.inject(Fault::crash(2));
    world.nodes[2].configured_role = Role::ReplicaOf(FORGOTTEN);
    world.heal(crash);
    world
}

#[test]
fn a_replica_gets_a_minute_to_hear_from_an_unknown_master() {
    let mut world = with_a_replica_of_an_unknown_master();
    world.run_for(ms(59_000));
    assert_eq!(world.nodes[2].role, Role::ReplicaOf(FORGOTTEN));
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
    assert_eq!(world.nodes[2].role, Role::ReplicaOf(FORGOTTEN));
}
