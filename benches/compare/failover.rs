//! What four writers see of a fault, through standfast and through what it replaces.

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crate::peers::Peer;
use crate::rig::{Client, Proxy, ProxyConfig, Redis, Reply, eventually, wait_for};
use crate::sample::Sample;

const DOWN_AFTER_MS: u32 = 1000;
const WRITERS: usize = 4;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Killed,
    Frozen,
    Switchover,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stack {
    SentinelAware,
    HaProxy,
    Standfast,
}

/// The voters of one stack, and whatever its apps connect to.
enum Deployment {
    Stock {
        sentinels: Vec<Peer>,
        haproxy: Option<Box<Peer>>,
    },
    Standfast(Vec<Proxy>),
}

#[derive(Default)]
struct Outcome {
    pause: Duration,
    acknowledged: Vec<String>,
    errors: usize,
    disconnects: usize,
}

pub fn compare(rounds: usize) {
    println!(
        "\n| Master | Stack | Longest pause, ms | Acknowledged writes lost | Errors | Disconnects |"
    );
    println!("|---|---|---|---|---|---|");
    let stacks = [
        (Stack::SentinelAware, "Sentinel-aware app"),
        (Stack::HaProxy, "HAProxy + Sentinel"),
        (Stack::Standfast, "standfast"),
    ];
    for fault in [Fault::Killed, Fault::Frozen, Fault::Switchover] {
        for (stack, name) in stacks {
            let runs: Vec<_> = (0..rounds).map(|_| run(fault, stack)).collect();
            let pause = Sample::of(&runs, |(outcome, _)| outcome.pause.as_secs_f64() * 1000.0);
            let lost = Sample::of(&runs, |(_, lost)| *lost as f64);
            let errors = Sample::of(&runs, |(outcome, _)| outcome.errors as f64);
            let disconnects = Sample::of(&runs, |(outcome, _)| outcome.disconnects as f64);
            println!("| {fault:?} | {name} | {pause} | {lost} | {errors} | {disconnects} |");
        }
    }
}

/// Returns what the writers saw together, and how many acknowledged writes are gone.
fn run(fault: Fault, stack: Stack) -> (Outcome, usize) {
    let mut nodes = [(); 3].map(|()| Redis::start(&[]));
    nodes[1..]
        .iter()
        .for_each(|replica| replica.follow(nodes[0].address));
    let deployment = Deployment::start(stack, &nodes.each_ref().map(|node| node.address));
    let (stop, progress) = (
        AtomicBool::new(false),
        [(); WRITERS].map(|()| AtomicUsize::new(0)),
    );
    let wait_for_writes = || {
        let goals = progress.each_ref().map(|count| count.load(Relaxed) + 200);
        eventually("all are writing", || {
            progress
                .iter()
                .zip(goals)
                .all(|(count, goal)| count.load(Relaxed) > goal)
        });
    };
    let mut total = Outcome::default();
    let master = thread::scope(|scope| {
        let (deployment, stop) = (&deployment, &stop);
        let spawn = |(writer, count)| scope.spawn(move || write(deployment, writer, count, stop));
        let writers: Vec<_> = progress.iter().enumerate().map(spawn).collect();
        wait_for_writes();
        let master = inject(fault, &mut nodes, deployment);
        wait_for_writes();
        stop.store(true, Relaxed);
        for outcome in writers.into_iter().map(|writer| writer.join().unwrap()) {
            total.pause = total.pause.max(outcome.pause);
            total.acknowledged.extend(outcome.acknowledged);
            total.errors += outcome.errors;
            total.disconnects += outcome.disconnects;
        }
        master
    });
    let stored: HashSet<_> = nodes[master]
        .call("LRANGE log 0 -1")
        .texts()
        .into_iter()
        .collect();
    let lost = total
        .acknowledged
        .iter()
        .filter(|item| !stored.contains(*item))
        .count();
    (total, lost)
}

/// Returns the index of the new master, once all the other live nodes follow it.
fn inject(fault: Fault, nodes: &mut [Redis; 3], deployment: &Deployment) -> usize {
    match fault {
        Fault::Killed => nodes[0].kill(),
        Fault::Frozen => nodes[0].freeze(),
        Fault::Switchover => assert_eq!(
            Client::connect(deployment.voters()[0]).call("SENTINEL FAILOVER mymaster"),
            "OK"
        ),
    }
    let live = usize::from(!matches!(fault, Fault::Switchover))..nodes.len();
    let leads = |master: &usize| {
        live.clone()
            .all(|other| other == *master || nodes[other].follows(nodes[*master].address))
    };
    wait_for("the nodes have settled", || (1..nodes.len()).find(leads))
}

/// Never sends an item twice, and connects again after any failure.
fn write(
    deployment: &Deployment,
    writer: usize,
    progress: &AtomicUsize,
    stop: &AtomicBool,
) -> Outcome {
    let (mut outcome, mut connection, mut last) = (Outcome::default(), None, None);
    for item in (0..)
        .map(|n: u64| format!("{writer}:{n}"))
        .take_while(|_| !stop.load(Relaxed))
    {
        let was_open = connection.is_some();
        let client = connection
            .take()
            .map_or_else(|| deployment.connect(writer), Ok);
        match client
            .and_then(|mut client| Ok((client.try_call(&format!("RPUSH log {item}"))?, client)))
        {
            Ok((Reply::Integer(_), client)) => {
                let previous: Option<Instant> = last.replace(Instant::now());
                outcome.pause = outcome
                    .pause
                    .max(previous.map_or(Duration::ZERO, |at| at.elapsed()));
                outcome.acknowledged.push(item);
                progress.fetch_add(1, Relaxed);
                connection = Some(client);
            }
            Ok((error, client)) => {
                outcome.errors += 1;
                connection = Some(client).filter(|_| !error.is_error("READONLY"));
            }
            Err(_) => {
                outcome.errors += 1;
                outcome.disconnects += usize::from(was_open);
            }
        }
        thread::sleep(Duration::from_millis(if connection.is_some() {
            2
        } else {
            10
        }));
    }
    outcome
}

impl Deployment {
    fn start(stack: Stack, nodes: &[SocketAddr]) -> Self {
        let deployment = if stack == Stack::Standfast {
            let down_after = format!("{DOWN_AFTER_MS}ms");
            let config = || {
                ProxyConfig::new(nodes[0])
                    .set("master.quorum", 2)
                    .set("master.down_after", &*down_after)
                    .set("master.crash_after", &*down_after)
            };
            Self::Standfast((0..3).map(|_| config().start()).collect())
        } else {
            Self::Stock {
                sentinels: (0..3)
                    .map(|_| Peer::sentinel(nodes[0], DOWN_AFTER_MS))
                    .collect(),
                haproxy: (stack == Stack::HaProxy).then(|| Peer::haproxy(nodes).into()),
            }
        };
        for voter in deployment.voters() {
            eventually("the voters know each other", || {
                let master = Client::connect(voter)
                    .call("SENTINEL MASTER mymaster")
                    .record();
                master["num-other-sentinels"] == "2" && master["num-slaves"] == "2"
            });
        }
        deployment
    }

    fn voters(&self) -> Vec<SocketAddr> {
        match self {
            Self::Stock { sentinels, .. } => {
                sentinels.iter().map(|sentinel| sentinel.address).collect()
            }
            Self::Standfast(proxies) => proxies.iter().map(|proxy| proxy.config.sentinel).collect(),
        }
    }

    fn connect(&self, writer: usize) -> io::Result<Client> {
        let address = match self {
            Self::Standfast(proxies) => {
                return Client::try_connect(proxies[writer % proxies.len()].config.app);
            }
            Self::Stock {
                haproxy: Some(haproxy),
                ..
            } => haproxy.address,
            Self::Stock { sentinels, .. } => {
                let mut sentinel =
                    Client::try_connect(sentinels[writer % sentinels.len()].address)?;
                let master = sentinel.try_call("SENTINEL GET-MASTER-ADDR-BY-NAME mymaster")?;
                master.texts().join(":").parse().unwrap()
            }
        };
        // Without a timeout of its own, such an app would never leave a frozen master.
        let client = Client::try_connect(address)?;
        client.set_timeout(Duration::from_millis(500));
        Ok(client)
    }
}
