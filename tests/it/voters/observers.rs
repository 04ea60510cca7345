//! What observers cost the nodes and the voters, and how soon they follow a promotion.
//!
//! `docs/observers.md` quotes what this prints with `OBSERVERS=200`.

use std::fs;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::{AMPLE, observer_of};
use crate::rig::{Cluster, Process, Proxy, eventually};

/// What the master and one voter have spent so far.
struct Spent {
    at: Instant,
    node_commands: f64,
    node_bytes: f64,
    node_cpu_us: f64,
    voter_cpu_us: f64,
}

impl Spent {
    fn by(cluster: &Cluster) -> Self {
        Self {
            at: Instant::now(),
            node_commands: master_counter(cluster, "total_commands_processed"),
            node_bytes: master_counter(cluster, "total_net_output_bytes"),
            node_cpu_us: cpu_us(&cluster.nodes[0]),
            voter_cpu_us: cpu_us(&cluster.proxies[0]),
        }
    }
}

fn master_counter(cluster: &Cluster, field: &str) -> f64 {
    cluster.nodes[0].info(field).unwrap().parse().unwrap()
}

fn cpu_us(process: &Process) -> f64 {
    let threads = fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap();
    let nanoseconds = threads.flatten().filter_map(|thread| {
        let figures = fs::read_to_string(thread.path().join("schedstat")).ok()?;
        figures.split(' ').next()?.parse::<f64>().ok()
    });
    nanoseconds.sum::<f64>() / 1000.0
}

/// Connections, and then rates a second.
const FIGURES: [&str; 6] = [
    "connections to the master",
    "connections to a voter",
    "commands a second on the master",
    "bytes a second from the master",
    "microseconds of CPU a second on the master",
    "microseconds of CPU a second on a voter",
];

fn measure(cluster: &Cluster, period: Duration) -> [f64; 6] {
    let before = Spent::by(cluster);
    std::thread::sleep(period);
    let after = Spent::by(cluster);
    let seconds = (after.at - before.at).as_secs_f64();
    let rate = |counter: fn(&Spent) -> f64| (counter(&after) - counter(&before)) / seconds;
    [
        master_counter(cluster, "connected_clients"),
        cluster.proxies[0].metric("standfast_sentinel_port_clients"),
        rate(|spent| spent.node_commands),
        rate(|spent| spent.node_bytes),
        rate(|spent| spent.node_cpu_us),
        rate(|spent| spent.voter_cpu_us),
    ]
}

fn time_of(proxy: &Proxy, name: &str) -> Option<i64> {
    let events = proxy.sentinel_client().call("STANDFAST EVENTS");
    let events: Vec<Value> = serde_json::from_str(events.text()).unwrap();
    events.iter().find(|event| event["name"] == name)?["unix_ms"].as_i64()
}

#[test]
fn an_observer_costs_little_and_follows_a_promotion() {
    let setting = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let (count, seconds): (usize, _) = (setting("OBSERVERS", 10), setting("PERIOD", 2));
    let period = Duration::from_secs(seconds as u64);
    let mut cluster = Cluster::of(3, 3).set("master.down_after", "5s").start();
    let alone = measure(&cluster, period);

    let observers =
        (0..count).map(|_| observer_of(&cluster).set("master.down_after", "5s").start());
    let observers: Vec<Proxy> = observers.collect();
    for observer in &observers {
        eventually("an observer serves", || observer.serving().is_some());
    }
    // Lets the quick probes of start-up pass.
    measure(&cluster, AMPLE);
    let watched = measure(&cluster, period);
    let each: Vec<f64> = (0..6)
        .map(|at| (watched[at] - alone[at]) / count as f64)
        .collect();
    for (figure, name) in each.iter().zip(FIGURES) {
        println!("each of {count} observers: {figure:.1} {name}");
    }
    assert!(each[0] < 3.5 && each[1] < 2.5 && each[2] < 10.0, "{each:?}");

    cluster.proxies.extend(observers);
    cluster.fail_over();
    let (voters, observers) = cluster.proxies.split_at(3);
    let promoted = voters
        .iter()
        .find_map(|it| time_of(it, "+promoted-slave"))
        .unwrap();
    let delay = |observer| time_of(observer, "+switch-master").unwrap() - promoted;
    let mut delays: Vec<i64> = observers.iter().map(delay).collect();
    delays.sort_unstable();
    let (median, last) = (delays[count / 2], delays[count - 1]);
    println!("after the promotion, half had switched in {median} ms and all in {last} ms");
}
