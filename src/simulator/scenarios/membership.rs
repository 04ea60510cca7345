//! Voters, observers, and changes at run time.

use super::{running, world};
use crate::engine::{Answer, Refusal, Request, Setting};
use crate::simulator::fault::Fault;
use crate::simulator::layout::{Layout, NAME, Party, ms, node_address};
use crate::simulator::world::World;

fn restart(world: &mut World, proxy: usize, loses_state: bool) {
    let kill = world.inject(Fault::KillProxy { proxy, loses_state });
    world.heal(kill);
    world.run_for(ms(1000));
}

#[test]
fn a_first_start_finds_the_master_from_any_node() {
    for nodes in [vec![2], vec![9, 1], vec![2, 1, 0]] {
        let mut layout = Layout::new(3, 3);
        layout.master.nodes = nodes.into_iter().map(node_address).collect();
        assert_eq!(running(layout).agreed_master(), Some(0));
    }
}

#[test]
fn an_observer_follows_within_milliseconds_and_is_no_voter() {
    let mut layout = Layout::new(3, 3);
    layout.observers = 1;
    let mut world = running(layout);
    world.run_for(ms(2000));
    world.inject(Fault::FreezeNode(0));
    world.await_event("+promoted-slave");
    world.run_until("it follows", ms(30), |world| {
        world.serves(3).is_some_and(|node| node != 0)
    });
    assert_eq!(
        (
            world.proxies[0].status().voters,
            world.proxies[3].status().voters
        ),
        (3, 3)
    );
    assert_eq!(world.fail_over(3, None), Err(Refusal::Observer));
}

#[test]
fn a_voter_replaced_at_its_address_is_counted_once() {
    let mut world = world(3, 3);
    restart(&mut world, 2, true);
    let status = world.proxies[0].status();
    assert_eq!((status.voters, status.voters_usable), (3, 3));
}

#[test]
fn a_voter_without_state_waits_for_those_that_may_know_its_vote() {
    let mut world = world(3, 3);
    let kill = world.inject(Fault::kill_proxy(0));
    restart(&mut world, 2, true);
    world.inject(Fault::crash(0));
    world.run_for(ms(10_000));
    assert_eq!(world.count_events("+elected-leader"), 0);
    world.heal(kill);
    world.replace(0);
}

#[test]
fn a_forged_hello_changes_nothing() {
    let mut world = world(3, 3);
    let known = world.proxies[1].id().clone();
    for sender in [
        format!("10.0.1.1,26379,{known}"),
        "10.0.1.1,26379,stranger".into(),
        "10.9.9.9,26379,stranger".into(),
    ] {
        let hello = format!("{sender},0,{NAME},10.0.0.2,6379,99");
        let hello = Request::Hello {
            message: hello.into_bytes(),
            password_hashes: Vec::new(),
            is_permitted: true,
        };
        world.ask(0, hello).unwrap();
        world.run_for(ms(3000));
    }
    let status = world.proxies[0].status();
    assert_eq!(
        (status.config_epoch, status.voters, world.serves(0)),
        (0, 3, Some(0))
    );
}

#[test]
fn a_voter_that_was_away_does_not_retire_a_new_node_at_a_forgotten_address() {
    let mut world = world(3, 3);
    let old = world.inject(Fault::crash(2));
    world.run_for(ms(2000));
    let name = node_address(2).to_string();
    for proxy in 0..3 {
        let name = name.clone();
        assert_eq!(world.ask(proxy, Request::Forget { name }), Ok(Answer::Done));
    }
    world.run_for(ms(500));
    let away = world.inject(Fault::kill_proxy(2));
    world.heal(old);
    world.run_for(ms(3000));
    world.inject(Fault::crash(2));
    world.heal(away);
    world.run_for(ms(3000));
    assert_eq!(world.proxies[0].status().replicas.len(), 2);
}

#[test]
fn only_a_dead_voter_is_forgotten() {
    let mut world = world(3, 4);
    let forget = Request::Forget {
        name: Party::Proxy(3).address().to_string(),
    };
    assert!(matches!(
        world.ask(0, forget.clone()),
        Err(Refusal::Invalid(_))
    ));
    world.inject(Fault::kill_proxy(3));
    world.run_for(ms(100));
    (0..3).for_each(|proxy| assert_eq!(world.ask(proxy, forget.clone()), Ok(Answer::Done)));
    world.run_for(ms(2000));
    assert_eq!(world.proxies[0].status().voters, 3);
}

#[test]
fn a_setting_made_at_run_time_holds_until_the_file_changes_that_setting() {
    let mut world = world(3, 3);
    let settings = vec![Setting::Quorum(3), Setting::DownAfter(ms(2000))];
    world
        .ask(
            0,
            Request::Set {
                master: NAME.into(),
                settings,
            },
        )
        .unwrap();
    world.env.layout.master.quorum = 1;
    restart(&mut world, 0, false);
    let settings = world.proxies[0].status().settings;
    assert_eq!(
        (
            settings.quorum,
            settings.down_after_ms,
            settings.crash_after_ms
        ),
        (1, 2000, 2000)
    );
}

#[test]
fn a_reset_does_not_make_a_voter_that_is_cut_off_its_own_majority() {
    let mut world = world(3, 3);
    world.inject(Fault::partition([0, 1, 2, world.proxy_host(0)]));
    world.run_for(ms(2000));
    let master = NAME.to_owned();
    world.ask(0, Request::Reset { master }).unwrap();
    world.run_for(ms(100));
    assert_eq!(world.proxies[0].status().voters, 3);
}
