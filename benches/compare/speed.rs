//! What an operation costs: the same work through each proxy in turn, against a master with two replicas.

use std::net::SocketAddr;

use crate::apps::App;
use crate::load::{Load, Run, Work, take_turns};
use crate::peers::Peer;
use crate::rig::Cluster;
use crate::sample::Sample;

enum Workload {
    Plain(Load),
    App(App),
}

const fn plain(clients: u32, depth: u32, value_bytes: u32, requests: u32) -> Workload {
    Workload::Plain(Load {
        clients,
        depth,
        value_bytes,
        requests,
        ..Load::USUAL
    })
}

const WORKLOADS: [(&str, Workload); 8] = [
    ("1 client", plain(1, 1, 64, 8000)),
    ("50 clients", plain(50, 1, 64, 60_000)),
    ("50 clients, pipelines of 16", plain(50, 16, 64, 500_000)),
    ("1,000 clients", plain(1000, 1, 64, 50_000)),
    ("20 clients, 64 KiB values", plain(20, 1, 65_536, 12_000)),
    (
        "50 clients, transactions",
        Workload::App(App::Transactions {
            clients: 50,
            each: 1000,
        }),
    ),
    (
        "200 subscribers",
        Workload::App(App::Fanout {
            subscribers: 200,
            messages: 400,
        }),
    ),
    (
        "A connection a request",
        Workload::App(App::Churn { connections: 2000 }),
    ),
];

pub struct Row {
    pub workload: &'static str,
    pub proxy: &'static str,
    pub cpu_us: f64,
}

impl Workload {
    fn run(&self, address: SocketAddr) -> Work {
        match self {
            Self::Plain(load) => load.run(address),
            Self::App(app) => app.run(address),
        }
    }
}

pub fn compare(rounds: usize) -> Vec<Row> {
    print_heading();
    WORKLOADS
        .iter()
        .flat_map(|(name, workload)| compare_on(name, workload, rounds))
        .collect()
}

pub fn print_heading() {
    println!(
        "\n| Workload | Through | 1,000 operations/s | p99, ms | Redis CPU, µs | Proxy CPU, µs | Memory, MiB |"
    );
    println!("|---|---|---|---|---|---|---|");
}

pub fn print_row(workload: &str, through: &str, runs: &[Run]) {
    let rate = Sample::of(runs, |run| run.per_second / 1000.0);
    let p99 = Sample::of(runs, |run| run.p99_ms).median();
    let (redis, cpu) = (
        Sample::of(runs, |run| run.redis_us),
        Sample::of(runs, |run| run.cpu_us),
    );
    let memory = Sample::of(runs, |run| run.resident_mib).median();
    let cost = if memory > 0.0 {
        format!("{cpu:.2} | {memory:.1}")
    } else {
        "|".into()
    };
    println!("| {workload} | {through} | {rate:.1} | {p99:.2} | {redis:.2} | {cost} |");
}

fn compare_on(name: &'static str, workload: &Workload, rounds: usize) -> Vec<Row> {
    let cluster = Cluster::of(3, 1)
        .set("master.down_after", "3s")
        .set("master.subscriptions", "shared")
        .start();
    let (node, standfast) = (&cluster.nodes[0], &cluster.proxies[0]);
    standfast.client().call("PING");
    // twemproxy has no MULTI, SUBSCRIBE or SELECT.
    let is_plain = matches!(workload, Workload::Plain(_));
    let peers = [
        ("HAProxy", Some(Peer::haproxy(&[node.address]))),
        ("twemproxy", is_plain.then(|| Peer::twemproxy(node.address))),
        ("predixy", Peer::predixy(node.address)),
    ];
    let mut entrants = vec![("direct", node.address, None)];
    entrants.extend(peers.iter().filter_map(|(name, peer)| {
        peer.as_ref()
            .map(|peer| (*name, peer.address, Some(&peer.process)))
    }));
    entrants.push(("standfast", standfast.config.app, Some(&**standfast)));

    let runs = take_turns(rounds, &entrants, |(_, address, process)| {
        Run::measure(*process, Some(node), || workload.run(*address))
    });
    let mut rows = Vec::new();
    for ((proxy, _, process), runs) in entrants.into_iter().zip(&runs) {
        print_row(name, proxy, runs);
        let cpu_us = Sample::of(runs, |run| run.cpu_us).median();
        rows.extend(process.map(|_| Row {
            workload: name,
            proxy,
            cpu_us,
        }));
    }
    rows
}
