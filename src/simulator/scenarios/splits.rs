//! A failover that is forced in a minority, and the return of the others.

use super::{AOF, world};
use crate::simulator::disk::Exit;
use crate::simulator::fault::Fault;
use crate::simulator::layout::ms;
use crate::simulator::node::RedisRole;
use crate::simulator::world::World;

const SURVIVOR: usize = 2;

/// Cuts node 2 and voter 2 off from the rest, which has the master.
fn split(world: &mut World) -> Fault {
    let partition = world.inject(Fault::partition([SURVIVOR, world.proxy_host(SURVIVOR)]));
    world.run_for(ms(2500));
    partition
}

/// Returns the survivor's data after a second as the master.
fn force_survivor(world: &mut World) -> Vec<usize> {
    world.force(SURVIVOR, SURVIVOR).unwrap();
    world.run_for(ms(1000));
    assert_eq!(world.serves(SURVIVOR), Some(SURVIVOR));
    world.nodes[SURVIVOR].data().to_vec()
}

#[track_caller]
fn await_service_by(world: &mut World, node: usize) {
    world.run_for(ms(3000));
    assert_eq!([0, 1, 2].map(|proxy| world.serves(proxy)), [Some(node); 3]);
}

#[test]
fn a_lost_site_that_elects_before_its_link_is_back_yields_to_the_survivor() {
    let mut world = world(3, 3).with(AOF);
    let site = [0, 1].map(|it| [Fault::restart(it, Exit::PowerCut), Fault::kill_proxy(it)]);
    let site = site.map(|host| host.map(|fault| world.inject(fault)));
    let partition = split(&mut world);
    let written = force_survivor(&mut world);
    site.into_iter().flatten().for_each(|it| world.heal(it));
    (0..2).for_each(|proxy| drop(world.inject(Fault::Idle(proxy))));
    world.run_until("the site serves", ms(8000), |world| {
        world.serves(0).is_some()
    });
    world.heal(partition);
    await_service_by(&mut world, SURVIVOR);
    assert_eq!(world.agreed_master(), Some(SURVIVOR));
    assert!(world.nodes[0].data().starts_with(&written));
}

#[test]
fn a_forced_master_that_took_no_write_yields_to_the_one_that_did() {
    let mut world = world(3, 3);
    let partition = split(&mut world);
    world.inject(Fault::Idle(SURVIVOR));
    force_survivor(&mut world);
    let written = world.nodes[0].data().to_vec();
    world.heal(partition);
    await_service_by(&mut world, 0);
    assert_eq!(world.agreed_master(), Some(0));
    assert!(world.nodes[SURVIVOR].data().starts_with(&written));
}

#[test]
fn of_two_masters_with_writes_neither_is_overwritten_until_an_operator_says_so() {
    for goes_back in [false, true] {
        let mut world = world(3, 3);
        let partition = split(&mut world);
        let written = [force_survivor(&mut world), world.nodes[0].data().to_vec()];
        world.heal(partition);
        await_service_by(&mut world, SURVIVOR);
        for (node, written) in [SURVIVOR, 0].into_iter().zip(&written) {
            assert!(world.nodes[node].data().starts_with(written));
        }
        (0..3).for_each(|proxy| world.assert_problem(proxy, "took writes as a second master"));

        match goes_back {
            true => drop(world.force(1, 0).unwrap()),
            false => world.set_role(0, RedisRole::ReplicaOf(SURVIVOR)),
        }
        let master = if goes_back { 0 } else { SURVIVOR };
        await_service_by(&mut world, master);
        assert_eq!(world.agreed_master(), Some(master));
        assert_eq!(world.proxies[0].problems(), [""; 0]);
    }
}

#[test]
fn a_forced_master_is_left_alone_while_its_voter_cannot_speak_for_it() {
    let mut world = world(3, 3);
    let partition = split(&mut world);
    let written = force_survivor(&mut world);
    world.inject(Fault::kill_proxy(SURVIVOR));
    world.heal(partition);
    world.run_for(ms(5000));
    assert!(world.nodes[SURVIVOR].data().starts_with(&written));
    world.assert_problem(0, "a voter that does not answer");
}

#[test]
fn a_replica_that_was_promoted_in_sight_is_put_back_though_a_voter_is_dead() {
    let mut world = world(3, 3);
    world.inject(Fault::kill_proxy(2));
    world.run_for(ms(2000));
    world.set_role(2, RedisRole::Master);
    world.run_until("it is put back", ms(3000), |world| {
        world.nodes[2].source() == Some(0)
    });
}

#[test]
fn a_forced_master_is_left_alone_when_the_others_hear_of_it_and_cannot_reach_it() {
    let mut world = world(3, 3);
    let hosts = [SURVIVOR, world.proxy_host(SURVIVOR)];
    let from = vec![0, 1, world.proxy_host(0), world.proxy_host(1)];
    let [node, voter] = hosts.map(|host| {
        let from = from.clone();
        world.inject(Fault::Sever { host, from })
    });
    world.run_for(ms(2500));
    let written = force_survivor(&mut world);
    world.heal(voter);
    world.run_for(ms(5000));
    world.heal(node);
    world.run_for(ms(5000));
    assert!(world.nodes[SURVIVOR].data().starts_with(&written));
}
