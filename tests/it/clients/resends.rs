//! What is sent again when a reply is lost or a node refuses, and what never is.

use super::*;
use crate::rig::encode;

#[test]
fn a_write_whose_reply_is_lost_is_in_doubt_and_runs_once() {
    let setup = Relayed::start(|config| config);
    let mut client = setup.client();
    setup.lose_replies(&mut client, &["INCR n", "GET n"], "get");
    assert_error(&client.read(), "INDOUBT");
    assert_error(&client.read(), "INDOUBT");
    assert_eq!(client.call("GET n"), "1");
    assert_eq!(setup.proxy.metric("standfast_requests_in_doubt_total"), 2.0);
}

#[test]
fn a_read_whose_reply_is_lost_is_sent_again() {
    let setup = Relayed::start(|config| config);
    let mut client = setup.client();
    client.call("SET k v");
    setup.lose_replies(&mut client, &["GET k"], "get");
    assert_eq!(client.read(), "v");
}

#[test]
fn commands_that_are_not_flagged_as_writes_are_in_doubt_too() {
    let setup = Relayed::start(|config| config);
    let mut client = setup.client();
    client.call("EVAL 'return 0' 0");
    for command in ["EVAL \"return redis.call('INCR', 'n')\" 0", "PUBLISH c m"] {
        setup.lose_replies(&mut client, &[command, "STRLEN n"], "strlen");
        assert_error(&client.read(), "INDOUBT");
        client.read();
    }
    assert_eq!(client.call("GET n"), "1");
}

#[test]
fn a_transaction_whose_exec_reply_is_lost_is_in_doubt_as_a_whole() {
    let setup = Relayed::start(|config| config);
    let mut client = setup.client();
    client.call("WATCH n");
    setup.lose_replies(&mut client, &["MULTI", "INCR n", "EXEC"], "incr");
    assert_eq!([client.read(), client.read()], ["OK", "QUEUED"]);
    assert_error(&client.read(), "INDOUBT");
    assert_eq!(
        client.pipeline(&["MULTI", "INCR n", "EXEC"])[2].texts(),
        ["2"]
    );
}

#[test]
fn doubt_can_close_the_socket_instead() {
    let setup = Relayed::start(|config| config.set("master.in_doubt", "close"));
    let mut client = setup.client();
    setup.lose_replies(&mut client, &["INCR n"], "incr");
    assert!(client.is_closed());
    assert_eq!(setup.node.call("GET n"), "1");
}

#[test]
fn a_reply_that_breaks_off_closes_the_client() {
    let cluster = lone_node();
    let mut client = cluster.client();
    client.call("SETRANGE big 60000000 x");
    client.send("GET big");
    assert!(!client.is_silent_for(crate::rig::PATIENCE));
    drop_connections(&cluster.nodes[0]);
    assert!(client.try_read().is_err());
    assert_eq!(
        cluster.proxies[0].metric(r#"standfast_clients_closed_total{reason="in_doubt"}"#),
        1.0
    );
}

/// Sends `commands` into a write pause, and demotes the node before they run. It is promoted
/// again once they have been refused.
fn refuse(cluster: &Cluster, client: &mut Client, commands: &[&[&str]]) {
    let node = &cluster.nodes[0];
    let mut admin = node.client();
    client.pipeline(&["MULTI", "EXEC", "PING"]);
    admin.call("CLIENT PAUSE 20000 WRITE");
    client.send_raw(
        &commands
            .iter()
            .flat_map(|words| encode(words))
            .collect::<Vec<_>>(),
    );
    eventually("the write is paused", || {
        let is_paused = |line: &str| line.contains("flags=b") || line.contains("flags=xb");
        admin
            .call("CLIENT LIST")
            .text()
            .lines()
            .any(|line| is_paused(line) && !line.contains("cmd=publish"))
    });
    admin.pipeline(&[
        &format!("REPLICAOF 127.0.0.1 {}", crate::rig::free_address().port()),
        "CLIENT UNPAUSE",
    ]);
    eventually("the write was refused", || {
        node.info("total_error_replies")
            .is_some_and(|count| count != "0")
    });
}

fn promote(cluster: &Cluster) {
    assert_eq!(cluster.nodes[0].call("REPLICAOF NO ONE"), "OK");
}

fn refusing_node() -> Cluster {
    Cluster::of(1, 1).set("master.down_after", "20s").start()
}

#[test]
fn a_refused_pipeline_is_sent_again_whole() {
    let cluster = refusing_node();
    let mut client = cluster.client();
    refuse(
        &cluster,
        &mut client,
        &[&["INCR", "n"], &["GET", "n"], &["INCR", "n"]],
    );
    wait_for_held(&cluster.proxies[0], 3);
    promote(&cluster);
    assert_eq!(
        Reply::Array(vec![client.read(), client.read(), client.read()]).texts(),
        ["1", "1", "2"]
    );
}

#[test]
fn a_refused_transaction_is_sent_again_whole() {
    let cluster = refusing_node();
    let mut client = cluster.client();
    refuse(
        &cluster,
        &mut client,
        &[&["MULTI"], &["INCR", "n"], &["INCR", "n"], &["EXEC"]],
    );
    wait_for_held(&cluster.proxies[0], 3);
    promote(&cluster);
    assert_eq!(
        [client.read(), client.read(), client.read()],
        ["OK", "QUEUED", "QUEUED"]
    );
    assert_eq!(client.read().texts(), ["1", "2"]);
}

#[test]
fn a_script_that_a_replica_refused_is_sent_again() {
    let cluster = refusing_node();
    let mut client = cluster.client();
    refuse(
        &cluster,
        &mut client,
        &[&["EVAL", "return redis.call('INCR', 'n')", "0"]],
    );
    wait_for_held(&cluster.proxies[0], 1);
    promote(&cluster);
    assert_eq!(client.read(), 1);
}

#[test]
fn a_refusal_goes_through_if_something_behind_it_took_effect() {
    let cluster = refusing_node();
    let mut client = cluster.client();
    refuse(
        &cluster,
        &mut client,
        &[&["INCR", "n"], &["PUBLISH", "c", "m"]],
    );
    assert_error(&client.read(), "READONLY");
    assert_eq!(client.read(), 0);
}

#[test]
fn a_script_that_writes_and_then_claims_a_refusal_runs_once() {
    let cluster = lone_node();
    let mut client = cluster.client();
    for (count, error) in [
        ("1", "READONLY You can't write against a read only replica."),
        ("2", "LOADING not really"),
    ] {
        client.send_raw(&encode(&[
            "EVAL",
            "redis.call('INCR', 'n') return redis.error_reply(ARGV[1])",
            "0",
            error,
        ]));
        assert_error(&client.read(), error);
        assert_eq!(client.call("GET n"), count);
    }
}

#[test]
fn the_proxy_adds_no_command_to_a_transaction_behind_a_refused_script() {
    let cluster = lone_node();
    let mut client = cluster.client();
    // The watch makes the script and MULTI travel together, on the client's own connection.
    client.call("WATCH other");
    let script = "return redis.error_reply('LOADING not really')";
    client.send_raw(&[encode(&["EVAL", script, "0"]), encode(&["MULTI"])].concat());
    assert_error(&client.read(), "LOADING");
    assert_eq!(client.read(), "OK");
    assert_eq!(client.call("INCR n"), "QUEUED");
    assert_eq!(client.call("EXEC").items().len(), 1);
}

#[test]
fn a_request_that_can_stall_a_master_does_not_follow_it_around() {
    let script = "EVAL \"return redis.call('INCR', 'n')\" 0";
    for in_doubt in ["error", "resolve", "resend"] {
        let mut cluster = Cluster::of(2, 1).set("master.in_doubt", in_doubt).start();
        let slow = ["KEYS *", "LRANGE l 0 -1", "DEL l", "SPOP s 50000", script];
        let mut suspects = slow.map(|_| cluster.client());
        let [mut queued, mut quick] = [(); 2].map(|()| cluster.client());
        // With a connection each, every request is sure to reach the master.
        for client in suspects.iter_mut().chain([&mut queued, &mut quick]) {
            client.pipeline(&["CLIENT ID", "SET k v"]);
        }
        queued.pipeline(&["MULTI", "SMEMBERS s"]);
        // From outside, a master that a command has stalled looks the same.
        lose_with_master(&mut cluster, || {
            for (client, request) in suspects.iter_mut().zip(slow) {
                client.send(request);
            }
            queued.send("EXEC");
            quick.send("GET k");
        });
        for client in suspects.iter_mut().chain([&mut queued]) {
            assert_error(&client.read(), "INDOUBT");
        }
        assert_eq!(quick.read(), "v");
        for command in ["keys", "lrange", "spop", "smembers"] {
            assert_eq!(calls(cluster.master(), command), 0, "{command}");
        }
        assert_eq!(quick.call("EXISTS n"), 0);
    }
}

#[test]
fn a_read_over_which_a_master_dies_does_not_reach_the_next() {
    let mut cluster = Cluster::of(2, 1).set("master.down_after", "60s").start();
    let [mut slow, mut quick] = [(); 2].map(|()| cluster.client());
    quick.call("SET k v");
    slow.call("PING");
    cluster.wait_for_replicas();
    // So it looks when a read builds a reply until the kernel ends the process.
    cluster.nodes[0].freeze();
    slow.send("HGETALL h");
    quick.send("GET k");
    assert!(slow.is_silent_for(QUIET * 10));
    cluster.nodes[0].kill();
    assert_error(&slow.read(), "INDOUBT");
    assert_eq!(quick.read(), "v");
    assert_eq!(calls(&cluster.nodes[1], "hgetall"), 0);
}

#[test]
fn a_script_that_stalls_the_master_costs_one_failover() {
    for in_doubt in ["resolve", "resend"] {
        let cluster = Cluster::of(3, 1)
            .set("master.in_doubt", in_doubt)
            .redis("lua-time-limit 100000")
            .start();
        let mut client = cluster.client();
        assert_error(&client.call("EVAL 'while true do end' 0"), "INDOUBT");
        assert_eq!(client.call("PING"), "PONG");
        let log = cluster.proxies[0].log();
        assert_eq!(log.matches("+switch-master").count(), 1);
    }
}

#[test]
#[ignore = "needs Valkey"]
fn an_exec_that_a_demoted_valkey_redirects_is_moved() {
    let binary = crate::rig::programs::in_repository("target/tools/valkey/bin/valkey-server");
    let node = Redis::start_at(binary, crate::rig::free_address(), &[]);
    let proxy = ProxyConfig::new(node.address)
        .set("master.down_after", "20s")
        .start();
    let (mut client, mut admin) = (proxy.client(), node.client());
    client.pipeline(&["CLIENT CAPA redirect", "MULTI", "INCR n"]);
    admin.call(&format!(
        "REPLICAOF 127.0.0.1 {}",
        crate::rig::free_address().port()
    ));
    client.send("EXEC");
    eventually("EXEC is redirected", || {
        node.info("errorstat_REDIRECT").is_some()
    });
    node.call("REPLICAOF NO ONE");
    assert_eq!(client.read().texts(), ["1"]);
}
