//! A switchover with nothing else wrong, in which every proxy publishes and subscribes. Each message
//! that is acknowledged must reach each subscriber once, and in its publisher's order.

use crate::engine::{FailoverMode, Request, Time};
use crate::simulator::layout::{NAME, ms};
use crate::simulator::world::World;

/// A worker tries a node that did not answer again at its next sweep.
const SETTLING_TIME: Time = ms(1100);
/// Publishing goes on for this many of the network's latencies, which covers the switchover.
const ROUNDS: usize = 60;
const DELIVERY_TIME_MAX: Time = ms(8000);

pub(super) fn check_through_switchover(world: &mut World) {
    world.traffic.gather_audience(&mut world.env);
    world.run_for(SETTLING_TIME);
    // Until then, a switchover looks to an observer like being cut off with a deposed master.
    world.run_until("the observers have met the voters", ms(5000), |world| {
        let layout = &world.env.layout;
        let mut observers = world.proxies[layout.voters..].iter();
        observers.all(|it| it.status().voters_usable >= layout.all_voters().count())
    });
    let request = Request::Failover {
        master: NAME.into(),
        from: None,
        to: None,
        mode: FailoverMode::Coordinated,
    };
    let leader = world.env.clock.random.usize(..world.env.layout.voters);
    let answer = world.ask(leader, request);
    (world.env).trace(format_args!(
        "announcements begin, and the switchover is {answer:?}"
    ));
    for _ in 0..ROUNDS {
        world.traffic.announce(&mut world.env);
        world.run_for(world.env.network.latency);
    }
    let deadline = world.env.now() + DELIVERY_TIME_MAX;
    while let Some(complaint) = world.traffic.unheard_announcement() {
        assert!(
            world.env.now() < deadline,
            "{complaint}\n{}",
            world.portrait()
        );
        world.run_for(ms(20));
    }
}
