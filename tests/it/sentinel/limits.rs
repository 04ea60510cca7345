//! Who may use the port, and how much of it.

use crate::rig::{Client, Cluster, encode, eventually};

const REFUSALS: &str = "standfast_sentinel_port_refusals_total";

fn guarded() -> Cluster {
    Cluster::of(1, 1)
        .set("sentinel.password", "hunter2")
        .start()
}

#[test]
fn only_the_configured_user_gets_in_and_voters_log_in_as_it() {
    let mut cluster = Cluster::of(2, 3)
        .set("sentinel.username", "voter")
        .set("sentinel.password", "hunter2")
        .start();
    let mut client = Client::connect(cluster.proxies[0].config.sentinel);
    for command in [
        "SENTINEL MYID",
        "SUBSCRIBE a",
        "PUBLISH a b",
        "STANDFAST STATUS",
        "HELLO 3",
    ] {
        assert!(client.call(command).is_error("NOAUTH"), "{command}");
    }
    for command in [
        "AUTH hunter2",
        "AUTH voter hunter",
        "HELLO 3 AUTH default hunter2",
    ] {
        assert!(client.call(command).is_error("WRONGPASS"), "{command}");
    }
    client.call("HELLO 3 AUTH voter hunter2");
    assert_eq!(client.call("ACL WHOAMI"), "voter");
    assert_eq!(
        client.call("SENTINEL CONFIG GET sentinel-pass").texts(),
        ["sentinel-pass", ""]
    );
    assert_eq!(cluster.fail_over(), 1);
}

#[test]
fn a_request_is_refused_as_soon_as_it_announces_too_much() {
    let cluster = guarded();
    let proxy = &cluster.proxies[0];
    let stranger = Client::connect(proxy.config.sentinel);
    for (mut client, length) in [(stranger, 5_000), (proxy.sentinel_client(), 70_000)] {
        client.send_raw(format!("*2\r\n$4\r\nPING\r\n${length}\r\n").as_bytes());
        assert!(
            client
                .read()
                .is_error("ERR Protocol error: the request is larger")
        );
        assert!(client.is_closed());
    }
    assert_eq!(
        proxy.metric(&format!("{REFUSALS}{{limit=\"request\"}}")),
        2.0
    );
    let large = "x".repeat(60_000);
    assert_eq!(
        proxy.sentinel_client().call(&format!("PING {large}")),
        large.as_str()
    );
}

#[test]
fn clients_that_have_not_authenticated_use_next_to_no_memory() {
    const STRANGERS: usize = 500;
    let cluster = guarded();
    let proxy = &cluster.proxies[0];
    let before = proxy.resident_bytes();

    let almost_whole = encode(&["AUTH", &"x".repeat(4000)]);
    let connect = |_| {
        let mut stranger = Client::connect(proxy.config.sentinel);
        stranger.send_raw(&[b"PING\r\n", &almost_whole[..4000]].concat());
        assert!(stranger.read().is_error("NOAUTH"));
        stranger
    };
    let _strangers: Vec<Client> = (0..STRANGERS).map(connect).collect();

    assert_eq!(proxy.sentinel_client().call("PING"), "PONG");
    let each = proxy.resident_bytes().saturating_sub(before) / STRANGERS;
    assert!(each < 16 * 1024, "{each} bytes each");
}

#[test]
fn a_client_that_does_not_read_is_not_read_from() {
    let cluster = guarded();
    let proxy = &cluster.proxies[0];
    let before = proxy.resident_bytes();
    let mut greedy = proxy.sentinel_client();
    greedy.set_timeout(std::time::Duration::from_millis(300));

    let requests = encode(&["COMMAND"]).repeat(10_000);
    eventually("the port stops reading", || {
        greedy.try_send_raw(&requests).is_err()
    });

    assert_eq!(proxy.sentinel_client().call("PING"), "PONG");
    assert!(proxy.resident_bytes() < before + (4 << 20));
}

#[test]
fn subscriptions_are_bounded() {
    let cluster = guarded();
    let mut client = cluster.proxies[0].sentinel_client();
    let channels: Vec<String> = (0..257).map(|number| number.to_string()).collect();
    let refusal = client.call(&format!("SUBSCRIBE {}", channels.join(" ")));
    assert!(refusal.is_error("ERR a client can have 256 subscriptions"));
    assert_eq!(client.call("PING"), "PONG");
}

#[test]
fn a_browsers_post_runs_no_command() {
    let cluster = Cluster::of(1, 1).start();
    let mut browser = Client::connect(cluster.proxies[0].config.sentinel);
    browser
        .send_raw(b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\nSENTINEL SET mymaster quorum 9\r\n");
    assert!(browser.read().is_error("ERR unknown command"));
    assert!(browser.is_closed());
    assert_eq!(
        cluster.proxies[0].sentinel("MASTER mymaster").record()["quorum"],
        "1"
    );
}
