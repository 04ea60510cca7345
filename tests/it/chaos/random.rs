//! Random faults under writers on every proxy, and an audit of what was acknowledged.
//!
//! `scripts/chaos` sets the number of faults and the seed. The seed fixes the schedule of faults,
//! but not how the processes race.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use super::network::{Layout, Network};
use super::refusals::Refusal;
use crate::rig::{Cluster, MASTER, WriteLog, Writer};
use crate::voters::{lost, sole_master, writers_on};

const HOSTS: usize = 3;
/// Faults end on both sides of `down_after`, and in the middle of failovers.
const LASTS_MS_MAX: u64 = 2500;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    /// It restarts without its data.
    KillNode,
    /// It restarts from its AOF.
    CrashNode,
    /// Every node and proxy is killed, and restarts from its disk.
    CrashSite,
    KillHost,
    FreezeNode,
    KillProxy,
    FreezeProxy,
    FreezeObserver,
    Isolate,
    /// What it sends to the next host is dropped, but not the reverse.
    BlockOneWay,
    Switchover,
    /// It turns marks or writes away, and its apps' connections are cut as that ends.
    Refuse(Refusal),
}

/// Only one of these at a time, so that some node with each acknowledged write survives.
const DESTRUCTIVE: [Fault; 3] = [Fault::KillNode, Fault::KillHost, Fault::CrashSite];
const HARMLESS: [Fault; 8] = [
    Fault::CrashNode,
    Fault::FreezeNode,
    Fault::KillProxy,
    Fault::FreezeProxy,
    Fault::FreezeObserver,
    Fault::Isolate,
    Fault::BlockOneWay,
    Fault::Switchover,
];

struct Run {
    writers: Vec<Writer>,
    /// Of writers whose proxy was killed.
    retired: Vec<WriteLog>,
    /// A voter on each host, and then the observers.
    cluster: Cluster,
    network: Network,
}

impl Run {
    fn start(settings: &[(&str, &str)]) -> Self {
        let network = Network::of(HOSTS);
        let cluster = network.cluster(&Layout {
            settings,
            observers: &[0, 1],
            // As by default since Redis 7, only shorter. With no delay, the replicas of a master
            // that restarts empty can copy it before any voter has seen it.
            redis: &[
                "repl-diskless-sync yes",
                "repl-diskless-sync-delay 2",
                "appendonly yes",
                "appendfsync always",
            ],
            ..Layout::default()
        });
        Self {
            writers: writers_on(&cluster.proxies),
            retired: Vec::new(),
            cluster,
            network,
        }
    }

    fn inject(&mut self, fault: Fault, host: usize) {
        let (node, proxy) = (
            &mut self.cluster.nodes[host],
            &mut self.cluster.proxies[host],
        );
        match fault {
            Fault::CrashNode => node.kill(),
            Fault::KillNode | Fault::KillHost => {
                node.kill();
                node.erase_disk();
                if fault == Fault::KillHost {
                    proxy.kill();
                }
            }
            Fault::CrashSite => {
                self.cluster.nodes.iter_mut().for_each(|node| node.kill());
                self.cluster
                    .proxies
                    .iter_mut()
                    .for_each(|proxy| proxy.kill());
            }
            Fault::Refuse(refusal) => refusal.strike(node),
            Fault::FreezeNode => node.freeze(),
            Fault::KillProxy => proxy.kill(),
            Fault::FreezeProxy => proxy.freeze(),
            Fault::FreezeObserver => self.cluster.proxies[HOSTS + host % 2].freeze(),
            Fault::Isolate => self.network.isolate(host),
            Fault::BlockOneWay => self.network.block(host, (host + 1) % HOSTS),
            // It may be refused, if another fault is under way.
            Fault::Switchover => drop(proxy.sentinel(&format!("FAILOVER {MASTER}"))),
        }
    }

    /// Undoes every fault, and waits until writes flow and all nodes have them again.
    fn recover(&mut self) {
        self.network.heal();
        for (node, namespace) in self.cluster.nodes.iter_mut().zip(&self.network.hosts) {
            let _inside = namespace.enter();
            if node.is_running() {
                node.thaw()
            } else {
                node.restart()
            }
        }
        let mut restarted = Vec::new();
        for (index, proxy) in self.cluster.proxies.iter_mut().enumerate() {
            let _inside = self.network.hosts[index % HOSTS].enter();
            if proxy.is_running() {
                proxy.thaw();
            } else {
                proxy.restart();
                restarted.push(index);
            }
        }
        for index in restarted {
            let fresh = Writer::start(self.cluster.proxies[index].client());
            self.retired
                .push(std::mem::replace(&mut self.writers[index], fresh).stop());
        }
        self.writers.iter().for_each(Writer::wait_for_progress);
        sole_master(&mut self.cluster);
        self.cluster.wait_for_append_only_files();
        self.cluster.wait_until_settled(HOSTS);
    }

    /// One fault, or two at once on different hosts. Half of them strike the master's host.
    fn round(&mut self, rng: &mut Rng, faults_left: usize) -> usize {
        let master = self.cluster.master_index();
        let first = match rng.u8(..3) {
            0 => Fault::Refuse(rng.choice(Refusal::ALL).unwrap()),
            _ => rng.choice([&DESTRUCTIVE[..], &HARMLESS].concat()).unwrap(),
        };
        // Only a master refuses. A replica that cannot save would end itself.
        let host = match first {
            Fault::Refuse(_) => master,
            _ => (master + rng.choice([0, 0, 1, 2]).unwrap()) % HOSTS,
        };
        let second = (
            rng.choice(HARMLESS).unwrap(),
            (host + rng.usize(1..HOSTS)) % HOSTS,
        );
        let count = if rng.u8(..3) == 0 && first != Fault::CrashSite {
            faults_left.min(2)
        } else {
            1
        };
        for (fault, host) in [(first, host), second].into_iter().take(count) {
            let lasts = Duration::from_millis(rng.u64(..LASTS_MS_MAX));
            println!("{fault:?} on host {host} (the master was on {master}), then {lasts:?}");
            self.inject(fault, host);
            sleep(lasts);
        }
        self.recover();
        count
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

#[test]
#[ignore = "needs network namespaces"]
fn random_faults_lose_and_double_no_acknowledged_write() {
    let (faults, seed) = (setting("CHAOS_FAULTS", 4), setting("CHAOS_SEED", 1));
    println!("{faults} faults, seed {seed}");
    let mut rng = Rng::with_seed(seed);
    let settings: &[_] = match seed % 4 {
        0 => &[
            ("master.durability", "replicated"),
            ("master.in_doubt", "error"),
        ],
        _ => &[],
    };
    println!("settings: {settings:?}");
    let mut run = Run::start(settings);
    let mut faults_left = usize::try_from(faults).unwrap();
    while faults_left > 0 {
        faults_left -= run.round(&mut rng, faults_left);
    }

    let mut tallies = run.retired;
    tallies.extend(run.writers.into_iter().map(Writer::stop));
    let master = run.cluster.master();
    let sum = |count: &dyn Fn(&WriteLog) -> usize| tallies.iter().map(count).sum::<usize>();
    let (lost, doubled) = (
        lost(&tallies, master),
        sum(&|it| it.doubled(&mut master.client())),
    );
    println!(
        "epoch {}: {} writes acknowledged, {} answered with an error, {lost} lost, {doubled} doubled",
        run.cluster.proxies[0].status()["config_epoch"],
        sum(&|it| it.acknowledged.len()),
        sum(&|it| it.errors.len()),
    );
    assert_eq!((lost, doubled), (0, 0));
}
