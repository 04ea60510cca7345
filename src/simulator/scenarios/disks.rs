//! A second failure, after which the keys on a node's disk are the only sign of how far it got.

use super::{AOF, in_sync, replicated};
use crate::simulator::disk::{Exit, Fsync, Image, Persistence};
use crate::simulator::fault::Fault;
use crate::simulator::layout::ms;
use crate::simulator::world::World;

const UNSYNCED_AOF: Persistence = Persistence::Aof(Fsync::No);

impl World {
    /// The node's disk lacks its last writes, but too few for that to stand out.
    fn cut_power_before_sync(&mut self, node: usize) -> Fault {
        let mut data = self.nodes[node].data().to_vec();
        data.truncate(data.len() - 6);
        let position = None;
        self.nodes[node].disk.save(Image { data, position });
        self.inject(Fault::restart(node, Exit::PowerCut))
    }

    /// Brings nodes back from `faults`, and returns the master that all then serve.
    #[track_caller]
    fn recover_from<const N: usize>(&mut self, faults: [Fault; N]) -> usize {
        self.run_for(ms(1500));
        faults.into_iter().for_each(|fault| self.heal(fault));
        self.run_until("a master", ms(5000), |it| it.agreed_master().is_some());
        self.agreed_master().unwrap()
    }
}

#[test]
fn what_a_deposed_master_has_run_since_does_not_outweigh_its_successors_disk() {
    let mut world = in_sync(2).with(UNSYNCED_AOF);
    let freeze = world.inject(Fault::FreezeNode(0));
    world.replace(0);
    world.run_for(ms(1000));
    world.nodes[1].save();
    let synced = world.nodes[1].data().to_vec();
    world.run_for(ms(1000));
    let power_cut = world.inject(Fault::restart(1, Exit::PowerCut));
    world.nodes[0].apply(&vec![synced[0]; synced.len()]);
    world.heal(freeze);
    assert_eq!(world.recover_from([power_cut]), 1);
    assert!(world.nodes[1].data().starts_with(&synced));
}

#[test]
fn a_leader_that_has_lost_its_state_knows_that_a_deposed_master_has_lost_nothing() {
    for forgetful in [&[0, 1][..], &[1, 2], &[0, 1, 2]] {
        let mut world = replicated(2).with(UNSYNCED_AOF);
        (0..3).for_each(|it| drop(world.inject(Fault::Idle(it))));
        let cut = world.inject(Fault::partition([0]));
        world.await_event("+failover-end");
        world.run_for(ms(500));
        for &proxy in forgetful {
            let kill = world.inject(Fault::KillProxy {
                proxy,
                loses_state: true,
            });
            world.heal(kill);
            world.run_for(ms(3000));
        }
        let power_cut = world.cut_power_before_sync(1);
        assert_eq!(world.recover_from([power_cut, cut]), 0);
        world.check_nothing_is_lost(0);
    }
}

#[test]
fn a_member_that_stopped_with_the_master_brings_back_what_a_running_replica_lacks() {
    let mut world = in_sync(3).with(AOF);
    let cut = world.inject(Fault::Sever {
        host: 1,
        from: vec![0],
    });
    world.run_until("the replica lacks a write", ms(200), |it| {
        !it.missing_on(1).is_empty()
    });
    let [master, member] =
        [Fault::crash(0), Fault::restart(2, Exit::Shutdown)].map(|it| world.inject(it));
    world.run_for(ms(500));
    world.heal(member);
    assert_eq!(world.recover_from([master, cut]), 2);
    world.check_nothing_is_lost(2);
}

#[test]
fn a_master_that_is_back_from_its_aof_waits_for_a_member_that_may_still_run() {
    for voters_restart in [false, true] {
        for mut world in [in_sync(2), replicated(2)].map(|it| it.with(UNSYNCED_AOF)) {
            let cut = world.inject(Fault::partition([1]));
            for proxy in (0..3).filter(|_| voters_restart) {
                let kill = world.inject(Fault::kill_proxy(proxy));
                world.heal(kill);
                world.run_for(ms(50));
            }
            let power_cut = world.cut_power_before_sync(0);
            world.heal(power_cut);
            world.run_for(ms(10_000));
            assert_eq!(world.serves(0), None);
            assert_eq!(world.recover_from([cut]), 1);
            world.check_nothing_is_lost(1);
        }
    }
}
