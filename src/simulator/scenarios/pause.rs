//! An operator's pause of automatic failovers and repairs.

use super::{AOF, RDB, replicated, world};
use crate::engine::{Answer, Request};
use crate::simulator::disk::Exit;
use crate::simulator::fault::Fault;
use crate::simulator::layout::{NAME, ms};
use crate::simulator::node::RedisRole;
use crate::simulator::world::World;

impl World {
    /// Tells one voter, and gives the others time to hear of it. A length of 0 resumes.
    fn pause(&mut self, proxy: usize, milliseconds: u64) {
        let (master, length) = (NAME.to_owned(), ms(milliseconds));
        let answer = self.ask(proxy, Request::Pause { master, length });
        assert_eq!(answer, Ok(Answer::Done));
        self.run_for(ms(1200));
    }

    fn paused_voters(&self) -> usize {
        let running = self.proxies.iter().filter(|proxy| proxy.is_running());
        running.filter(|it| it.status().paused_ms.is_some()).count()
    }
}

#[test]
fn a_dead_master_is_replaced_only_when_the_pause_has_expired() {
    let mut world = world(3, 3);
    world.pause(0, 8000);
    world.inject(Fault::crash(0));
    world.run_for(ms(6500));
    assert_eq!(world.count_events("+try-failover"), 0);
    assert!(world.replace(0).1 < ms(1000));
    assert_eq!(world.paused_voters(), 0);
}

#[test]
fn a_stray_node_is_repaired_only_after_the_pause() {
    let mut world = world(3, 3);
    world.pause(1, 60_000);
    world.set_role(2, RedisRole::Master);
    world.run_for(ms(15_000));
    assert!(world.nodes[2].is_master());
    world.pause(2, 0);
    world.run_until("it is repaired", ms(10_000), |world| {
        world.agreed_master() == Some(0)
    });
}

#[test]
fn a_pause_outlives_every_voter_and_reaches_one_that_was_away() {
    let mut world = world(3, 3);
    let away = world.inject(Fault::kill_proxy(2));
    world.pause(0, 60_000);
    let others = [0, 1].map(|voter| world.inject(Fault::kill_proxy(voter)));
    world.inject(Fault::crash(0));
    world.heal(away);
    others.into_iter().for_each(|voter| world.heal(voter));
    world.run_for(ms(5000));
    assert_eq!(world.paused_voters(), 3);
    assert_eq!(world.count_events("+promoted-slave"), 0);
}

#[test]
fn a_voter_that_missed_the_end_of_a_pause_does_not_bring_it_back() {
    let mut world = world(3, 3);
    world.pause(0, 60_000);
    let away = world.inject(Fault::kill_proxy(0));
    world.pause(1, 0);
    world.heal(away);
    world.run_for(ms(2000));
    assert_eq!(world.paused_voters(), 0);
}

#[test]
fn a_switchover_during_a_pause_moves_every_node() {
    let mut world = world(3, 3);
    world.pause(0, 60_000);
    assert_eq!(world.fail_over(1, Some(2)), Ok(Answer::Done));
    assert_eq!(world.replace(0).0, 2);
    world.check_nothing_is_lost(2);
}

#[test]
fn a_master_that_restarts_with_its_data_during_a_pause_stays_the_master() {
    for mut world in [AOF, RDB].map(|persistence| world(3, 3).with(persistence)) {
        world.pause(0, 60_000);
        let stop = world.inject(Fault::restart(0, Exit::Shutdown));
        world.run_for(ms(3000));
        world.heal(stop);
        world.run_until("it is served", ms(5000), |world| {
            world.agreed_master() == Some(0)
        });
        world.check_nothing_is_lost(0);
    }
}

#[test]
fn a_master_that_restarts_empty_during_a_pause_is_neither_served_nor_copied() {
    for mut world in [world(3, 3), replicated(3)] {
        world.pause(0, 60_000);
        let crash = world.inject(Fault::crash(0));
        world.run_for(ms(1500));
        let data = world.nodes[1].data().to_vec();
        world.heal(crash);
        world.run_for(ms(10_000));
        assert_eq!((world.serves(0), world.nodes[1].data()), (None, &data[..]));
        world.pause(0, 0);
        let master = world.replace(0).0;
        assert!(world.nodes[master].data().starts_with(&data));
    }
}

#[test]
fn the_aof_of_a_master_whose_host_went_down_is_not_trusted_over_a_replica() {
    let mut world = world(3, 3).with(AOF);
    world.pause(0, 60_000);
    let silence = world.inject(Fault::partition([0]));
    let cut = world.inject(Fault::restart(0, Exit::PowerCut));
    world.run_for(ms(3000));
    world.heal(silence);
    world.run_for(ms(1000));
    world.heal(cut);
    world.run_for(ms(5000));
    assert_eq!(world.serves(0), None);
    world.assert_problem(0, "automatic failovers are paused");
}

#[test]
fn the_restart_guard_is_as_quick_after_a_long_absence() {
    let mut world = world(3, 3);
    world.pause(0, 60_000);
    let crash = world.inject(Fault::crash(0));
    world.run_for(ms(5000));
    world.heal(crash);
    world.run_until("an election", ms(200), |world| {
        world.count_events("+elected-leader") > 0
    });
}

#[test]
fn a_switchover_whose_leader_dies_during_a_pause_is_finished_by_another() {
    for moment in 0..30 {
        let mut world = world(3, 3);
        world.env.network.latency = ms(1);
        world.pause(0, 60_000);
        world.fail_over(1, Some(2)).unwrap();
        world.run_for(ms(moment));
        world.inject(Fault::kill_proxy(1));
        world.run_for(ms(8000));
        world.check_nothing_is_lost(world.serves(0).expect("there is a master"));
    }
}

#[test]
fn a_switchover_leaves_a_node_that_was_set_aside_during_the_pause() {
    let mut world = world(4, 3);
    world.pause(0, 60_000);
    world.set_role(3, RedisRole::Master);
    world.run_for(ms(2000));
    world.fail_over(1, Some(2)).unwrap();
    // The request first gives the stray node a second to be repointed.
    world.run_until("it is over", ms(1100), |world| {
        world.count_events("+failover-end") > 0
    });
    world.run_for(ms(10_000));
    assert_eq!((world.serves(0), world.nodes[3].source()), (Some(2), None));
}

#[test]
fn a_voter_whose_clock_was_wrong_learns_again_when_the_pause_ends() {
    let mut world = world(3, 3);
    world.pause(0, 60_000);
    let stop = world.inject(Fault::kill_proxy(2));
    let state = world.proxies[2].disk.as_mut().unwrap();
    let saved = &mut state.masters.get_mut(NAME).unwrap().maintenance;
    saved.as_mut().unwrap().until_unix_ms = 1;
    world.heal(stop);
    world.run_for(ms(1500));
    assert_eq!(world.paused_voters(), 3);
}
