//! A master that shuts down or exits.

use super::{AOF, running};
use crate::config::Durability;
use crate::simulator::disk::Exit;
use crate::simulator::fault::Fault;
use crate::simulator::layout::{Layout, ms};
use crate::simulator::world::World;

fn patient(durability: Durability) -> World {
    let mut layout = Layout::new(3, 3);
    let master = &mut layout.master;
    (master.down_after, master.crash_after) = (ms(5000), ms(5000));
    (master.failover_on_stop, master.durability) = (true, durability);
    let mut world = running(layout).with(AOF);
    world.run_for(ms(2000));
    world
}

#[test]
fn a_master_that_stops_is_replaced_at_once_and_nothing_is_lost() {
    for durability in [Durability::Async, Durability::Replicated] {
        for fault in [Fault::BeginShutdown(0), Fault::restart(0, Exit::Shutdown)] {
            let mut world = patient(durability);
            world.inject(fault);
            world.run_until("another is served", ms(100), |world| {
                (0..3).all(|proxy| world.serves(proxy).is_some_and(|node| node != 0))
            });
            world.check_nothing_is_lost(world.serves(0).unwrap());
        }
    }
}

#[test]
fn a_master_that_stops_ahead_of_its_replicas_is_waited_for() {
    for lagged_for in [ms(120), ms(3000)] {
        let mut world = patient(Durability::Async);
        (world.nodes[1].lag, world.nodes[2].lag) = (ms(60_000), ms(60_000));
        world.run_for(lagged_for);
        world.inject(Fault::BeginShutdown(0));
        world.run_for(ms(500));
        let master = world.inject(Fault::restart(0, Exit::Shutdown));
        world.run_for(ms(3000));
        assert_eq!(world.count_events("+try-failover"), 0);
        world.heal(master);
        world.run_until("it serves", ms(2000), |world| world.serves(0) == Some(0));
        world.check_nothing_is_lost(0);
    }
}

#[test]
fn a_master_that_calls_its_shutdown_off_serves_again() {
    let mut world = patient(Durability::Async);
    world.inject(Fault::kill_proxy(1));
    world.inject(Fault::kill_proxy(2));
    let shutdown = world.inject(Fault::BeginShutdown(0));
    world.run_until("it is held", ms(100), |world| world.serves(0).is_none());
    world.heal(shutdown);
    world.run_until("it serves", ms(100), |world| world.serves(0) == Some(0));
}
