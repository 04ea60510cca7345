//! What a request costs: `redis-benchmark` through each proxy in turn, against one Redis.

use crate::load::{Load, take_turns};
use crate::peers::Peer;
use crate::rig::{ProxyConfig, Redis};
use crate::sample::Sample;

const fn load(clients: u32, depth: u32, value_bytes: u32, requests: u32) -> Load {
    Load {
        clients,
        depth,
        value_bytes,
        requests,
        ..Load::USUAL
    }
}

const WORKLOADS: [(&str, Load); 5] = [
    ("1 client", load(1, 1, 64, 10_000)),
    ("50 clients", load(50, 1, 64, 100_000)),
    ("50 clients, pipelines of 16", load(50, 16, 64, 800_000)),
    ("1,000 clients", load(1000, 1, 64, 100_000)),
    ("20 clients, 64 KiB values", load(20, 1, 65_536, 15_000)),
];

pub struct Row {
    pub workload: &'static str,
    pub proxy: &'static str,
    pub cpu_us: f64,
}

pub fn compare(rounds: usize) -> Vec<Row> {
    println!(
        "| Workload | Through | 1,000 requests/s | p99, ms | Proxy CPU a request, µs | Memory, MiB |"
    );
    println!("|---|---|---|---|---|---|");
    WORKLOADS
        .iter()
        .flat_map(|(workload, load)| compare_on(workload, load, rounds))
        .collect()
}

fn compare_on(workload: &'static str, load: &Load, rounds: usize) -> Vec<Row> {
    let node = Redis::start(&[]);
    let standfast = ProxyConfig::new(node.address)
        .set("master.down_after", "5s")
        .start();
    standfast.client().call("PING");
    let peers = [
        ("HAProxy", Some(Peer::haproxy(&[node.address]))),
        ("twemproxy", Some(Peer::twemproxy(node.address))),
        ("predixy", Peer::predixy(node.address)),
    ];
    let mut entrants = vec![("direct", node.address, None)];
    entrants.extend(peers.iter().filter_map(|(name, peer)| {
        peer.as_ref()
            .map(|peer| (*name, peer.address, Some(&peer.process)))
    }));
    entrants.push(("standfast", standfast.config.app, Some(&*standfast)));

    let runs = take_turns(rounds, &entrants, |(_, address, process)| {
        load.run(*address, *process)
    });
    let mut rows = Vec::new();
    for ((proxy, _, process), runs) in entrants.into_iter().zip(&runs) {
        let rate = Sample::of(runs, |run| run.per_second / 1000.0);
        let p99 = Sample::of(runs, |run| run.p99_ms);
        let cpu = Sample::of(runs, |run| run.cpu_us);
        let memory = Sample::of(runs, |run| run.resident_mib).median();
        let cost = process.map_or("|".into(), |_| format!("{cpu:.2} | {memory:.1}"));
        println!("| {workload} | {proxy} | {rate:.1} | {p99:.2} | {cost} |");
        rows.extend(process.map(|_| Row {
            workload,
            proxy,
            cpu_us: cpu.median(),
        }));
    }
    rows
}
