//! Past a limit, the offender alone is refused, at once and in plain words.

use super::*;
use crate::rig::encode;

fn reached(proxy: &Proxy, limit: &str) -> f64 {
    proxy.metric(&format!(
        "standfast_limits_reached_total{{limit=\"{limit}\"}}"
    ))
}

#[test]
fn one_client_too_many_is_turned_away() {
    let cluster = Cluster::of(1, 1).set("clients_max", 2).start();
    let [mut first, mut second] = [(); 2].map(|()| cluster.client());
    assert_eq!([first.call("PING"), second.call("PING")], ["PONG", "PONG"]);
    assert_error(
        &cluster.client().read(),
        "ERR max number of clients reached",
    );
    assert_eq!(reached(&cluster.proxies[0], "clients"), 1.0);
    drop(second);
    eventually("its seat is free", || {
        cluster
            .client()
            .try_call("PING")
            .is_ok_and(|reply| reply == "PONG")
    });
}

#[test]
fn an_argument_over_512_mib_is_refused_on_its_announcement() {
    let cluster = lone_node();
    let mut client = cluster.client();
    client.send_raw(b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$536870913\r\n");
    assert_error(&client.read(), "ERR Protocol error: invalid bulk length");
    assert!(client.is_closed());
    assert_eq!(reached(&cluster.proxies[0], "request_size"), 1.0);
}

#[test]
fn a_request_that_redis_hangs_up_on_costs_only_its_sender() {
    let cluster = Cluster::of(1, 1).redis("proto-max-bulk-len 1mb").start();
    let mut neighbour = cluster.client();
    neighbour.call("STRLEN k");
    let mut offender = cluster.client();
    let _ = offender.try_send_raw(&encode(&["SET", "k", &"v".repeat(2_000_000)]));
    assert!(matches!(offender.try_read(), Ok(Reply::Error(_)) | Err(_)));
    let connections = cluster.nodes[0].call("CLIENT LIST");
    assert!(
        connections.text().contains("cmd=strlen"),
        "the shared connection was lost"
    );
}

#[test]
fn a_streamed_request_that_breaks_off_is_in_doubt_and_the_client_stays_in_step() {
    let cluster = lone_node();
    let mut client = cluster.client();
    client.send_raw(b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$9000000\r\nstart");
    eventually("the request is on its way", || {
        cluster.proxies[0].metric(r#"standfast_backend_connections{use="exclusive"}"#) == 1.0
    });
    drop_connections(&cluster.nodes[0]);
    client.send_raw(&[&vec![b'v'; 9_000_000 - "start".len()], &b"\r\n"[..]].concat());
    assert_error(&client.read(), "INDOUBT");
    assert_eq!(client.call("EXISTS k"), 0);
}

#[test]
fn redis_own_client_limit_is_reported_and_passes() {
    let cluster = lone_node();
    let mut admin = cluster.nodes[0].client();
    let (mut served, mut refused) = (cluster.client(), cluster.client());
    assert_eq!(
        [served.call("PING"), refused.call("PING")],
        ["PONG", "PONG"]
    );
    admin.call("CONFIG SET maxclients 1");
    assert_error(
        &refused.call("BLPOP l 0.01"),
        "ERR max number of clients reached",
    );
    assert_eq!(served.call("PING"), "PONG");
    admin.call("CONFIG SET maxclients 100");
    assert_eq!(refused.call("BLPOP l 0.01"), Reply::Null);
}
