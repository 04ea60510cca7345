//! A quorum that standfast shares with stock Sentinels.

use super::running;
use crate::config::Durability;
use crate::engine::Request;
use crate::simulator::fault::Fault;
use crate::simulator::layout::{Layout, NAME, Party, ms};
use crate::simulator::node::RedisRole;
use crate::simulator::world::World;

/// Three nodes and three voters, of which `sentinels` are stock.
fn mixed(sentinels: usize, durability: Durability) -> World {
    let mut layout = Layout::new(3, 3 - sentinels);
    (layout.sentinels, layout.observers) = (sentinels, 1);
    layout.master.durability = durability;
    running(layout)
}

fn has_finding(world: &World, kind: &str) -> bool {
    (world.proxies[0].status().findings.iter()).any(|finding| finding.kind == kind)
}

#[test]
fn standfast_leads_and_a_stock_sentinel_follows() {
    let mut world = mixed(1, Durability::Async);
    world.inject(Fault::FreezeNode(0));
    let (master, took) = world.replace(0);
    assert_eq!(world.count_events("+promoted-slave"), 1);
    assert_eq!(world.sentinels[0].named_master(), master);
    assert!(took < ms(1300), "{took:?}");
}

#[test]
fn stock_sentinels_elect_a_leader_whom_an_observer_and_a_returning_voter_follow() {
    let mut world = mixed(2, Durability::Async);
    let away = world.inject(Fault::kill_proxy(0));
    let crash = world.inject(Fault::crash(0));
    world.run_until("a new master", ms(30_000), |world| {
        world.agreed_master().is_some_and(|it| it != 0)
    });
    let master = world.agreed_master();
    [away, crash].into_iter().for_each(|it| world.heal(it));
    world.run_until("all follow", ms(15_000), |world| {
        world.agreed_master() == master
    });
    assert_eq!(world.count_events("+promoted-slave"), 0);
}

#[test]
fn a_stock_leader_wins_by_the_vote_of_standfast() {
    let mut world = mixed(2, Durability::Async);
    world.inject(Fault::KillSentinel(1));
    // The proxy still reaches the master, so it is no candidate itself.
    world.env.layout.master.quorum = 1;
    let host = world.env.layout.host(Party::Sentinel(0));
    world.inject(Fault::Sever {
        host,
        from: vec![0],
    });
    world.replace(0);
    assert_eq!(
        ["+vote-for-leader", "+elected-leader"].map(|it| world.count_events(it)),
        [1, 0]
    );
}

#[test]
fn the_opinion_and_the_vote_of_a_stock_sentinel_make_a_majority() {
    let is_led_by_standfast = |absence| {
        let mut world = mixed(1, Durability::Async);
        let away = world.inject(Fault::KillSentinel(0));
        world.inject(Fault::kill_proxy(1));
        world.inject(Fault::crash(0));
        world.run_for(ms(absence));
        assert_eq!(world.count_events("+odown"), 0);
        world.heal(away);
        world.replace(0);
        world.count_events("+elected-leader") == 1
    };
    // Either of the two may be the first to stand.
    assert!((5000..5500).step_by(70).any(is_led_by_standfast));
}

#[test]
fn a_switchover_beside_stock_sentinels_loses_nothing() {
    let mut world = mixed(2, Durability::Async);
    world.nodes[2].lag = ms(300);
    world.fail_over(0, Some(2)).unwrap();
    assert_eq!(world.replace(0).0, 2);
    world.run_for(ms(25_000));
    assert_eq!(world.agreed_master(), Some(2));
    world.check_nothing_is_lost(2);
}

#[test]
fn a_master_that_restarts_empty_is_replaced_though_no_stock_sentinel_calls_it_down() {
    let mut world = mixed(2, Durability::Async);
    let crash = world.inject(Fault::crash(0));
    let data = world.nodes[1].data().to_vec();
    world.run_for(ms(5));
    world.heal(crash);
    let (master, _) = world.replace(0);
    assert!(world.nodes[master].data().starts_with(&data));
}

#[test]
fn in_sync_beside_a_stock_sentinel_waits_for_a_replica_while_there_is_one() {
    let mut world = mixed(1, Durability::InSync);
    assert!(has_finding(&world, "in_sync_not_recorded"));
    let awaited = |world: &World| [0, 1, 2].map(|it| world.proxies[it].route().acks_needed);
    assert_eq!(awaited(&world), [1; 3]);
    world.inject(Fault::crash(1));
    world.inject(Fault::crash(2));
    world.run_until("nobody waits", ms(500), |world| awaited(world) == [0; 3]);
}

#[test]
fn a_stray_replica_is_left_to_a_stock_leader_for_two_hellos() {
    let mut world = mixed(1, Durability::Async);
    world.set_role(2, RedisRole::Master);
    let took = world.run_until("it is put back", ms(6000), |it| {
        it.agreed_master() == Some(0)
    });
    assert!(took >= ms(4000), "{took:?}");
}

#[test]
fn a_pause_says_that_a_stock_sentinel_cannot_obey_it() {
    let mut world = mixed(1, Durability::Async);
    let (master, length) = (NAME.to_owned(), ms(60_000));
    world.ask(0, Request::Pause { master, length }).unwrap();
    world.run_for(ms(1200));
    assert!(has_finding(&world, "pause_ignored"));
    world.inject(Fault::crash(0));
    world.run_for(ms(10_000));
    assert!(!world.nodes[1..].iter().any(|node| node.is_master()));
}

#[test]
fn an_observer_does_not_take_stock_sentinels_word_for_a_master_that_has_restarted_empty() {
    let mut world = mixed(2, Durability::Async);
    let away = [Fault::kill_proxy(1), Fault::crash(0), Fault::StallProxy(0)];
    let [observer, crash, stall] = away.map(|it| world.inject(it));
    // Without the replicas, the voter can neither accept the master nor replace it.
    world.inject(Fault::partition([1, 2]));
    let host = world.env.layout.host(Party::Proxy(1));
    let from = vec![world.env.layout.host(Party::Sentinel(1))];
    let cut = world.inject(Fault::Sever { host, from });
    [crash, observer].into_iter().for_each(|it| world.heal(it));
    world.run_for(ms(2500));
    world.heal(stall);
    world.run_for(ms(300));
    world.heal(cut);
    for _ in 0..250 {
        world.run_for(ms(10));
        assert_eq!(world.serves(1), None);
    }
}
