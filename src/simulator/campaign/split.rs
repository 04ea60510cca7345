//! A site with most of the voters is lost, an operator forces a failover on the rest, and the site
//! comes back. No write that either side acknowledged meanwhile may be overwritten.

use std::collections::BTreeSet;
use std::ops::Range;

use fastrand::Rng;

use crate::simulator::disk::Exit;
use crate::simulator::fault::Fault;
use crate::simulator::layout::ms;
use crate::simulator::world::World;

/// Which processes are on the side where the failover is forced.
struct Survivors {
    nodes: Vec<usize>,
    proxies: Vec<usize>,
}

pub(super) fn run(world: &mut World, random: &mut Rng) {
    world.run_for(ms(random.u64(600..1500)));
    let survivors = Survivors::choose(world, random);
    let (nodes, proxies) = (0..world.nodes.len(), 0..world.proxies.len());
    let lost_nodes: Vec<_> = nodes.filter(|it| !survivors.nodes.contains(it)).collect();
    let lost_proxies: Vec<_> = (proxies.filter(|it| !survivors.proxies.contains(it))).collect();
    let mut cuts = survivors.cut_off(world);
    let mut outages = Vec::new();
    if random.bool() {
        let how = [Exit::Shutdown, Exit::PowerCut][random.usize(..2)];
        outages.extend(lost_nodes.iter().map(|&node| Fault::restart(node, how)));
        outages.extend(lost_proxies.iter().copied().map(Fault::kill_proxy));
    }
    let mut outages: Vec<_> = outages.into_iter().map(|it| world.inject(it)).collect();
    world.run_for(ms(2500));

    // In half of the runs, one of the sides takes no write.
    let idle = match random.u8(..4) {
        0 => &survivors.proxies[..],
        1 => &lost_proxies,
        _ => &[],
    };
    let idle: Vec<_> = idle
        .iter()
        .map(|&it| world.inject(Fault::Idle(it)))
        .collect();
    let first_write = world.env.data.writes().count();
    let chosen = survivors.nodes[random.usize(..survivors.nodes.len())];
    let answer = world.force(survivors.proxies[0], chosen);
    world
        .env
        .trace(format_args!("node {chosen} is forced: {answer:?}"));
    world.run_for(ms(random.u64(300..2000)));

    random.shuffle(&mut outages);
    for outage in outages.drain(..random.usize(..=2 * outages.len()).min(outages.len())) {
        world.heal(outage);
        world.run_for(ms(random.u64(..100)));
    }
    world.run_for(ms(random.u64(..3000)));
    let at_stake = held_by_served_masters(world, first_write..world.env.data.writes().count());

    // The paths come back one by one, and a voter may be away for that.
    let voter = random.usize(..world.env.layout.voters);
    let may_fail = world.proxies[voter].is_running() && random.u8(..3) == 0;
    let absence = [Fault::kill_proxy(voter), Fault::StallProxy(voter)].into_iter();
    let absence = random.choice(absence).filter(|_| may_fail);
    cuts.extend(absence.map(|fault| world.inject(fault)));
    cuts.append(&mut outages);
    random.shuffle(&mut cuts);
    let spread = [1, 30, 400][random.usize(..3)];
    for fault in cuts {
        world.heal(fault);
        world.run_for(ms(random.u64(..spread)));
    }
    world.run_for(ms(4000));
    // If the survivors still had the master, nothing was forced, and the usual rules apply.
    if world.env.elections.is_forced() {
        check_nothing_is_overwritten(world, &at_stake);
    }
    idle.into_iter().for_each(|fault| world.heal(fault));
}

impl Survivors {
    fn choose(world: &World, random: &mut Rng) -> Self {
        let (nodes, voters) = (world.nodes.len(), world.env.layout.voters);
        let mut survivors = Self {
            nodes: (0..nodes).collect(),
            proxies: (0..voters).collect(),
        };
        random.shuffle(&mut survivors.nodes);
        random.shuffle(&mut survivors.proxies);
        survivors.nodes.truncate(random.usize(1..nodes));
        (survivors.proxies).truncate(random.usize(1..=(voters - 1) / 2));
        let observers = voters..world.proxies.len();
        (survivors.proxies).extend(observers.filter(|_| random.bool()));
        survivors
    }

    /// One fault for each surviving host, so that they can end at different times.
    fn cut_off(&self, world: &mut World) -> Vec<Fault> {
        let proxies = self.proxies.iter().map(|&proxy| world.proxy_host(proxy));
        let hosts: Vec<_> = self.nodes.iter().copied().chain(proxies).collect();
        let others = (0..world.env.layout.hosts()).filter(|it| !hosts.contains(it));
        let others: Vec<_> = others.collect();
        let cut = |&host: &usize| Fault::Sever {
            host,
            from: others.clone(),
        };
        hosts.iter().map(cut).map(|it| world.inject(it)).collect()
    }
}

/// Those of these writes that were acknowledged, and are on a node that some proxy serves.
fn held_by_served_masters(world: &World, writes: Range<usize>) -> BTreeSet<usize> {
    let served = (0..world.proxies.len()).filter_map(|proxy| world.serves(proxy));
    let held = served.flat_map(|node| world.nodes[node].data()).copied();
    held.filter(|it| writes.contains(it) && world.env.data.writes().is_acknowledged(*it))
        .collect()
}

fn check_nothing_is_overwritten(world: &World, writes: &BTreeSet<usize>) {
    let held = world.nodes.iter().flat_map(|node| node.data()).copied();
    let gone: Vec<_> = writes.difference(&held.collect()).copied().collect();
    assert!(
        gone.is_empty(),
        "the writes {gone:?} from one side of the split are overwritten\n{}",
        world.portrait()
    );
}
