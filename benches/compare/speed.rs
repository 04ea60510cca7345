//! What a request costs: `redis-benchmark` through each proxy in turn, against one Redis.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use crate::peers::Peer;
use crate::rig::{Process, ProxyConfig, Redis};
use crate::sample::Sample;

struct Workload {
    name: &'static str,
    clients: u32,
    depth: u32,
    value_bytes: u32,
    /// Of SET, and as many of GET.
    requests: u32,
}

const fn workload(
    name: &'static str,
    clients: u32,
    depth: u32,
    value_bytes: u32,
    requests: u32,
) -> Workload {
    Workload {
        name,
        clients,
        depth,
        value_bytes,
        requests,
    }
}

const WORKLOADS: [Workload; 5] = [
    workload("1 client", 1, 1, 64, 10_000),
    workload("50 clients", 50, 1, 64, 60_000),
    workload("50 clients, pipelines of 16", 50, 16, 64, 480_000),
    workload("1,000 clients", 1000, 1, 64, 50_000),
    workload("20 clients, 64 KiB values", 20, 1, 65_536, 15_000),
];

struct Run {
    per_second: f64,
    p99_ms: f64,
    cpu_us: f64,
    resident_mib: f64,
}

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
        .flat_map(|workload| compare_on(workload, rounds))
        .collect()
}

fn compare_on(workload: &Workload, rounds: usize) -> Vec<Row> {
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

    // Taking turns spreads the machine's drift evenly.
    let mut runs: Vec<Vec<Run>> = entrants.iter().map(|_| Vec::new()).collect();
    for _ in 0..rounds {
        for ((_, address, process), runs) in entrants.iter().zip(&mut runs) {
            runs.push(run(workload, *address, *process));
        }
    }
    let mut rows = Vec::new();
    for ((proxy, _, process), runs) in entrants.into_iter().zip(&runs) {
        let (rate, p99) = (
            Sample::of(runs, |run| run.per_second / 1000.0),
            Sample::of(runs, |run| run.p99_ms),
        );
        let (cpu, memory) = (
            Sample::of(runs, |run| run.cpu_us),
            Sample::of(runs, |run| run.resident_mib),
        );
        let cost = process.map_or("| ".into(), |_| {
            format!("{cpu:.2} | {:.1}", memory.median())
        });
        println!(
            "| {} | {proxy} | {rate:.0} | {p99:.2} | {cost} |",
            workload.name
        );
        rows.extend(process.map(|_| Row {
            workload: workload.name,
            proxy,
            cpu_us: cpu.median(),
        }));
    }
    rows
}

fn run(workload: &Workload, address: SocketAddr, proxy: Option<&Process>) -> Run {
    let mut command = Command::new("redis-benchmark");
    command.args(["--csv", "-t", "set,get", "-h", "127.0.0.1"]);
    let options = [
        ("-p", address.port().into()),
        ("-c", workload.clients),
        ("-P", workload.depth),
        ("-d", workload.value_bytes),
        ("-n", workload.requests),
    ];
    for (option, value) in options {
        command.arg(option).arg(value.to_string());
    }
    let before = proxy.map_or(0.0, cpu_us);
    let output = command.output().expect("redis-benchmark is installed");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let report = String::from_utf8(output.stdout).unwrap();
    let seconds_a_request: f64 = column(&report, "rps").map(f64::recip).sum::<f64>() / 2.0;
    Run {
        per_second: seconds_a_request.recip(),
        p99_ms: column(&report, "p99_latency_ms").fold(0.0, f64::max),
        cpu_us: (proxy.map_or(0.0, cpu_us) - before) / f64::from(2 * workload.requests),
        resident_mib: proxy.map_or(0, Process::resident_bytes) as f64 / f64::from(1 << 20),
    }
}

fn column<'a>(csv: &'a str, heading: &str) -> impl Iterator<Item = f64> + 'a {
    let mut rows = csv
        .lines()
        .map(|line| line.split(',').map(|cell| cell.trim_matches('"')));
    let index = rows
        .next()
        .unwrap()
        .position(|cell| cell == heading)
        .unwrap();
    rows.map(move |mut cells| cells.nth(index).unwrap().parse().unwrap())
}

/// User and kernel time of all threads, by the scheduler's nanosecond clock.
fn cpu_us(process: &Process) -> f64 {
    let threads = fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap();
    let stats =
        threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("schedstat")).ok());
    stats
        .map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap() / 1000.0)
        .sum()
}
