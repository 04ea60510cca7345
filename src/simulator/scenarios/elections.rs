//! Detection, votes and the way to a new master.

use super::{running, world};
use crate::engine::{Answer, Refusal, Request};
use crate::simulator::fault::Fault;
use crate::simulator::layout::{Layout, ms, node_address};
use crate::simulator::node::RedisRole;
use crate::simulator::world::World;

fn ask_vote(world: &mut World, candidate: &str, epoch: u64) -> Result<Option<String>, Refusal> {
    let (address, candidate) = (node_address(0), Some(candidate.to_owned()));
    match world.ask(
        0,
        Request::IsMasterDown {
            address,
            epoch,
            candidate,
        },
    )? {
        Answer::Opinion { vote, .. } => Ok(vote.leader),
        Answer::Done => panic!("no opinion"),
    }
}

#[test]
fn a_silent_master_is_replaced_just_after_down_after() {
    let mut world = world(3, 3);
    world.inject(Fault::FreezeNode(0));
    let (_, took) = world.replace(0);
    assert!((ms(1000)..ms(1150)).contains(&took), "{took:?}");
}

#[test]
fn a_refusing_master_is_replaced_just_after_crash_after() {
    let mut layout = Layout::new(3, 3);
    layout.master.crash_after = ms(100);
    let mut world = running(layout);
    world.inject(Fault::crash(0));
    let (_, took) = world.replace(0);
    assert!((ms(100)..ms(160)).contains(&took), "{took:?}");
}

#[test]
fn three_failovers_in_a_row_each_demote_the_returning_master() {
    let mut world = world(3, 3);
    let mut master = 0;
    for _ in 0..3 {
        let crash = world.inject(Fault::crash(master));
        let (new, _) = world.replace(master);
        world.heal(crash);
        world.run_until("it is demoted", ms(3000), |world| {
            world.nodes[master].source() == Some(new)
        });
        master = new;
    }
    assert_eq!(world.count_events("+promoted-slave"), 3);
}

#[test]
fn two_of_five_cannot_promote_even_with_quorum_two() {
    let mut world = world(3, 5);
    let cut = world.inject(Fault::partition([
        1,
        2,
        world.proxy_host(0),
        world.proxy_host(1),
    ]));
    world.run_for(ms(20_000));
    assert_eq!(world.count_events("+odown"), 2);
    assert!(!world.nodes[1].is_master() && !world.nodes[2].is_master());
    world.assert_problem(0, "needs 3 voters");
    world.heal(cut);
    world.run_until("all serve the master", ms(5000), |world| {
        world.agreed_master() == Some(0)
    });
}

#[test]
fn a_lone_sdown_starts_nothing_and_clears() {
    let mut world = world(3, 3);
    let cut = world.inject(Fault::Cut {
        from: world.proxy_host(0),
        to: 0,
    });
    world.run_for(ms(10_000));
    assert!(world.proxies[0].status().node.link.sdown_ms.is_some());
    world.heal(cut);
    world.await_event("-sdown");
    assert_eq!(
        (
            world.count_events("+odown"),
            world.count_events("+new-epoch")
        ),
        (0, 0)
    );
}

#[test]
fn voters_that_find_each_other_before_the_master_leave_it_be() {
    let mut world = world(3, 3);
    let hosts = [1, 2].map(|proxy| world.proxy_host(proxy));
    let from_all = hosts.map(|host| world.inject(Fault::partition([host])));
    let from_master = hosts.map(|from| world.inject(Fault::Cut { from, to: 0 }));
    world.run_for(ms(3000));
    from_all.into_iter().for_each(|cut| world.heal(cut));
    world.run_for(ms(100));
    from_master.into_iter().for_each(|cut| world.heal(cut));
    world.run_for(ms(3000));
    assert_eq!(
        (world.agreed_master(), world.count_events("+odown")),
        (Some(0), 0)
    );
}

#[test]
fn a_restarted_voter_does_not_vote_twice_in_an_epoch() {
    let mut world = world(3, 3);
    assert_eq!(ask_vote(&mut world, "first", 5), Ok(Some("first".into())));
    let kill = world.inject(Fault::kill_proxy(0));
    world.heal(kill);
    assert_eq!(ask_vote(&mut world, "second", 5), Ok(Some("first".into())));
    assert_eq!(ask_vote(&mut world, "second", 6), Ok(Some("second".into())));
}

#[test]
fn a_vote_that_cannot_be_saved_is_not_given() {
    let mut world = world(3, 3);
    world.inject(Fault::FillDisk(0));
    assert_eq!(ask_vote(&mut world, "first", 5), Err(Refusal::NotSaved));
    world.assert_problem(0, "state file");
    world.inject(Fault::crash(0));
    world.replace(0);
}

#[test]
fn an_epoch_that_would_use_up_the_rest_is_refused() {
    let mut world = world(3, 3);
    assert!(matches!(
        ask_vote(&mut world, "greedy", i64::MAX as u64),
        Err(Refusal::Invalid(_))
    ));
}

#[test]
fn a_leader_that_dies_is_followed_within_its_lease() {
    for moment in ["+try-failover", "+elected-leader", "+promoted-slave"] {
        let mut world = world(3, 3);
        world.env.network.latency = ms(4);
        world.inject(Fault::crash(0));
        world.await_event(moment);
        let (_, leader, _) = world
            .events
            .iter()
            .find(|(.., event)| event.name == moment)
            .unwrap();
        world.inject(Fault::kill_proxy(*leader));
        let (_, took) = world.replace(0);
        assert!(took < ms(2000), "after {moment}: {took:?}");
    }
}

#[test]
fn seventeen_voters_elect_a_leader_within_a_few_round_trips() {
    let mut world = world(3, 17);
    world.inject(Fault::crash(0));
    world.await_event("+odown");
    let took = world.run_until("a leader", ms(1000), |world| {
        world.count_events("+elected-leader") == 1
    });
    assert!(took < ms(100), "{took:?}");
}

#[test]
fn a_stall_causes_no_failover_and_delays_none() {
    let mut layout = Layout::new(3, 1);
    layout.master.quorum = 1;
    let mut world = running(layout);
    let stall = world.inject(Fault::StallProxy(0));
    world.run_for(ms(5000));
    world.heal(stall);
    world.await_event("-tilt");
    assert_eq!(world.count_events("+sdown"), 0);
    world.inject(Fault::crash(0));
    assert!(world.replace(0).1 < ms(1150));
}

#[test]
fn roles_swapped_by_hand_are_adopted() {
    let mut world = world(3, 3);
    world.set_role(2, RedisRole::Master);
    world.set_role(0, RedisRole::ReplicaOf(2));
    assert_eq!(world.replace(0).0, 2);
}

#[test]
fn a_replica_promoted_by_hand_is_demoted() {
    let mut world = world(3, 3);
    world.set_role(2, RedisRole::Master);
    world.await_event("+convert-to-slave");
    world.run_until("all is as before", ms(3000), |world| {
        world.agreed_master() == Some(0)
    });
}
