//! The near cache against a direct connection, and against the proxy without it, with Redis a millisecond away.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::distance::away;
use crate::load::cpu_us;
use crate::rig::{Client, Proxy, ProxyConfig, Redis, encode};
use crate::sample::Sample;

const ROUND_TRIP: Duration = Duration::from_millis(1);
const KEYS: usize = 100_000;
/// The exponent of the Zipf distribution, as in YCSB.
const SKEW: f64 = 0.99;
const VALUE: [u8; 100] = [b'v'; 100];
const CLIENTS: usize = 4;
const LENGTH: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Direct,
    Proxy,
    Cache,
}

struct Outcome {
    median_us: f64,
    p99_us: f64,
    requests_a_second: f64,
    hit_percent: f64,
    /// For each thousand of the apps' requests.
    redis_commands: f64,
    redis_cpu_us: f64,
}

/// For each key, the sum of the weights up to it.
struct Zipf(Vec<f64>);

impl Zipf {
    fn new() -> Self {
        let add = |sum: &mut f64, rank: usize| {
            *sum += (rank as f64).powf(-SKEW);
            Some(*sum)
        };
        Self((1..=KEYS).scan(0.0, add).collect())
    }

    fn key(&self, random: &mut Rng) -> Vec<u8> {
        let point = random.f64() * self.0[KEYS - 1];
        key(self.0.partition_point(|sum| *sum < point))
    }
}

fn key(rank: usize) -> Vec<u8> {
    format!("product:{rank}").into_bytes()
}

pub fn compare(rounds: usize) {
    let (redis, zipf) = (Redis::start(&[]), Zipf::new());
    for_every_key(redis.address, |key| encode(&[b"SET", key, &VALUE]));
    let distant = away(redis.address, ROUND_TRIP);
    println!(
        "\n| Reads | Way | Median read, µs | p99, µs | Requests a second | Hits, % | Redis's commands for 1,000 requests | Redis's CPU for 1,000 requests, µs |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    for read_percent in [95.0, 99.9] {
        let ways = [
            (Way::Direct, "Direct"),
            (Way::Proxy, "No cache"),
            (Way::Cache, "Cache"),
        ];
        let mut outcomes = ways.map(|_| Vec::new());
        for _ in 0..rounds {
            for ((way, _), outcomes) in ways.iter().zip(&mut outcomes) {
                outcomes.push(measure(*way, read_percent, &redis, distant, &zipf));
            }
        }
        for ((_, name), outcomes) in ways.iter().zip(&outcomes) {
            let of = |figure: fn(&Outcome) -> f64| Sample::of(outcomes, figure);
            println!(
                "| {read_percent}% | {name} | {} | {} | {} | {:.1} | {:.1} | {} |",
                of(|it| it.median_us),
                of(|it| it.p99_us),
                of(|it| it.requests_a_second),
                of(|it| it.hit_percent),
                of(|it| it.redis_commands),
                of(|it| it.redis_cpu_us),
            );
        }
    }
}

fn measure(
    way: Way,
    read_percent: f64,
    redis: &Redis,
    distant: SocketAddr,
    zipf: &Zipf,
) -> Outcome {
    let patterns = Vec::from_iter((way == Way::Cache).then_some("product:*"));
    let proxy = (way != Way::Direct).then(|| {
        ProxyConfig::new(distant)
            .set("master.cache.keys", patterns)
            .start()
    });
    let address = proxy.as_ref().map_or(distant, |it| it.config.app);
    if way == Way::Cache {
        for_every_key(address, |key| encode(&[b"GET", key]));
    }
    let hits =
        || (proxy.as_ref()).map_or(0.0, |it: &Proxy| it.metric("standfast_cache_hits_total"));
    let commands = || {
        redis
            .info("total_commands_processed")
            .unwrap()
            .parse::<f64>()
            .unwrap()
    };
    let before = (hits(), commands(), cpu_us(redis));

    let apps = thread::scope(|scope| {
        let start = |_| scope.spawn(|| run_app(address, read_percent, zipf));
        Vec::from_iter(
            Vec::from_iter((0..CLIENTS).map(start))
                .into_iter()
                .map(|it| it.join().unwrap()),
        )
    });

    let mut reads = Vec::from_iter(apps.iter().flat_map(|(reads, _)| reads));
    reads.sort_unstable();
    let requests = (reads.len() + apps.iter().map(|(_, writes)| writes).sum::<usize>()) as f64;
    let percentile = |percent: usize| reads[reads.len() * percent / 100].as_secs_f64() * 1e6;
    Outcome {
        redis_cpu_us: 1000.0 * (cpu_us(redis) - before.2) / requests,
        redis_commands: 1000.0 * (commands() - before.1) / requests,
        hit_percent: 100.0 * (hits() - before.0) / reads.len() as f64,
        median_us: percentile(50),
        p99_us: percentile(99),
        requests_a_second: requests / LENGTH.as_secs_f64(),
    }
}

/// Returns how long each read took, and the number of writes.
fn run_app(address: SocketAddr, read_percent: f64, zipf: &Zipf) -> (Vec<Duration>, usize) {
    let (mut client, mut random, end) = (
        Client::connect(address),
        Rng::new(),
        Instant::now() + LENGTH,
    );
    let (mut reads, mut writes) = (Vec::new(), 0);
    while Instant::now() < end {
        let (key, is_read) = (zipf.key(&mut random), random.f64() * 100.0 < read_percent);
        let request = match is_read {
            true => encode(&[&b"GET"[..], &key]),
            false => encode(&[&b"SET"[..], &key, &VALUE]),
        };
        let began = Instant::now();
        client.send_raw(&request);
        assert!(!client.read().is_error(""));
        match is_read {
            true => reads.push(began.elapsed()),
            false => writes += 1,
        }
    }
    (reads, writes)
}

/// The most popular keys come last, since the cache passes on what comes before it has connected.
fn for_every_key(address: SocketAddr, command: impl Fn(&[u8]) -> Vec<u8>) {
    let mut client = Client::connect(address);
    for ranks in Vec::from_iter((0..KEYS).rev()).chunks(200) {
        client.send_raw(&Vec::from_iter(
            ranks.iter().flat_map(|rank| command(&key(*rank))),
        ));
        ranks.iter().for_each(|_| drop(client.read()));
    }
}
