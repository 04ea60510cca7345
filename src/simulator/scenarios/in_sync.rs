//! The in-sync set: who is waited for, and the order in which that changes.

use super::{AOF, RDB, in_sync, running};
use crate::config::{Address, Durability};
use crate::engine::{Refusal, Request};
use crate::simulator::disk::Exit;
use crate::simulator::disk::{Fsync, Persistence};
use crate::simulator::fault::Fault;
use crate::simulator::layout::{Layout, NAME, Party, ms, node_address};
use crate::simulator::world::World;

const OBSERVER: usize = 3;

impl World {
    /// The nodes that a proxy counts, and how many of them it waits for.
    fn awaited_by(&self, proxy: usize) -> (Vec<usize>, usize) {
        let route = self.proxies[proxy].route();
        let is_counted = |&node: &usize| route.acknowledgers.concat().contains(&node_address(node));
        let nodes = (0..self.nodes.len()).filter(is_counted);
        (nodes.collect(), route.acks_needed)
    }

    #[track_caller]
    fn await_set(&mut self, nodes: &[usize], limit_ms: u64) {
        let wanted = (nodes.to_vec(), nodes.len().min(1));
        self.run_until("every proxy has the set", ms(limit_ms), |world| {
            let mut running = (0..world.proxies.len()).filter(|&it| world.proxies[it].is_running());
            running.all(|proxy| world.awaited_by(proxy) == wanted)
        });
    }

    #[track_caller]
    fn await_writes(&mut self, limit_ms: u64) {
        let before = self.acknowledged_writes();
        self.run_until("writes are acknowledged", ms(limit_ms), |world| {
            world.acknowledged_writes() > before + 2
        });
    }

    #[track_caller]
    fn replace_without_loss(&mut self, old: usize) -> usize {
        let (master, _) = self.replace(old);
        self.check_nothing_is_lost(master);
        master
    }

    fn cut_off_from_voters(&mut self, proxy: usize) -> Fault {
        let from = (0..3)
            .filter(|&it| it != proxy)
            .map(|it| self.proxy_host(it));
        let (host, from) = (self.proxy_host(proxy), from.collect());
        self.inject(Fault::Sever { host, from })
    }
}

#[test]
fn a_lone_redis_waits_for_nobody_and_that_is_no_finding() {
    let world = in_sync(1);
    assert_eq!(world.awaited_by(OBSERVER), (vec![], 0));
    assert_eq!(world.proxies[0].status().findings, []);
}

#[test]
fn the_only_proxy_waits_for_a_replica_and_goes_on_without_it() {
    let mut layout = Layout::new(2, 1);
    layout.master.durability = Durability::InSync;
    let mut world = World::new(layout, 1);
    world.proxy(0).start();
    world.await_writes(2000);
    world.await_set(&[1], 0);
    world.inject(Fault::crash(1));
    world.await_set(&[], 100);
}

#[test]
fn a_pair_of_hosts_goes_on_when_the_replicas_host_dies() {
    let mut layout = Layout::new(2, 2);
    layout.master.durability = Durability::InSync;
    let mut world = running(layout);
    world.inject(Fault::kill_proxy(1));
    world.inject(Fault::FreezeNode(1));
    world.await_set(&[], 1500);
    world.await_writes(1000);
}

#[test]
fn a_replica_that_stops_leaves_at_once_and_a_silent_one_after_down_after() {
    let mut world = in_sync(3);
    world.await_set(&[1, 2], 0);
    world.inject(Fault::crash(1));
    world.await_set(&[2], 50);
    let freeze = world.inject(Fault::FreezeNode(2));
    world.run_for(ms(900));
    world.await_set(&[2], 0);
    world.await_set(&[], 600);
    world.assert_problem(0, "no replica is in sync");
    world.await_writes(500);
    world.heal(freeze);
    world.await_set(&[2], 2000);
}

#[test]
fn a_replica_of_priority_zero_is_never_waited_for() {
    let mut world = in_sync(3);
    world.nodes[2].priority = 0;
    world.await_set(&[1], 600);
}

#[test]
fn the_last_node_takes_over_soon_after_another_replica_has_gone() {
    for (fault, after_ms) in [
        (Fault::restart(2, Exit::Crash), 100),
        (Fault::FreezeNode(2), 4000),
    ] {
        let mut world = in_sync(3).with(AOF);
        world.inject(fault);
        world.run_for(ms(after_ms));
        world.inject(Fault::FreezeNode(0));
        assert_eq!(world.replace_without_loss(0), 1);
        world.await_writes(1000);
    }
}

#[test]
fn a_member_that_may_hold_a_write_is_waited_for_only_while_it_can_bring_it_back() {
    for (keeps_disk, fault) in [
        (false, Fault::FreezeNode(2)),
        (true, Fault::restart(2, Exit::Crash)),
        (false, Fault::crash(2)),
    ] {
        let mut world = if keeps_disk {
            in_sync(3).with(AOF)
        } else {
            in_sync(3)
        };
        let can_return = keeps_disk || matches!(fault, Fault::FreezeNode(_));
        let lag = world.inject(Fault::Lag {
            node: 1,
            by: ms(400),
        });
        world.run_for(ms(500));
        let away = world.inject(fault);
        world.inject(Fault::crash(0));
        world.heal(lag);
        if can_return {
            world.run_for(ms(10_000));
            world.assert_problem(0, "waiting for 10.0.0.2:6379 to come back");
            world.heal(away);
        }
        world.replace_without_loss(0);
    }
}

#[test]
fn a_master_that_has_been_alone_is_not_replaced_by_a_replica_that_lacks_its_writes() {
    let mut world = in_sync(2);
    let cut = world.inject(Fault::Sever {
        host: 0,
        from: vec![1],
    });
    world.await_set(&[], 2000);
    world.await_writes(1000);
    let freeze = world.inject(Fault::FreezeNode(0));
    world.heal(cut);
    world.run_for(ms(10_000));
    world.assert_problem(0, "waiting for 10.0.0.0:6379 to come back");
    world.heal(freeze);
    world.await_set(&[1], 5000);
    world.check_nothing_is_lost(0);
}

#[test]
fn a_master_that_refuses_connections_is_replaced_at_once_though_it_was_ahead() {
    let mut layout = Layout::new(3, 3);
    (layout.master.durability, layout.master.failover_on_stop) = (Durability::InSync, true);
    let mut world = running(layout).with(AOF);
    for node in [1, 2] {
        world.inject(Fault::Lag { node, by: ms(300) });
    }
    world.run_for(ms(500));
    world.inject(Fault::restart(0, Exit::Crash));
    let (master, took) = world.replace(0);
    assert!(took < ms(100), "{took:?}");
    world.check_nothing_is_lost(master);
}

#[test]
fn the_master_may_die_at_any_moment_after_a_node_has_come_back() {
    for durability in [Durability::InSync, Durability::Replicated] {
        for (away_ms, back_ms) in [50, 3000]
            .into_iter()
            .flat_map(|away| [0, 5, 30, 100, 300, 1000].map(|back| (away, back)))
        {
            let mut layout = Layout::new(3, 3);
            layout.master.durability = durability;
            let mut world = running(layout).with(RDB);
            let restart = world.inject(Fault::restart(2, Exit::Crash));
            world.run_for(ms(away_ms));
            world.heal(restart);
            world.run_for(ms(back_ms));
            world.inject(Fault::FreezeNode(0));
            world.replace_without_loss(0);
        }
    }
}

#[test]
fn replicas_that_restart_in_turn_never_leave_the_master_alone() {
    let mut world = in_sync(3).with(RDB);
    for node in [1, 2, 1] {
        let restart = world.inject(Fault::restart(node, Exit::Shutdown));
        world.await_writes(300);
        world.run_for(ms(1000));
        world.heal(restart);
        world.run_until("it follows", ms(1000), |world| {
            assert!(world.awaited_by(OBSERVER).1 > 0);
            world.nodes[node].source().is_some()
        });
    }
}

#[test]
fn a_plain_failover_needs_a_majority() {
    let mut world = in_sync(3);
    world.inject(Fault::partition([1, world.proxy_host(0)]));
    world.run_for(ms(1200));
    assert_eq!(world.fail_over(0, None), Err(Refusal::NoQuorum));
}

#[test]
fn writes_go_on_after_a_failover_that_was_forced_without_a_majority() {
    let mut world = in_sync(3);
    for fault in [
        Fault::kill_proxy(1),
        Fault::kill_proxy(2),
        Fault::crash(0),
        Fault::crash(2),
    ] {
        world.inject(fault);
    }
    world.run_for(ms(2000));
    world.force(0, 1).unwrap();
    world.await_writes(3000);
}

#[test]
fn a_replica_is_not_counted_before_half_of_the_voters_have_it_on_disk() {
    let mut world = in_sync(3);
    let restart = world.inject(Fault::crash(2));
    world.run_for(ms(3000));
    let full = [0, 1].map(|voter| world.inject(Fault::FillDisk(voter)));
    world.heal(restart);
    world.run_for(ms(3000));
    world.await_set(&[1], 0);
    full.into_iter().for_each(|fault| world.heal(fault));
    world.await_set(&[1, 2], 2000);
}

#[test]
fn the_master_does_not_go_on_alone_before_half_of_the_voters_have_that_on_disk() {
    let mut world = in_sync(2);
    let full = [0, 1].map(|voter| world.inject(Fault::FillDisk(voter)));
    world.inject(Fault::crash(1));
    world.run_for(ms(3000));
    (0..=OBSERVER).for_each(|proxy| assert_eq!(world.awaited_by(proxy).1, 1));
    full.into_iter().for_each(|fault| world.heal(fault));
    world.await_set(&[], 2000);
}

#[test]
fn a_voter_that_has_promised_its_record_to_a_leader_grants_nothing_more() {
    let mut world = in_sync(2);
    for voter in 0..3 {
        let request = Request::IsMasterDown {
            address: node_address(0),
            epoch: 1,
            candidate: Some("absent".to_owned()),
        };
        world.ask(voter, request).unwrap();
    }
    world.inject(Fault::crash(1));
    world.await_set(&[], 3000);
    assert_eq!(world.proxies[0].status().config_epoch, 2);
}

#[test]
fn a_switchover_that_failed_earlier_does_not_keep_half_of_the_voters_from_going_on() {
    let mut layout = Layout::new(2, 2);
    layout.master.durability = Durability::InSync;
    let mut world = running(layout);
    let lag = world.inject(Fault::Lag {
        node: 1,
        by: ms(10_000),
    });
    world.run_for(ms(200));
    world.fail_over(0, None).unwrap();
    world.await_event("-failover-abort-slave-timeout");
    world.heal(lag);
    world.run_for(ms(5000));
    world.await_set(&[1], 0);
    world.inject(Fault::kill_proxy(1));
    world.inject(Fault::crash(1));
    world.await_set(&[], 100);
}

#[test]
fn a_master_that_is_alone_restarts_without_its_silent_replica() {
    for (alone_ms, how) in [(2000, Exit::Shutdown), (10_000, Exit::DiskLost)] {
        let mut world = in_sync(2).with(RDB);
        world.inject(Fault::partition([1]));
        world.run_for(ms(alone_ms));
        let restart = world.inject(Fault::restart(0, how));
        world.heal(restart);
        world.run_until("it is served", ms(6000), |world| world.serves(0) == Some(0));
    }
}

#[test]
fn a_master_whose_disk_has_lost_writes_waits_for_the_replica_that_it_had_left_behind() {
    let mut world = in_sync(2).with(Persistence::Aof(Fsync::No));
    world.run_for(ms(20_000));
    world.nodes[0].save();
    world.run_for(ms(1000));
    world.inject(Fault::Lag {
        node: 1,
        by: ms(60_000),
    });
    world.await_set(&[], 3000);
    let cut = world.inject(Fault::partition([1]));
    let restart = world.inject(Fault::restart(0, Exit::PowerCut));
    world.heal(restart);
    world.run_for(ms(3000));
    world.assert_problem(0, "waiting for 10.0.0.1:6379 to come back");
    world.heal(cut);
    world.run_until("a master", ms(5000), |world| world.serves(0).is_some());
}

#[test]
fn a_replica_that_has_just_left_the_set_does_not_win_against_the_masters_snapshot() {
    let mut layout = Layout::new(3, 3);
    (layout.master.durability, layout.master.down_after) = (Durability::InSync, ms(400));
    let mut world = running(layout).with(Persistence::Snapshots {
        master_keeps_id: false,
    });
    let cut = world.inject(Fault::partition([1]));
    world.run_for(ms(1250));
    let away = [0, 1, 2].map(|proxy| world.inject(Fault::StallProxy(proxy)));
    let restart = world.inject(Fault::restart(0, Exit::Shutdown));
    world.heal(restart);
    world.run_until("the other replica copies it", ms(2000), |world| {
        world.nodes[2].position().id == world.nodes[0].position().id
    });
    world.inject(Fault::Cut { from: 1, to: 0 });
    world.heal(cut);
    away.into_iter().for_each(|it| world.heal(it));
    world.await_event("-hold");
    assert_eq!(world.count_events("+switch-master"), 0);
    world.check_nothing_is_lost(0);
}

#[test]
fn a_node_that_has_left_the_set_changes_no_choice() {
    let mut world = in_sync(4).with(AOF);
    world.inject(Fault::partition([3]));
    world.run_for(ms(11_000));
    world.inject(Fault::Lag {
        node: 2,
        by: ms(150),
    });
    world.run_for(ms(700));
    let crashes = [0, 1].map(|node| world.inject(Fault::restart(node, Exit::Crash)));
    crashes.into_iter().for_each(|crash| world.heal(crash));
    world.run_until("a master", ms(1000), |world| world.serves(0).is_some());
    assert_eq!(world.serves(0), Some(0));
}

#[test]
fn a_replica_behind_address_translation_is_still_promoted_and_that_is_a_finding() {
    let mut layout = Layout::new(2, 3);
    layout.master.durability = Durability::InSync;
    layout.master.nodes.push(node_address(1));
    let mut world = World::new(layout, 1);
    world.nodes[1].announced = Some(Address::new("172.17.0.2", 6379));
    world.env.data.lossless = false;
    (0..3).for_each(|proxy| world.proxy(proxy).start());
    world.run_for(ms(3000));
    world.assert_problem(0, "replica-announce-ip");
    world.await_writes(500);
    world.inject(Fault::FreezeNode(0));
    assert_eq!(world.replace(0).0, 1);
}

#[test]
fn a_sync_tool_does_not_make_a_replica_that_has_just_joined_look_translated() {
    let mut world = in_sync(2).with(RDB);
    world.nodes[0].feeds_a_tool = true;
    let away = world.inject(Fault::crash(1));
    world.await_set(&[], 3000);
    let voters = [0, 1, 2].map(|it| world.inject(Fault::kill_proxy(it)));
    voters.into_iter().for_each(|it| world.heal(it));
    world.run_for(ms(3000));
    // The master dies before any voter has asked it about the replica.
    for voter in 0..3 {
        let (from, to) = (world.env.layout.host(Party::Proxy(voter)), 0);
        world.inject(Fault::Cut { from, to });
    }
    world.heal(away);
    world.run_for(ms(400));
    world.inject(Fault::restart(0, Exit::Shutdown));
    world.run_for(ms(5000));
    world.assert_problem(0, "waiting for 10.0.0.0:6379 to come back");
}

#[test]
fn a_proxy_that_hears_no_voter_stops_going_on_alone_when_a_replica_turns_up() {
    let mut layout = Layout::new(2, 3);
    (layout.master.durability, layout.observers) = (Durability::InSync, 1);
    let mut world = World::new(layout, 1);
    let absence = world.inject(Fault::crash(1));
    (0..=OBSERVER).for_each(|proxy| world.proxy(proxy).start());
    world.run_for(ms(3000));
    world.cut_off_from_voters(OBSERVER);
    world.inject(Fault::Sever {
        host: world.proxy_host(OBSERVER),
        from: vec![1],
    });
    world.run_for(ms(3000));
    assert_eq!(world.awaited_by(OBSERVER), (vec![], 0));
    world.heal(absence);
    world.run_for(ms(2000));
    assert_eq!(world.awaited_by(OBSERVER), (vec![], 1));
}

/// The observer has not heard that node 2 is out, and takes its word for writes that node 1 lacks.
#[test]
fn a_replica_stays_a_member_for_as_long_as_some_proxy_may_count_it() {
    let mut world = in_sync(3);
    world.cut_off_from_voters(OBSERVER);
    world.nodes[2].priority = 0;
    world.inject(Fault::Cut {
        from: world.proxy_host(OBSERVER),
        to: 1,
    });
    world.run_for(ms(600));
    assert_eq!(world.awaited_by(0).0, [1]);
    assert_eq!(world.awaited_by(OBSERVER), (vec![1, 2], 1));
    world.inject(Fault::Sever {
        host: 0,
        from: vec![1],
    });
    world.run_for(ms(300));
    world.inject(Fault::FreezeNode(2));
    world.inject(Fault::crash(0));
    world.run_for(ms(5000));
    world.assert_problem(0, "waiting for 10.0.0.2:6379 to come back");
}

/// The observer has not heard that the replica is back, and still waits for nobody.
#[test]
fn the_master_counts_as_alone_for_as_long_as_some_proxy_may_take_it_to_be() {
    let mut world = in_sync(2);
    let restart = world.inject(Fault::crash(1));
    world.await_set(&[], 200);
    world.cut_off_from_voters(OBSERVER);
    world.heal(restart);
    world.run_until("the voters count it", ms(800), |world| {
        world.awaited_by(0).0 == [1]
    });
    world.run_for(ms(300));
    assert_eq!(world.awaited_by(OBSERVER), (vec![], 0));
    world.inject(Fault::Sever {
        host: 0,
        from: vec![1],
    });
    world.run_for(ms(200));
    world.inject(Fault::FreezeNode(0));
    world.run_for(ms(5000));
    world.assert_problem(0, "waiting for 10.0.0.0:6379 to come back");
}

#[test]
fn a_proxy_that_hears_no_voter_waits_for_every_replica() {
    let mut world = in_sync(3);
    world.cut_off_from_voters(OBSERVER);
    world.run_for(ms(2100));
    assert_eq!(world.awaited_by(OBSERVER), (vec![1, 2], 2));
}

#[test]
fn a_voter_that_has_lost_its_state_vouches_for_what_it_may_have_granted() {
    let mut world = in_sync(2);
    world.inject(Fault::Sever {
        host: 0,
        from: vec![1],
    });
    world.await_set(&[], 2000);
    world.await_writes(1000);
    world.inject(Fault::FreezeNode(0));
    for proxy in [0, 1] {
        let kill = world.inject(Fault::KillProxy {
            proxy,
            loses_state: true,
        });
        world.heal(kill);
        world.run_for(ms(3000));
    }
    world.run_for(ms(10_000));
    assert_eq!(world.count_events("+promoted-slave"), 0);
}

#[test]
fn an_operator_can_give_up_a_member_that_is_gone_for_good() {
    let mut world = in_sync(3);
    world.inject(Fault::FreezeNode(2));
    world.inject(Fault::crash(0));
    world.run_for(ms(3000));
    let master = NAME.to_owned();
    world.ask(0, Request::Reset { master }).unwrap();
    assert_eq!(world.replace(0).0, 1);
}

/// Each fault lasts until writes are acknowledged again, so none is merely outlasted.
#[test]
fn no_single_fault_loses_a_write_or_stops_them_for_long() {
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let nodes = random.usize(2..=4);
        let mut world = in_sync(nodes).with([AOF, RDB][random.usize(..2)]);
        for _ in 0..5 {
            let (node, voter) = (random.usize(..nodes), random.usize(..3));
            let fault = world.inject(match random.u8(..7) {
                0 => Fault::crash(node),
                1 => Fault::restart(node, Exit::PowerCut),
                2 => Fault::FreezeNode(node),
                3 => Fault::partition([node, world.proxy_host(voter)]),
                4 => Fault::Lag { node, by: ms(3000) },
                5 => Fault::FailCopies(node),
                _ => Fault::kill_proxy(voter),
            });
            world.run_for(ms(1500));
            world.await_writes(1500);
            world.heal(fault);
            world.run_for(ms(7000));
            world.check_nothing_is_lost(world.agreed_master().unwrap());
        }
    }
}

#[test]
fn a_voter_that_is_cut_off_just_after_a_start_without_state_does_not_go_on_alone() {
    let mut world = in_sync(2);
    let kill = world.inject(Fault::KillProxy {
        proxy: 0,
        loses_state: true,
    });
    let voters = world.cut_off_from_voters(0);
    world.heal(kill);
    world.run_for(ms(50));
    world.inject(Fault::partition([0, world.proxy_host(0)]));
    world.heal(voters);
    world.run_for(ms(5000));
    assert_eq!((world.serves(0), world.serves(1)), (None, Some(1)));
}

#[test]
fn a_master_that_was_alone_keeps_its_aof_over_a_replica_that_is_never_waited_for() {
    let mut world = in_sync(3).with(AOF);
    world.nodes[2].priority = 0;
    world.inject(Fault::crash(1));
    world.await_set(&[], 1000);
    world.inject(Fault::Lag {
        node: 2,
        by: ms(150),
    });
    world.run_for(ms(700));
    let crash = world.inject(Fault::restart(0, Exit::Crash));
    let data = world.nodes[0].data().to_vec();
    world.heal(crash);
    world.run_until("it is served", ms(1000), |world| world.serves(0) == Some(0));
    assert!(world.nodes[0].data().starts_with(&data));
}

#[test]
fn the_master_can_be_replaced_as_soon_as_no_problem_is_shown() {
    let mut world = in_sync(2).with(AOF);
    let restart = world.inject(Fault::restart(1, Exit::Crash));
    world.run_for(ms(1000));
    world.heal(restart);
    world.run_until("all is well", ms(4000), |world| {
        world.proxies.iter().all(|it| it.problems().is_empty())
    });
    world.inject(Fault::FreezeNode(0));
    world.replace_without_loss(0);
}
