//! A slow or greedy client neither delays its neighbours nor grows the proxy.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::confirmations::await_closing_marks;
use super::tools::cli;
use super::*;
use crate::rig::{encode, throughout};

const MIB: usize = 1024 * 1024;

fn peak_bytes(proxy: &Proxy) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", proxy.pid())).unwrap();
    let kibibytes = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .unwrap();
    kibibytes
        .trim_end_matches("kB")
        .trim()
        .parse::<usize>()
        .unwrap()
        * 1024
}

/// Checks the most that the proxy grew by during `burst`, and that it shrinks again.
fn assert_bounded(proxy: &Proxy, growth_max: usize, burst: impl FnOnce()) {
    assert_eq!(proxy.client().call("PING"), "PONG");
    let before = proxy.resident_bytes();
    burst();
    let growth = peak_bytes(proxy) - before;
    println!("grew by {} KiB", growth / 1024);
    assert!(growth < growth_max, "grew by {} MiB", growth / MIB);
    eventually("the memory comes back", || {
        proxy.resident_bytes() < before + 8 * MIB
    });
}

/// These tests keep the machine busy, which must not look like a dead master.
fn patient_node() -> Cluster {
    Cluster::of(1, 1).set("master.down_after", "20s").start()
}

/// Reads and drops exactly `length` bytes.
fn skip(stream: &mut TcpStream, length: usize) {
    let copied = std::io::copy(
        &mut std::io::BufReader::with_capacity(MIB, stream.take(length as u64)),
        &mut std::io::sink(),
    );
    assert_eq!(copied.unwrap(), length as u64);
}

#[test]
fn of_two_subscribers_only_the_one_that_stops_reading_is_closed() {
    let cluster = patient_node();
    let proxy = &cluster.proxies[0];
    let mut stalled = cluster.client();
    stalled.call("SUBSCRIBE c");
    let mut reading = TcpStream::connect(proxy.config.app).unwrap();
    reading.write_all(b"SUBSCRIBE c\r\n").unwrap();
    skip(
        &mut reading,
        "*3\r\n$9\r\nsubscribe\r\n$1\r\nc\r\n:1\r\n".len(),
    );
    let payload = "m".repeat(100_000);
    let (publish, message) = (
        encode(&["PUBLISH", "c", &payload]),
        encode(&["message", "c", &payload]),
    );
    assert_bounded(proxy, 48 * MIB, || {
        let mut publisher = cluster.client();
        for _ in 0..5000 {
            publisher.send_raw(&publish);
            assert!(publisher.read().integer() >= 1);
            skip(&mut reading, message.len());
        }
    });
    assert_eq!(
        proxy.metric(r#"standfast_clients_closed_total{reason="output_limit"}"#),
        1.0
    );
    assert_eq!(cluster.nodes[0].call("PUBSUB NUMSUB c").items()[1], 1);
}

#[test]
fn a_gigabyte_piped_into_a_paused_master_waits_in_the_client() {
    let cluster = patient_node();
    let proxy = &cluster.proxies[0];
    let unit = [
        encode(&["SET", "k", &"v".repeat(100_000)]),
        encode(&["INCR", "n"]),
    ]
    .concat();
    assert_bounded(proxy, 16 * MIB, || {
        cluster.nodes[0].call("CLIENT PAUSE 3000 WRITE");
        let mut pipe = cli(proxy).arg("--pipe").spawn().unwrap();
        let mut input = pipe.stdin.take().unwrap();
        (0..10_000).for_each(|_| input.write_all(&unit).unwrap());
        drop(input);
        let report = String::from_utf8(pipe.wait_with_output().unwrap().stdout).unwrap();
        assert!(report.contains("errors: 0, replies: 20000"), "{report}");
    });
    assert_eq!(cluster.nodes[0].call("GET n"), "10000");
}

#[test]
fn the_largest_value_streams_through_both_ways() {
    let cluster = patient_node();
    let proxy = &cluster.proxies[0];
    assert_bounded(proxy, 16 * MIB, || {
        let mut stream = TcpStream::connect(proxy.config.app).unwrap();
        stream
            .write_all(b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$536870912\r\n")
            .unwrap();
        let chunk = vec![b'v'; MIB];
        (0..512).for_each(|_| stream.write_all(&chunk).unwrap());
        stream.write_all(b"\r\nGET k\r\nPING\r\n").unwrap();
        skip(&mut stream, "+OK\r\n$536870912\r\n\r\n".len() + 512 * MIB);
        assert_eq!(
            Client::over(stream.try_clone().unwrap(), stream).read(),
            "PONG"
        );
    });
}

#[test]
fn a_client_that_does_not_read_delays_nobody_and_loses_nothing() {
    let cluster = patient_node();
    let proxy = &cluster.proxies[0];
    let (mut slow, mut neighbour) = (cluster.client(), cluster.client());
    slow.call("SETRANGE big 999999 x");
    assert_bounded(proxy, 16 * MIB, || {
        slow.send_raw(&b"GET big\r\n".repeat(100));
        eventually("it has a connection to itself", || {
            proxy.metric(r#"standfast_backend_connections{use="exclusive"}"#) == 1.0
        });
        throughout(QUIET, "the neighbour is served", || {
            neighbour.call("PING") == "PONG"
        });
        (0..100).for_each(|_| assert_eq!(slow.read_raw().len(), 1_000_012));
    });
}

#[test]
fn replies_stay_with_redis_also_where_a_closing_mark_is_behind_them() {
    let cluster = Cluster::of(2, 1)
        .set("master.durability", "replicated")
        .set("master.down_after", "30s")
        .start();
    let mut slow = cluster.client();
    slow.call("SETRANGE big 999999 x");
    await_closing_marks(&cluster, &mut slow);
    assert_bounded(&cluster.proxies[0], 16 * MIB, || {
        slow.send_raw(&[&b"SET k v\r\n"[..], &b"GET big\r\n".repeat(100)].concat());
        throughout(QUIET, "a neighbour is served", || {
            cluster.client().call("PING") == "PONG"
        });
        assert_eq!(slow.read(), "OK");
        (0..100).for_each(|_| assert_eq!(slow.read_raw().len(), 1_000_012));
    });
}

#[test]
fn a_pipeline_that_is_written_whole_before_any_reply_is_read_completes() {
    let cluster = patient_node();
    let mut client = cluster.client();
    let key = "k".repeat(200);
    client.call(&format!("SETRANGE {key} 499 x"));
    assert_bounded(&cluster.proxies[0], 16 * MIB, || {
        client.send_raw(&encode(&["GET", &key]).repeat(100_000));
        (0..100_000).for_each(|_| assert_eq!(client.read_raw().len(), 508));
    });
}

#[test]
fn replies_to_such_a_pipeline_stay_with_a_node_that_is_slower_than_the_client() {
    let cluster = patient_node();
    let mut client = cluster.client();
    let slow_echo = "for _ = 1, 50000 do end return ARGV[1]";
    let request = encode(&["EVAL", slow_echo, "0", &"v".repeat(8000)]);
    assert_bounded(&cluster.proxies[0], 16 * MIB, || {
        client.send_raw(&request.repeat(8000));
        (0..8000).for_each(|_| assert_eq!(client.read_raw().len(), 8009));
    });
}

#[test]
fn an_idle_client_costs_at_most_four_kibibytes() {
    let cluster = patient_node();
    let proxy = &cluster.proxies[0];
    let connect = |count| {
        let served = |_| {
            let mut client = cluster.client();
            client.pipeline(&["SET k v", "GET k"]);
            client
        };
        (0..count).map(served).collect::<Vec<_>>()
    };
    let _warm = connect(10);
    let before = proxy.resident_bytes();
    let _idle = connect(2000);
    let each = (proxy.resident_bytes() - before) / 2000;
    assert!(each <= 4096, "{each} bytes each");
}

#[test]
fn transactions_that_are_written_before_any_reply_is_read_complete() {
    let cluster = patient_node();
    let mut client = cluster.client();
    let transaction = [
        encode(&["MULTI"]),
        encode(&["ECHO", &"v".repeat(1000)]),
        encode(&["EXEC"]),
    ];
    client.send_raw(&transaction.concat().repeat(25_000));
    for _ in 0..25_000 {
        assert_eq!([client.read(), client.read()], ["OK", "QUEUED"]);
        assert_eq!(client.read().items().len(), 1);
    }
}

/// Puts `requests` on one shared connection in this order, before any of them is answered.
fn queue_in_order(proxy: &Proxy, requests: &mut [(&mut Client, &str)]) {
    requests
        .iter_mut()
        .for_each(|(client, _)| _ = client.call("PING"));
    proxy.freeze();
    requests
        .iter_mut()
        .for_each(|(client, request)| client.send(request));
    proxy.thaw();
}

#[test]
fn large_replies_that_are_read_late_hold_up_no_neighbour_and_arrive_whole() {
    const LENGTH: usize = 60_000_000;
    for (request, growth_max) in [("PING", 16 * MIB), ("INCR n", 200 * MIB)] {
        let cluster = patient_node();
        cluster.nodes[0].call(&format!("SETRANGE big {} x", LENGTH - 1));
        let [mut first, mut second, mut neighbour] = [(); 3].map(|()| cluster.client());
        assert_bounded(&cluster.proxies[0], growth_max, || {
            queue_in_order(
                &cluster.proxies[0],
                &mut [
                    (&mut first, "GET big"),
                    (&mut second, "GET big"),
                    (&mut neighbour, request),
                ],
            );
            assert!(!neighbour.read().is_error(""));
            assert_eq!(second.read_raw().len(), LENGTH + 13);
            assert_eq!(first.read_raw().len(), LENGTH + 13);
        });
    }
}

#[test]
fn memory_comes_back_after_a_burst_of_large_values() {
    let cluster = patient_node();
    let mut clients = [(); 50].map(|()| cluster.client());
    let mut latecomers = Vec::new();
    assert_bounded(&cluster.proxies[0], 1024 * MIB, || {
        for size in [7 * MIB, MIB / 4, 4 * MIB] {
            let request = [
                encode(&["SET", "k", &"v".repeat(size)]),
                encode(&["GET", "k"]),
            ]
            .concat();
            for client in &mut clients {
                client.send_raw(&request);
                // What outlives the burst is allocated among its buffers.
                latecomers.push(cluster.client());
            }
            for client in &mut clients {
                assert_eq!(client.read(), "OK");
                assert!(client.read_raw().len() > size / 32);
            }
        }
    });
}
