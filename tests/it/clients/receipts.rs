//! Writes that got no reply, under `in_doubt = "resolve"` and `"resend"`.

use super::*;

const INCR: &str = "EVAL \"return redis.call('INCR', 'n')\" 0";

fn resolving() -> Relayed {
    Relayed::start(|config| config.set("master.in_doubt", "resolve"))
}

fn outcomes(proxy: &Proxy, outcome: &str) -> f64 {
    proxy.metric(&format!(
        r#"standfast_receipts_total{{outcome="{outcome}"}}"#
    ))
}

/// Has `commands` wait unrun in a write pause, and cuts their connection on the proxy's side only.
/// Redis would still run them when the pause ends.
fn lose_requests(setup: &Relayed, client: &mut Client, commands: &[&str]) {
    let mut admin = setup.node.client();
    admin.call("CLIENT PAUSE 20000 WRITE");
    send_all(client, commands);
    let paused = wait_for("the write is paused", || {
        let connections = admin.call("CLIENT LIST");
        let is_paused = |line: &&str| line.contains("flags=xb") && line.contains("cmd=set");
        let line = connections.text().lines().find(is_paused)?;
        Some(line.split(['=', ' ']).nth(1).unwrap().to_owned())
    });
    setup.relay.strand();
    eventually("the proxy has closed the old connection", || {
        admin
            .call(&format!("CLIENT LIST ID {paused}"))
            .text()
            .is_empty()
    });
    admin.call("CLIENT UNPAUSE");
}

#[test]
fn writes_that_the_new_master_lacks_are_sent_again() {
    for connections in ["shared", "dedicated"] {
        let mut cluster = Cluster::of(2, 1)
            .set("master.in_doubt", "resolve")
            .set("master.connections", connections)
            .start();
        let mut clients = [(); 4].map(|()| cluster.client());
        for (database, client) in clients.iter_mut().enumerate() {
            client.call(&format!("SELECT {database}"));
        }
        let [plain, pinned, queued, watching] = &mut clients;
        pinned.call("CLIENT ID");
        assert_eq!([plain.call("INCR n"), pinned.call("INCR n"),], [1, 1]);
        queued.pipeline(&["MULTI", "INCR n"]);
        watching.pipeline(&["WATCH n", "MULTI", "INCR n"]);
        lose_with_master(&mut cluster, || {
            send_all(plain, &["GET n", "INCR n", "GET n"]);
            pinned.send("INCR n");
            queued.send("EXEC");
            watching.send("EXEC");
        });
        assert_eq!(
            Reply::Array(vec![plain.read(), plain.read(), plain.read()]).texts(),
            ["1", "2", "2"]
        );
        assert_eq!(pinned.read(), 2);
        assert_eq!(queued.read().texts(), ["1"]);
        assert_eq!(watching.read_raw(), b"*-1\r\n");
        assert_eq!(plain.call("DBSIZE"), 1);
        assert_eq!(outcomes(&cluster.proxies[0], "resent"), 4.0);
    }
}

#[test]
fn a_script_is_sent_again_if_only_its_connection_was_lost() {
    let setup = resolving();
    let mut client = setup.client();
    let transaction = ["MULTI", "INCR a", INCR, "EXEC"];
    assert_eq!(client.call(INCR), 1);
    lose_requests(&setup, &mut client, &[INCR]);
    assert_eq!(client.read(), 2);

    assert_eq!(client.pipeline(&transaction)[3].texts(), ["1", "3"]);
    lose_requests(&setup, &mut client, &transaction);
    assert_eq!([(); 3].map(|()| client.read()), ["OK", "QUEUED", "QUEUED"]);
    assert_eq!(client.read().texts(), ["2", "4"]);
}

#[test]
fn a_message_stays_in_doubt() {
    let mut cluster = Cluster::of(2, 1).set("master.in_doubt", "resolve").start();
    let mut client = cluster.client();
    client.call("INCR n");
    lose_with_master(&mut cluster, || client.send("PUBLISH c m"));
    assert_error(&client.read(), "INDOUBT");
}

#[test]
fn a_write_that_is_still_on_its_way_is_stopped_before_it_is_sent_again() {
    let setup = resolving();
    let mut client = setup.client();
    client.call("INCR n");
    lose_requests(&setup, &mut client, &["INCR n"]);
    assert_eq!(client.read(), 2);
    assert_eq!(setup.node.call("GET n"), "2");
}

#[test]
fn a_write_that_ran_stays_in_doubt_whatever_became_of_its_mark() {
    let swap = "SWAPDB 15 9";
    for (before, after) in [("PING", "PING"), ("FLUSHALL", "PING"), (swap, swap)] {
        let setup = resolving();
        let mut client = setup.client();
        client.call("SET other 1");
        setup.node.call(before);
        setup.relay.drop_replies();
        client.send("INCR n");
        eventually("the write has run", || calls(&setup.node, "incr") == 1);
        setup.node.call(after);
        setup.relay.cut();
        setup.relay.heal();
        assert_error(&client.read(), "INDOUBT");
        assert_eq!(client.call("GET n"), "1", "{before}");
        assert_eq!(outcomes(&setup.proxy, "in_doubt"), 1.0);
    }
}

/// The refusal is unseen, and `DEL` is a write that Redis would have run without its mark.
#[test]
fn a_write_does_not_run_where_its_mark_is_refused() {
    for (refuse, allow) in [
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"),
        (
            "CONFIG SET min-replicas-to-write 1",
            "CONFIG SET min-replicas-to-write 0",
        ),
        ("ACL SETUSER default -eval", "ACL SETUSER default +eval"),
        ("ACL SETUSER default -select", "ACL SETUSER default +select"),
        (
            "ACL SETUSER default resetkeys ~n",
            "ACL SETUSER default allkeys",
        ),
    ] {
        let setup = resolving();
        let mut client = setup.client();
        client.call("INCR n");
        let transactions = calls(&setup.node, "multi");
        setup.relay.drop_replies();
        assert_eq!(setup.node.call(refuse), "OK");
        client.send("DEL n");
        eventually("the batch has been refused", || {
            calls(&setup.node, "multi") > transactions
                && setup.node.info("errorstat_EXECABORT").is_some()
        });
        assert_eq!(setup.node.call(allow), "OK");
        setup.relay.cut();
        setup.relay.heal();
        assert_eq!(client.read(), 1, "{refuse}");
    }
}

#[test]
fn an_acl_that_drops_the_transaction_and_the_mark_leaves_the_write_in_doubt() {
    let setup = resolving();
    let mut client = setup.client();
    client.call("INCR n");
    setup.relay.drop_replies();
    setup.node.call("ACL SETUSER default -multi -eval");
    client.send("INCR n");
    eventually("the write has run", || calls(&setup.node, "incr") == 2);
    setup.relay.cut();
    setup.relay.heal();
    assert_error(&client.read(), "INDOUBT");
    assert_eq!(client.call("INCR n"), 3);
    assert!(setup.proxy.metric("standfast_marks_refused_total") > 0.0);
}

#[test]
fn marks_change_no_reply() {
    let cluster = Cluster::of(1, 1).set("master.in_doubt", "resolve").start();
    let direct = Redis::start(&[]);
    let (mut client, mut reference) = (cluster.client(), direct.client());
    for commands in [
        &[
            "SET k v",
            "INCR k",
            "SET k",
            "GET k",
            "PUBLISH c m",
            "APPEND k w",
        ][..],
        &[
            "MULTI", "INCR n", "GET k", "EXEC", "MULTI", "INCR n", "NONESUCH", "EXEC",
        ],
        &["WATCH n", "INCR n", "MULTI", "INCR n", "EXEC", "KEYS n"],
        &["MULTI", "DEL k", "CONFIG SET maxmemory 1", "EXEC"],
        &[
            "SET k v",
            "DEL n",
            "CONFIG SET maxmemory 0",
            "SETRANGE k 900000 x",
            "GET k",
        ],
        &[
            "HELLO 3",
            "MULTI",
            "HSET h a 1",
            "HGETALL h",
            "EXEC",
            "HSET h b 2",
            "HGETALL h",
        ],
    ] {
        let mut replies = [client.pipeline(commands), reference.pipeline(commands)];
        if commands[0] == "HELLO 3" {
            replies
                .iter_mut()
                .for_each(|replies| drop(replies.remove(0)));
        }
        assert!(replies[0] == replies[1], "{commands:?}");
    }
    assert!(cluster.nodes[0].info("db15").is_some());
}

#[test]
fn a_withheld_reply_is_delivered_if_the_new_master_has_its_write() {
    let mut cluster = Cluster::of(3, 1)
        .set("master.in_doubt", "resolve")
        .set("master.durability", "replicated")
        // Without that right there are no closing marks, which would confirm the write at once.
        .redis("user standfast on >secret ~* &* +@all -acl")
        .set("master.username", "standfast")
        .set("master.password", "secret")
        .set("master.ack_timeout", "20s")
        .start();
    let mut client = cluster.client();
    assert_eq!(client.call("INCR n"), 1);
    // The barrier cannot learn the write's offset, as when the master dies just after its reply.
    cluster.nodes[0].call("ACL SETUSER standfast -info");
    client.send("INCR n");
    for replica in &cluster.nodes[1..] {
        eventually("a replica has the write", || replica.call("GET n") == "2");
    }
    cluster.nodes[0].kill();
    assert_eq!(client.read(), 2);
    assert_eq!(outcomes(&cluster.proxies[0], "delivered"), 1.0);
}

#[test]
fn a_write_that_may_have_run_never_expires_as_not_run() {
    for mode in ["resolve", "resend"] {
        let mut setup = Relayed::start(|config| {
            config
                .set("master.in_doubt", mode)
                .set("master.hold_timeout", "1s")
        });
        let mut client = setup.client();
        client.call("INCR n");
        setup.relay.drop_replies();
        client.send("INCR n");
        eventually("the write has run", || calls(&setup.node, "incr") == 2);
        setup.node.kill();
        assert_error(&client.read(), "INDOUBT");
        assert_error(&client.call("INCR n"), "MASTERDOWN");
    }
}

#[test]
fn resend_accepts_a_double() {
    let setup = Relayed::start(|config| config.set("master.in_doubt", "resend"));
    let mut client = setup.client();
    setup.lose_replies(&mut client, &["INCR n"], "incr");
    assert_eq!(client.read(), 2);
    assert_eq!(setup.node.info("db15"), None);
}

#[test]
fn a_reload_that_turns_receipts_off_leaves_a_waiting_write_in_doubt() {
    let mut setup = resolving();
    let mut client = setup.client();
    client.call("INCR n");
    setup.relay.drop_replies();
    client.send("INCR n");
    eventually("the write has run", || calls(&setup.node, "incr") == 2);
    setup.relay.pause();
    setup.relay.cut();
    wait_for_held(&setup.proxy, 1);
    setup
        .proxy
        .reload(|config| config.set("master.in_doubt", "error"));
    setup.relay.cut();
    setup.relay.heal();
    assert_error(&client.read(), "INDOUBT");
    assert_eq!(client.call("GET n"), "2");
}

#[test]
fn a_transaction_gets_no_receipt_where_its_mark_could_fail_alone() {
    for (change, queued) in [("PING", INCR), ("ACL SETUSER default -getdel", "INCR n")] {
        let setup = resolving();
        let mut client = setup.client();
        client.call("CLIENT ID");
        setup.node.call(change);
        client.pipeline(&["MULTI", "SET other 1", "EXEC", "MULTI", queued]);
        setup.relay.drop_replies();
        client.send("EXEC");
        eventually("the write has run", || calls(&setup.node, "incr") == 1);
        setup.node.call("ACL SETUSER default +getdel");
        setup.relay.cut();
        setup.relay.heal();
        assert_error(&client.read(), "INDOUBT");
        assert_eq!(client.call("GET n"), "1");
        assert_eq!(setup.proxy.metric("standfast_receipts_total"), 0.0);
    }
}

#[test]
fn a_marked_script_that_imitates_a_refusal_runs_once() {
    let mut cluster = Cluster::of(2, 1).set("master.in_doubt", "resolve").start();
    cluster.fail_over();
    let mut client = cluster.client();
    let script = "redis.call('INCR', 'n') \
        return redis.error_reply('NOREPLICAS Not enough good replicas to write.')";
    assert_error(&client.call(&format!("EVAL \"{script}\" 0")), "NOREPLICAS");
    assert_eq!(client.call("GET n"), "1");
}

#[test]
fn an_invalidation_among_the_replies_to_a_mark_reaches_its_client() {
    let setup = resolving();
    let (mut target, mut tracker) = (setup.client(), setup.node.client());
    let id = target.pipeline(&["HELLO 3", "CLIENT ID", "INCR n"])[1].integer();
    tracker.pipeline(&[&format!("CLIENT TRACKING ON REDIRECT {id}"), "GET k"]);
    setup.relay.pause();
    target.send("INCR n");
    assert!(target.is_silent_for(QUIET));
    setup.node.call("SET k new");
    setup.relay.heal();
    assert!(target.read_raw().starts_with(b">2\r\n$10\r\ninvalidate"));
    assert_eq!(target.read(), 2);
}
