//! standfast against itself: what size and idleness cost.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use crate::load::{Load, Run, cpu_us, resident_mib, take_turns};
use crate::rig::Cluster;
use crate::sample::Sample;

const IDLE_PERIOD: Duration = Duration::from_secs(20);
const IDLE_CLIENTS: usize = 10_000;

pub fn measure(rounds: usize) {
    growth(rounds);
    idleness();
}

fn start(nodes: usize, voters: usize) -> Cluster {
    Cluster::of(nodes, voters)
        .set("master.down_after", "5s")
        .set("master.crash_after", "5s")
        .start()
}

/// Each step is ten times the last. Time is linear if the cost of a unit does not rise.
fn growth(rounds: usize) {
    let cluster = start(1, 1);
    let proxy = &cluster.proxies[0];
    let one_client = Load {
        clients: 1,
        ..Load::USUAL
    };
    let measure = |loads: &[Load]| {
        take_turns(rounds, loads, |load| {
            Run::measure(Some(proxy), None, || load.run(proxy.config.app))
        })
    };

    println!("\n| Value, KiB | Proxy CPU a KiB, ns |\n|---|---|");
    let loads = [64, 640, 6400, 64_000].map(|kibibytes| Load {
        value_bytes: kibibytes * 1024,
        requests: 256_000 / kibibytes,
        ..one_client
    });
    for (load, runs) in loads.iter().zip(measure(&loads)) {
        let kibibytes = load.value_bytes / 1024;
        let cost = Sample::of(&runs, |run| run.cpu_us * 1000.0 / f64::from(kibibytes));
        println!("| {kibibytes} | {cost} |");
    }

    println!("\n| Pipeline depth | Proxy CPU a request, ns |\n|---|---|");
    let loads = [16, 160, 1600, 16_000].map(|depth| Load {
        depth,
        requests: 320_000,
        ..one_client
    });
    for (load, runs) in loads.iter().zip(measure(&loads)) {
        let cost = Sample::of(&runs, |run| run.cpu_us * 1000.0);
        println!("| {} | {cost} |", load.depth);
    }
}

fn idleness() {
    let cluster = start(3, 3);
    let proxy = &cluster.proxies[0];
    println!("\n| Idle clients | Memory, MiB | CPU, % of a core |\n|---|---|---|");
    for count in [0, IDLE_CLIENTS] {
        let _clients: Vec<_> = (0..count).map(|_| served_once(proxy.config.app)).collect();
        let (began, before) = (Instant::now(), cpu_us(proxy));
        thread::sleep(IDLE_PERIOD);
        let percent = 100.0 * (cpu_us(proxy) - before) / began.elapsed().as_micros() as f64;
        println!("| {count} | {:.1} | {percent:.2} |", resident_mib(proxy));
    }
}

/// A bare socket, since the rig's client takes two descriptors.
fn served_once(proxy: SocketAddr) -> TcpStream {
    let mut socket = TcpStream::connect(proxy).unwrap();
    socket.write_all(b"SET k v\r\n").unwrap();
    let mut reply = [0; 5];
    socket.read_exact(&mut reply).unwrap();
    assert_eq!(&reply, b"+OK\r\n");
    socket
}
