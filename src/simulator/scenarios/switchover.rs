//! Failovers that an operator asks for.

use super::{failover, replicated, running, world};
use crate::engine::{Answer, FailoverMode, Refusal, Request};
use crate::simulator::fault::Fault;
use crate::simulator::layout::{Layout, NAME, ms, node_address};
use crate::simulator::world::World;

#[test]
fn a_switchover_waits_for_a_lagging_target_and_loses_nothing() {
    let mut world = world(3, 3);
    world.nodes[2].lag = ms(400);
    world.run_for(ms(500));
    assert_eq!(world.fail_over(1, Some(2)), Ok(Answer::Done));
    assert_eq!(world.fail_over(1, None), Err(Refusal::InProgress));
    assert_eq!(world.replace(0).0, 2);
    world.check_nothing_is_lost(2);
}

#[test]
fn switchovers_can_follow_each_other_at_once() {
    let mut world = world(3, 3);
    for (proxy, target) in [(0, 1), (0, 2), (1, 0), (2, 1)] {
        assert_eq!(world.fail_over(proxy, Some(target)), Ok(Answer::Done));
        world.run_until("it is served", ms(500), |world| {
            (0..3).all(|proxy| world.serves(proxy) == Some(target))
        });
        world.check_nothing_is_lost(target);
    }
}

#[test]
fn two_requests_to_vacate_one_node_move_the_master_once() {
    for moment in 0..60 {
        let mut world = world(3, 3);
        world.env.network.latency = ms(1);
        let vacate = || Request::Failover {
            master: NAME.to_owned(),
            from: Some(node_address(0)),
            to: None,
            mode: FailoverMode::Coordinated,
        };
        world.ask(0, vacate()).unwrap();
        world.run_for(ms(moment));
        let answer = world.ask(1, vacate());
        assert!(matches!(answer, Ok(_) | Err(Refusal::InProgress)));
        world.run_for(ms(1500));
        assert!(
            world.count_events("+promoted-slave") <= 1,
            "after {moment} ms"
        );
    }
}

#[test]
fn a_target_that_does_not_catch_up_rolls_it_back() {
    let mut world = world(3, 3);
    world.nodes[1].lag = ms(60_000);
    world.run_for(ms(500));
    world.fail_over(0, Some(1)).unwrap();
    world.await_event("-failover-abort-slave-timeout");
    let before = world.acknowledged_writes();
    world.run_until("writes resume", ms(100), |world| {
        world.acknowledged_writes() > before
    });
    assert_eq!(world.agreed_master(), Some(0));
}

#[test]
fn a_leader_that_dies_at_any_moment_loses_nothing() {
    for moment in 0..30 {
        let mut world = world(3, 3);
        world.env.network.latency = ms(1);
        world.nodes[1].priority = 10;
        world.nodes[1].lag = ms(100);
        world.fail_over(0, Some(2)).unwrap();
        world.run_for(ms(moment));
        world.inject(Fault::kill_proxy(0));
        world.run_for(ms(5000));
        world.check_nothing_is_lost(world.agreed_master().expect("one master"));
    }
}

#[test]
fn an_unfit_target_is_refused_with_the_reason() {
    let mut world = world(3, 3);
    world.nodes[1].priority = 0;
    world.run_for(ms(500));
    for (target, reason) in [
        (0, "master already"),
        (1, "priority is 0"),
        (9, "not a known replica"),
    ] {
        let refusal = world.fail_over(0, Some(target)).unwrap_err().to_string();
        assert!(refusal.contains(reason), "{refusal}");
    }
}

#[test]
fn only_an_unreachable_master_is_replaced_without_a_majority() {
    for (mut world, may_force) in [(world(3, 3), true), (replicated(3), false)] {
        world.inject(Fault::kill_proxy(1));
        world.inject(Fault::kill_proxy(2));
        world.run_for(ms(100));
        assert_eq!(world.fail_over(0, None), Err(Refusal::NoQuorum));
        world.inject(Fault::crash(0));
        world.run_for(ms(100));
        assert_eq!(world.fail_over(0, None).is_ok(), may_force);
        world.run_for(ms(500));
        assert_eq!(
            world.agreed_master().is_some_and(|master| master != 0),
            may_force
        );
    }
}

#[test]
fn a_master_that_stalls_for_a_moment_still_hands_over_without_loss() {
    let mut world = patient();
    world.nodes[2].lag = ms(400);
    world.run_for(ms(500));
    let stall = world.inject(Fault::FreezeNode(0));
    world.fail_over(0, Some(2)).unwrap();
    world.run_for(ms(1500));
    assert_eq!(world.count_events("+promoted-slave"), 0);
    world.heal(stall);
    assert_eq!(world.replace(0).0, 2);
    world.check_nothing_is_lost(2);
}

#[test]
fn a_master_that_stays_silent_is_replaced_unless_the_request_is_coordinated() {
    for mode in [FailoverMode::Plain, FailoverMode::Coordinated] {
        let coordinated = mode == FailoverMode::Coordinated;
        let mut world = patient();
        world.inject(Fault::FreezeNode(0));
        world.ask(0, failover(None, mode)).unwrap();
        world.run_for(ms(3000));
        let outcome = ["-failover-abort-master-timeout", "+promoted-slave"]
            .map(|name| world.count_events(name));
        assert_eq!(outcome, if coordinated { [1, 0] } else { [0, 1] });
    }
}

fn patient() -> World {
    let mut layout = Layout::new(3, 3);
    (layout.master.down_after, layout.master.crash_after) = (ms(30_000), ms(30_000));
    running(layout)
}

#[test]
fn writes_held_on_a_writable_node_are_not_let_go_until_it_refuses_them() {
    for refuses_settings in [false, true] {
        let mut world = world(3, 3);
        world.nodes[1].lag = ms(300);
        (world.nodes[0].is_writable, world.nodes[0].refuses_settings) = (true, refuses_settings);
        world.run_for(ms(500));
        world.fail_over(0, Some(1)).unwrap();
        assert_eq!(world.replace(0).0, 1);
        world.run_for(ms(4000));
        world.check_nothing_is_lost(1);
        assert!(world.nodes[0].is_writable, "its setting is put back");
    }
}

#[test]
fn nodes_at_maxmemory_still_change_roles() {
    let mut world = world(3, 3);
    (0..3).for_each(|node| drop(world.inject(Fault::FillMemory(node))));
    world.fail_over(0, Some(1)).unwrap();
    assert_eq!(world.replace(0).0, 1);
    world.check_nothing_is_lost(1);
}

#[test]
fn a_target_that_a_failed_copy_empties_is_not_promoted() {
    for moment in 0..40 {
        let mut world = world(2, 3);
        world.env.network.latency = ms(5);
        world.fail_over(0, Some(1)).unwrap();
        world.run_for(ms(moment * 3));
        let copies = world.inject(Fault::FailCopies(1));
        world.run_for(ms(3000));
        world.heal(copies);
        world.run_until("a master", ms(5000), |world| {
            world.agreed_master().is_some()
        });
        world.check_nothing_is_lost(world.agreed_master().unwrap());
    }
}

#[test]
fn a_voter_that_alone_has_lost_the_master_has_another_lead_the_switchover() {
    for is_forced in [false, true] {
        let mut world = world(3, 3);
        (world.nodes[1].lag, world.nodes[2].lag) = (ms(300), ms(300));
        let from = world.proxy_host(0);
        world.inject(Fault::Cut { from, to: 0 });
        world.run_for(ms(2000));
        match is_forced {
            true => world.force(0, 2).unwrap(),
            false => world.fail_over(0, None).unwrap(),
        };
        let (master, _) = world.replace(0);
        world.check_nothing_is_lost(master);
        assert_eq!(world.count_events("+promoted-slave"), 1);
    }
}

#[test]
fn a_replica_that_lags_is_passed_over_whatever_its_priority() {
    let mut world = world(3, 3);
    (world.nodes[1].priority, world.nodes[1].lag) = (10, ms(60_000));
    world.run_for(ms(2000));
    world.fail_over(0, None).unwrap();
    assert_eq!(world.replace(0).0, 2);
}

#[test]
fn every_node_that_can_resume_follows_before_the_new_master_takes_a_write() {
    let mut world = world(5, 3);
    world.env.network.latency = ms(5);
    world.fail_over(0, Some(1)).unwrap();
    world.run_until("it is promoted", ms(1000), |world| {
        world.nodes[1].is_master()
    });
    let promoted_with = world.nodes[1].data().len();
    world.run_until("a write", ms(1000), |world| {
        world.nodes[1].data().len() > promoted_with
    });
    let sources = [0, 2, 3, 4].map(|node| world.nodes[node].source());
    assert_eq!(sources, [Some(1); 4]);
}
