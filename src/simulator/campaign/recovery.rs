//! The end of a run: once faults stop, a master comes, or the voters name a way out that works.

use crate::config::{Address, Durability};
use crate::engine::Time;
use crate::simulator::command::{ChannelSet, each_channel};
use crate::simulator::disk::Persistence;
use crate::simulator::layout::{ms, node_address};
use crate::simulator::node::{Redis, RedisRole};
use crate::simulator::world::World;

/// After the last fault has ended, everyone agrees on one master within this.
const RECOVERY_MAX: Time = ms(20_000);
/// A stock Sentinel adds this much. It judges nothing for 30 s after a stall, and needs as long to
/// call a master down that has become a replica.
const SENTINEL_DELAY: Time = ms(35_000);
/// An operator steps in after this long. Every wait for an absent node has run out by then.
const OPERATOR_DELAY: Time = ms(8000);
/// Once a master is agreed on, every request is answered within this.
const ANSWER_TIME_MAX: Time = ms(10_000);

pub(super) fn check_a_master_comes(world: &mut World) {
    let allowance = SENTINEL_DELAY * u32::from(!world.sentinels.is_empty());
    let deadline = world.env.now() + RECOVERY_MAX + allowance;
    let mut operator_at = world.env.now() + OPERATOR_DELAY;
    // Orders that a partition held back may still unsettle an agreement, so it has to last.
    loop {
        let (master, acknowledged) = (world.agreed_master(), world.acknowledged_writes());
        world.run_for(ms(350));
        let is_stable =
            world.agreed_master() == master && world.acknowledged_writes() > acknowledged;
        if let Some(master) = master.filter(|_| is_stable) {
            if world.env.data.lossless {
                world.check_nothing_is_lost(master);
            }
            return;
        }
        assert!(
            world.env.now() < deadline,
            "no master comes\n{}",
            world.portrait()
        );
        if world.env.now() >= operator_at {
            do_as_the_status_says(world);
            operator_at = world.env.now() + ms(2000);
        }
    }
}

/// Every request gets its reply, and a subscriber that sends nothing gets messages again.
pub(super) fn check_apps_are_served(world: &mut World) {
    world.traffic.end();
    let deadline = world.env.now() + ANSWER_TIME_MAX;
    while let Some(complaint) = world.traffic.unserved_app(&world.env, &world.nodes) {
        assert!(
            world.env.now() < deadline,
            "{complaint}\n{}",
            world.portrait()
        );
        for node in 0..world.nodes.len() {
            for channel in each_channel(ChannelSet::MAX) {
                (world.nodes.callers).publish(&mut world.env, node, channel, "probe");
            }
        }
        world.run_for(ms(20));
    }
}

fn do_as_the_status_says(world: &mut World) {
    let (status, problems) = (world.proxies[0].status(), world.proxies[0].problems());
    let Some(outage) = status.outage else {
        return discard_nodes_left_alone(world, &problems);
    };
    let is_refusal = |problem: &String| problem.starts_with("the master cannot be replaced");
    if !problems.iter().any(is_refusal) {
        return;
    }
    assert!(
        may_need_an_operator(world),
        "there is no master, though Sentinel would have one: {}\n{}",
        outage.reason,
        world.portrait()
    );
    // The status names no way out in the moment after a leader's order has closed this voter's links.
    let Some(command) = outage.way_out else {
        return;
    };
    (world.env).trace(format_args!("{}, so: {command}", outage.reason));
    let mut words = command.split(' ').skip_while(|word| *word != "--to");
    let to: Address = words.nth(1).unwrap().parse().unwrap();
    let target = world.env.layout.node_at(&to).unwrap();
    world.force(0, target).expect("the way out is open");
}

/// Whether what has happened to the nodes can justify a refusal to name a master.
fn may_need_an_operator(world: &World) -> bool {
    let (config, nodes) = (&world.env.layout.master, &world.nodes);
    let mut stopped = nodes.iter().filter(|node| !node.is_running());
    let may_hold_writes = match config.durability {
        Durability::Async => false,
        // A voter that has restarted no longer knows whether the node saves.
        Durability::InSync => stopped.any(|it| {
            it.disk.persistence != Persistence::None || world.env.data.has_a_voter_restarted()
        }),
        Durability::Replicated => {
            nodes.iter().filter(|it| it.has_been_broken()).count() > config.min_acks
        }
    };
    // Sentinel, too, passes over a replica whose link has been down for long.
    let lately = (world.env.now()).saturating_sub(OPERATOR_DELAY + config.down_after * 10);
    let is_fit = |it: &Redis| {
        it.is_running()
            && it.priority > 0
            && it.uplink.down_since.is_none_or(|since| since > lately)
    };
    may_hold_writes || !nodes.iter().all(Redis::is_running) && !nodes.iter().any(is_fit)
}

/// The voters never overwrite keys that they cannot account for. They say so, and leave it to
/// the operator.
fn discard_nodes_left_alone(world: &mut World, problems: &[String]) {
    let Some(master) = world.serves(0) else {
        return;
    };
    for index in 0..world.nodes.len() {
        let subject = format!("node {} ", node_address(index));
        let is_named = |it: &String| it.starts_with(&subject) && it.contains("left alone");
        let has_lost_its_id = [index, master]
            .iter()
            .any(|&it| world.nodes[it].has_been_broken());
        if (has_lost_its_id || world.env.elections.is_forced()) && problems.iter().any(is_named) {
            (world.env).trace(format_args!("node {index} is pointed at {master} by hand"));
            world.set_role(index, RedisRole::ReplicaOf(master));
        }
    }
}
