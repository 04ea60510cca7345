//! Every command gets the reply that Redis would give.

use super::*;
use crate::rig::encode;

/// Drops the connection id, the one field of HELLO that may differ.
fn comparable(reply: Reply) -> Reply {
    match reply {
        Reply::Array(mut fields) | Reply::Map(mut fields)
            if fields.first().is_some_and(|first| *first == "server") =>
        {
            let id = fields.iter().position(|field| *field == "id").unwrap();
            fields.remove(id + 1);
            Reply::Array(fields)
        }
        other => other,
    }
}

#[track_caller]
fn assert_as_direct(cluster: &Cluster, commands: &[&str]) {
    let mut direct = cluster.nodes[0].client();
    for (command, reply) in commands.iter().zip(cluster.client().pipeline(commands)) {
        assert_eq!(
            comparable(reply),
            comparable(direct.call(command)),
            "{command}"
        );
    }
}

#[test]
fn hello_is_answered_as_redis_answers_it() {
    let cluster = Cluster::of(1, 1)
        .redis("user app on >secret ~* +@all")
        .start();
    assert_as_direct(
        &cluster,
        &[
            "HELLO 3 AUTH app secret SETNAME web",
            "CLIENT GETNAME",
            "ACL WHOAMI",
            "GET nothing",
            "HELLO",
            "HELLO 2",
            "HELLO 4",
            "HELLO 3 AUTH app wrong",
            "HELLO 3 SETNAME 'two words'",
            "HELLO x",
            "RESET",
            "CLIENT GETNAME",
            "ACL WHOAMI",
        ],
    );
}

#[test]
fn server_commands_and_unknown_ones_keep_their_order() {
    let cluster = lone_node();
    let mut client = cluster.client();
    let replies = client.pipeline(&[
        "INFO",
        "ROLE",
        "COMMAND INFO GET",
        "NONESUCH a",
        "COMMAND DOCS GET",
        "PING",
    ]);
    assert!(replies[0].text().contains("connected_clients"));
    assert_eq!(replies[1].items()[0], "master");
    assert_eq!(replies[2].items()[0].items()[0], "get");
    assert_error(&replies[3], "ERR unknown command");
    assert_eq!(replies[4], cluster.nodes[0].call("COMMAND DOCS GET"));
    assert_eq!(replies[5], "PONG");
    assert_eq!(client.call("ECHO open"), "open");
}

#[test]
fn a_feature_probe_gets_the_same_answer_around_a_failover() {
    let mut cluster = with_replica();
    let probe = "CLIENT MAINT_NOTIFICATIONS on moving-endpoint-type none";
    let direct = cluster.nodes[0].call(probe);
    assert_eq!(cluster.client().call(probe), direct);
    cluster.nodes[0].kill();
    assert_eq!(cluster.client().call(probe), direct);
    cluster.wait_for_new_master(0);
    assert_eq!(cluster.client().call(probe), direct);
}

#[test]
fn malformed_input_gets_redis_error_after_the_earlier_replies() {
    let cluster = lone_node();
    for input in [
        "*1\r\n$-5\r\n",
        "*x\r\n",
        "*2\r\n$4\r\nECHO\r\n:1\r\n",
        "SET \"a\r\n",
        "*1\r\n$999999999999\r\n",
    ] {
        let outcome = |mut client: Client| {
            client.send_raw(format!("\r\n*0\r\nECHO 'in line'\n{input}").as_bytes());
            (client.read(), client.read(), client.is_closed())
        };
        assert_eq!(
            outcome(cluster.client()),
            outcome(cluster.nodes[0].client()),
            "{input:?}"
        );
    }
}

#[test]
fn an_http_request_runs_nothing() {
    let cluster = lone_node();
    let mut client = cluster.client();
    client.send_raw(b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\nSET forged 1\r\n");
    assert!(client.is_closed());
    assert_eq!(cluster.nodes[0].call("EXISTS forged"), 0);
}

#[test]
fn quit_comes_after_the_earlier_replies_and_ends_the_pipeline() {
    let cluster = lone_node();
    let mut client = cluster.client();
    client.send_raw(b"INCR n\r\nQUIT\r\nINCR n\r\n");
    assert_eq!(client.read(), 1);
    assert_eq!(client.read(), "OK");
    assert!(client.is_closed());
    assert_eq!(cluster.nodes[0].call("GET n"), "1");
}

#[test]
fn a_client_that_half_closes_gets_all_its_replies() {
    let cluster = lone_node();
    let mut client = cluster.client();
    client.send_raw(b"SELECT 2\r\nRPUSH l a\r\nMULTI\r\nINCR n\r\nEXEC\r\nBLPOP l 0\r\nPING\r\n");
    client.half_close();
    let replies: Vec<_> = (0..7).map(|_| client.read()).collect();
    assert_eq!(replies[4].texts(), ["1"]);
    assert_eq!(replies[5].texts(), ["l", "a"]);
    assert_eq!(replies[6], "PONG");
    assert!(client.is_closed());
}

#[test]
fn client_reply_silences_only_its_own_client() {
    let cluster = lone_node();
    let mut client = cluster.client();
    client.send_raw(b"CLIENT REPLY OFF\r\nINCR n\r\n");
    eventually("the silent write has run", || {
        cluster.client().call("GET n") == "1"
    });
    client.send_raw(b"CLIENT REPLY ON\r\nCLIENT REPLY SKIP\r\nINCR n\r\nINCR n\r\n");
    assert_eq!(client.read(), "OK");
    assert_eq!(client.read(), 3);
}

#[test]
fn a_client_that_asks_for_its_id_keeps_that_connection() {
    let cluster = lone_node();
    let mut client = cluster.client();
    client.call("CLIENT SETNAME worker");
    let id = client.call("CLIENT ID").integer();
    assert!(client.call("CLIENT INFO").text().contains("name=worker"));
    client.send("BLPOP nothing 0");
    wait_for_blocked(&cluster.nodes[0], 1);
    assert_eq!(
        cluster.client().call(&format!("CLIENT UNBLOCK {id} ERROR")),
        1
    );
    assert_error(&client.read(), "UNBLOCKED client unblocked");
}

#[test]
fn subscription_commands_are_confirmed_name_by_name() {
    let cluster = lone_node();
    for hello in ["HELLO 2", "HELLO 3"] {
        let transcript = |mut client: Client| {
            client.call(hello);
            client.send_raw(b"UNSUBSCRIBE\r\nSUBSCRIBE a b a\r\nSUBSCRIBE\r\nPING\r\nGET k\r\nPSUBSCRIBE p*\r\n");
            client
                .send_raw(b"UNSUBSCRIBE a\r\nUNSUBSCRIBE\r\nPUNSUBSCRIBE\r\nGET k\r\nECHO end\r\n");
            std::iter::repeat_with(|| client.read())
                .take_while(|reply| *reply != "end")
                .collect::<Vec<_>>()
        };
        assert_eq!(
            transcript(cluster.client()),
            transcript(cluster.nodes[0].client())
        );
    }
}

#[test]
fn keyspace_notifications_and_monitor_lines_arrive() {
    let cluster = Cluster::of(1, 1)
        .redis("notify-keyspace-events KEA")
        .start();
    let (mut listener, mut monitor) = (cluster.client(), cluster.client());
    listener.call("SUBSCRIBE __keyspace@0__:k");
    assert_eq!(monitor.call("MONITOR"), "OK");
    cluster.client().call("SET k watched");
    assert_eq!(
        listener.read().texts(),
        ["message", "__keyspace@0__:k", "set"]
    );
    while !monitor.read().text().contains("\"watched\"") {}
}

#[test]
fn redirected_and_broadcast_tracking_invalidate() {
    let cluster = lone_node();
    let mut target = cluster.client();
    let id = target.call("CLIENT ID").integer();
    target.call("SUBSCRIBE __redis__:invalidate");
    let mut tracker = cluster.client();
    assert_eq!(
        tracker.call(&format!(
            "CLIENT TRACKING ON REDIRECT {id} BCAST PREFIX user:"
        )),
        "OK"
    );
    cluster.client().pipeline(&["SET other 1", "SET user:1 1"]);
    assert_eq!(target.read().items()[2].texts(), ["user:1"]);
}

#[test]
fn functions_run() {
    let cluster = lone_node();
    let mut client = cluster.client();
    let library = "#!lua name=lib\nredis.register_function('bump', function(keys) return redis.call('INCR', keys[1]) end)";
    client.send_raw(&encode(&["FUNCTION", "LOAD", library]));
    if cluster.nodes[0].version() < (7, 0) {
        return assert_error(&client.read(), "ERR unknown command");
    }
    assert_eq!(client.read(), "lib");
    assert_eq!(client.call("FCALL bump 1 n"), 1);
}
