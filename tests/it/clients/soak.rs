//! Many kinds of client through repeated failovers. Every reply must be its client's own, and the
//! proxy must not grow.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use super::*;

/// Clients, failovers, and the time between them.
struct Plan(usize, usize, Duration);

/// Returns whether the reply is the expected one, as opposed to an error that a failover explains.
#[track_caller]
fn is_answer(reply: &Reply, expected: &str) -> bool {
    let excused = reply.is_error("INDOUBT") || reply.is_error("EXECABORT");
    assert!(
        excused || *reply == expected,
        "expected {expected:.40}, got {reply:.80?}"
    );
    !excused
}

/// Asynchronous replication may lose a write, but a value can only ever be its writer's.
#[track_caller]
fn assert_owned(reply: &Reply, owner: &str) {
    match reply {
        Reply::Null => {}
        Reply::Error(_) => assert_error(reply, "INDOUBT"),
        Reply::Array(items) => assert_owned(items.last().unwrap(), owner),
        other => assert!(other.text().starts_with(owner), "{owner} got {other:.80?}"),
    }
}

fn connect(proxy: std::net::SocketAddr, number: usize) -> Client {
    let mut client = Client::connect(proxy);
    let handshake = [
        format!("HELLO {}", 2 + number % 2),
        format!("SELECT {}", number % 3),
    ];
    assert_eq!(client.pipeline(&[&handshake[0], &handshake[1]])[1], "OK");
    client
}

fn act(client: &mut Client, number: usize, token: &str) {
    let me = format!("{number}:");
    let (set, get) = (format!("SET {me} {token}"), format!("GET {me}"));
    match number % 10 {
        0 => {
            let replies = client.pipeline(&["MULTI", &set, &get, "EXEC"]);
            assert_owned(&replies[3], &me);
        }
        1 => {
            let replies = client.pipeline(&[
                &format!("RPUSH {me}l {token}"),
                &format!("BLPOP {me}l 0.05"),
            ]);
            assert_owned(&replies[1], &me);
        }
        2 => {
            let replies = client.pipeline(&[
                &format!("SUBSCRIBE {token}"),
                &format!("UNSUBSCRIBE {token}"),
            ]);
            replies
                .iter()
                .for_each(|reply| _ = is_answer(&reply.items()[1], token));
        }
        3 => {
            _ = is_answer(
                &client.call(&format!("EVAL 'return ARGV[1]' 0 {token}")),
                token,
            )
        }
        4 => {
            let large = token.repeat(2000);
            is_answer(&client.call(&format!("ECHO {large}")), &large);
        }
        _ => assert_owned(&client.pipeline(&[&set, &get])[1], &me),
    }
    assert!(is_answer(&client.call(&format!("ECHO {token}")), token));
}

fn soak(Plan(clients, failovers, interval): Plan) {
    let mut cluster = Cluster::of(3, 3).set("master.down_after", "5s").start();
    let address = cluster.proxies[0].config.app;
    let (stop, rounds) = (AtomicBool::new(false), AtomicU64::new(0));
    let samples = thread::scope(|scope| {
        for number in 0..clients {
            let (stop, rounds) = (&stop, &rounds);
            scope.spawn(move || {
                let mut client = connect(address, number);
                for round in (0..).take_while(|_| !stop.load(Relaxed)) {
                    if number % 10 == 9 {
                        client = connect(address, number);
                    }
                    act(&mut client, number, &format!("{number}:{round}"));
                    rounds.fetch_add(1, Relaxed);
                    thread::sleep(Duration::from_millis(fastrand::u64(0..clients as u64)));
                }
            });
        }
        // Also on a panic, or the scope would wait for ever.
        let _stop = StopOnDrop(&stop);
        let round = |number| {
            let (began, goal) = (Instant::now(), rounds.load(Relaxed) + clients as u64);
            eventually("the clients make progress", || rounds.load(Relaxed) > goal);
            thread::sleep(interval.saturating_sub(began.elapsed()));
            let sample = measure(&cluster.proxies[0]);
            println!(
                "before failover {number}: {} KiB, {} descriptors, {} rounds",
                sample.0 / 1024,
                sample.1,
                rounds.load(Relaxed)
            );
            replace_master(&mut cluster);
            sample
        };
        (1..=failovers).map(round).collect::<Vec<_>>()
    });
    let (early, late) = samples.split_at(failovers.div_ceil(2));
    let most = |samples: &[(usize, usize)]| {
        samples.iter().fold((0, 0), |most, next| {
            (next.0.max(most.0), next.1.max(most.1))
        })
    };
    assert!(
        most(late).0 < most(early).0 + (4 << 20),
        "memory grew: {samples:?}"
    );
    assert!(
        most(late).1 < most(early).1 + clients / 4,
        "descriptors grew: {samples:?}"
    );
}

fn measure(proxy: &Proxy) -> (usize, usize) {
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", proxy.pid())).unwrap();
    (proxy.resident_bytes(), descriptors.count())
}

fn replace_master(cluster: &mut Cluster) {
    let old = cluster.master_index();
    let new = cluster.fail_over();
    cluster.nodes[old].restart_empty();
    eventually("the old master follows the new", || {
        cluster.nodes[old].follows(cluster.nodes[new].address)
    });
    cluster.wait_until_settled(3);
}

struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// `STANDFAST_SOAK_MINUTES` turns this into the full soak.
#[test]
fn mixed_clients_get_their_own_replies_through_repeated_failovers() {
    soak(match std::env::var("STANDFAST_SOAK_MINUTES") {
        Ok(minutes) => Plan(
            1000,
            2 * minutes.parse::<usize>().unwrap(),
            Duration::from_secs(30),
        ),
        Err(_) => Plan(100, 3, Duration::ZERO),
    });
}
