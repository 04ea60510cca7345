//! Writes that got no reply, or whose reply still waited for a replica.

use super::*;

const INCR: &str = "EVAL \"return redis.call('INCR', 'n')\" 0";

fn outcomes(proxy: &Proxy, outcome: &str) -> f64 {
    proxy.metric(&format!(
        r#"standfast_receipts_total{{outcome="{outcome}"}}"#
    ))
}

fn relayed_pair() -> RelayedPair {
    RelayedPair::start(&[], |config| config)
}

fn kill_relayed_master(setup: &mut RelayedPair) {
    setup.master.kill();
    setup.relay.cut();
}

/// Has `commands` wait unrun in a write pause, and cuts their connection on the proxy's side only.
/// Redis would still run them when the pause ends.
fn lose_requests(setup: &RelayedPair, client: &mut Client, address: &str, commands: &[&str]) {
    let mut admin = setup.master.client();
    let mut connection = |address| {
        let (all, wanted) = (admin.call("CLIENT LIST"), format!(" addr={address} "));
        all.text()
            .lines()
            .find(|it| it.contains(&wanted))
            .map(str::to_owned)
    };
    setup.master.call("CLIENT PAUSE 20000 WRITE");
    send_all(client, commands);
    eventually("the write is paused", || {
        field(&connection(address).unwrap(), "flags").contains('b')
    });
    setup.relay.strand(address);
    eventually("the proxy has closed the old connection", || {
        connection(address).is_none()
    });
    setup.master.call("CLIENT UNPAUSE");
}

#[test]
fn writes_that_the_new_master_lacks_are_sent_again() {
    for (connections, durability) in [
        ("shared", "in_sync"),
        ("dedicated", "in_sync"),
        ("shared", "async"),
    ] {
        let mut cluster = Cluster::of(2, 1)
            .set("master.connections", connections)
            .set("master.durability", durability)
            .start();
        let mut clients = [(); 5].map(|()| marked_client(&cluster));
        for (database, client) in clients.iter_mut().enumerate() {
            client.pipeline(&[&format!("SELECT {database}"), "MULTI", "EXEC"]);
        }
        let [plain, pinned, queued, watching, publisher] = &mut clients;
        pinned.call("CLIENT ID");
        assert_eq!([plain.call("INCR n"), pinned.call("INCR n")], [1, 1]);
        queued.call("GET n");
        watching.call("WATCH n");
        publisher.call("PUBLISH c m");
        let transaction = ["MULTI", "INCR n", "EXEC"];
        lose_with_master(&mut cluster, || {
            send_all(plain, &["GET n", "INCR n", "GET n"]);
            pinned.send("INCR n");
            send_all(queued, &transaction);
            send_all(watching, &transaction);
            publisher.send("PUBLISH c m");
        });
        let three = |client: &mut Client| [(); 3].map(|()| client.read());
        assert_eq!(Reply::Array(three(plain).into()).texts(), ["1", "2", "2"]);
        assert_eq!(pinned.read(), 2);
        assert_eq!(three(queued)[2].texts(), ["1"]);
        assert_eq!(three(watching)[2], Reply::Null);
        assert_eq!(publisher.read(), 0);
        assert_eq!(plain.call("DBSIZE"), 1);
        assert_eq!(outcomes(&cluster.proxies[0], "resent"), 5.0);
    }
}

#[test]
fn a_freeze_opens_no_connection_for_each_doubted_client() {
    const CLIENTS: usize = 1500;
    let mut cluster = Cluster::of(3, 1).start();
    let mut clients: Vec<_> = (0..CLIENTS).map(|_| cluster.client()).collect();
    for client in &mut clients {
        assert_eq!(client.call("PING"), "PONG");
    }
    await_marks(&Vec::from_iter(&cluster.nodes), &mut clients[0]);
    let opened =
        |cluster: &Cluster| cluster.proxies[0].metric("standfast_backend_connections_opened_total");
    let before = opened(&cluster);
    lose_with_master(&mut cluster, || {
        clients.iter_mut().for_each(|it| it.send("INCR n"))
    });
    let mut counts: Vec<_> = clients.iter_mut().map(|it| it.read().integer()).collect();
    counts.sort_unstable();
    assert!(counts.into_iter().eq(1..=CLIENTS as i64));
    assert!(outcomes(&cluster.proxies[0], "resent") > 0.0);
    let opened = opened(&cluster) - before;
    assert!(opened < 50.0, "{opened} connections");
}

#[test]
fn a_write_that_is_still_on_its_way_is_stopped_before_it_is_sent_again() {
    for (first, commands) in [
        ("PING", &["INCR n"][..]),
        ("PING", &["MULTI", "INCR n", "EXEC"]),
        ("CLIENT ID", &[INCR]),
        ("CLIENT ID", &["MULTI", INCR, "EXEC"]),
    ] {
        let setup = relayed_pair();
        let (mut client, address) = setup.client_after(first);
        lose_requests(&setup, &mut client, &address, commands);
        for _ in commands {
            assert!(!client.read().is_error(""), "{commands:?}");
        }
        assert_eq!(setup.master.call("GET n"), "1");
    }
}

#[test]
fn a_write_that_ran_stays_in_doubt_even_if_its_marks_were_refused_unseen() {
    for change in ["PING", "ACL SETUSER default -publish"] {
        let setup = relayed_pair();
        let (mut client, address) = setup.client();
        setup.relay.mute(&address);
        setup.master.call(change);
        client.send("INCR n");
        eventually("the write has run", || calls(&setup.master, "incr") == 1);
        setup.master.call("ACL SETUSER default +publish");
        setup.relay.strand(&address);
        assert_error(&client.read(), "INDOUBT");
        assert_eq!(client.call("GET n"), "1", "{change}");
        assert_eq!(outcomes(&setup.proxy, "in_doubt"), 1.0);
    }
}

#[test]
fn a_write_that_a_full_copy_has_brought_is_not_sent_again() {
    for load in ["disabled", "swapdb"] {
        let load = format!("repl-diskless-load {load}");
        let lines = ["repl-backlog-size 16kb", "repl-diskless-sync yes", &load];
        let mut setup =
            RelayedPair::start(&lines, |config| config.set("master.durability", "async"));
        let (mut client, address) = setup.client();
        setup.relay.mute(&address);
        setup.replica.freeze();
        setup.master.call("CLIENT KILL TYPE replica");
        client.send("INCR n");
        eventually("the write has run", || calls(&setup.master, "incr") == 1);
        for _ in 0..20 {
            setup
                .master
                .call(&format!("SET filler {}", "x".repeat(30_000)));
        }
        setup.replica.thaw();
        eventually("the replica has the write, from a full copy", || {
            let status = setup.proxy.status();
            counter(&setup.master, "sync_full") == 2
                && setup.replica.follows(setup.relay.address)
                && status["replicas"][0]["master_link_up"] == true
        });
        kill_relayed_master(&mut setup);
        assert_error(&client.read(), "INDOUBT");
        assert_eq!(client.call("GET n"), "1");
    }
}

#[test]
fn withheld_replies_are_taken_back_if_the_new_master_lacks_their_writes() {
    let mut setup = relayed_pair();
    let (mut client, _) = setup.client();
    let mut changed = setup.proxy.client();
    eventually("the replica is in sync", || {
        setup.proxy.metric("standfast_replicas_in_sync") > 0.0
    });
    client.pipeline(&["RPUSH queue a b", "MULTI", "EXEC"]);
    let replica = setup.master.call("CLIENT LIST TYPE replica");
    setup.relay.mute(&field(replica.text(), "addr"));
    send_all(
        &mut client,
        &["INCR n", "GET n", "MULTI", "INCR n", "EXEC", "LPOP queue"],
    );
    send_all(&mut changed, &["INCR other", "SELECT 1", "SET done 1"]);
    eventually("the writes have run", || {
        calls(&setup.master, "lpop") + calls(&setup.master, "set") == 2
    });
    assert!(client.is_silent_for(QUIET));
    kill_relayed_master(&mut setup);

    let replies = [(); 6].map(|()| client.read());
    assert!(
        replies[0] == 1 && replies[1] == "1" && replies[5] == "a",
        "{replies:?}"
    );
    assert_eq!(replies[4].texts(), ["2"]);
    assert_eq!(client.call("LRANGE queue 0 -1").texts(), ["b"]);
    // Sent again behind its SELECT, this write would land in another database.
    assert_error(&changed.read(), "INDOUBT");
    assert_eq!([changed.read(), changed.read()], ["OK", "OK"]);
    assert_eq!(changed.call("KEYS *").texts(), ["done"]);
}

#[test]
fn a_withheld_reply_is_delivered_if_the_new_master_has_its_write() {
    let mut cluster = Cluster::of(3, 1)
        .set("master.durability", "replicated")
        .set("master.min_acks", 2)
        .set("master.ack_timeout", "20s")
        .start();
    let mut client = marked_client(&cluster);
    cluster.nodes[2].freeze();
    client.send("INCR n");
    eventually("a replica has the write", || {
        cluster.nodes[1].call("GET n") == "1"
    });
    assert!(client.is_silent_for(QUIET));
    cluster.nodes[0].kill();
    assert_eq!(cluster.wait_for_new_master(0), 1);
    assert!(
        client.is_silent_for(QUIET),
        "no replica of the new master has it"
    );
    cluster.nodes[2].thaw();
    cluster.nodes[0].restart();
    assert_eq!(client.read(), 1);
    assert_eq!(outcomes(&cluster.proxies[0], "delivered"), 1.0);
}

#[test]
fn a_lone_redis_gets_no_marks() {
    let cluster = lone_node();
    let (mut client, mut spy) = (cluster.client(), cluster.nodes[0].client());
    spy.call("PSUBSCRIBE __standfast__:*");
    (1..=20).for_each(|count| assert_eq!(client.call("INCR n"), count));
    assert_eq!(spy.call("PING").texts()[0], "pong");
}

#[test]
fn a_write_that_may_have_run_never_expires_as_not_run() {
    for mode in ["resolve", "resend"] {
        let mut setup = RelayedPair::start(&["replica-priority 0"], |config| {
            config
                .set("master.in_doubt", mode)
                .set("master.hold_timeout", "1s")
        });
        let mut client = setup.proxy.client();
        match mode {
            "resolve" => await_marks(&[&setup.master, &setup.replica], &mut client),
            _ => drop(client.call("PING")),
        }
        setup.relay.drop_replies();
        client.send("INCR n");
        eventually("the write has run", || calls(&setup.master, "incr") == 1);
        setup.replica.freeze();
        kill_relayed_master(&mut setup);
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
}

#[test]
fn a_reload_that_turns_receipts_off_leaves_a_waiting_write_in_doubt() {
    let mut setup = RelayedPair::start(&[], |config| config.set("master.down_after", "20s"));
    let (mut client, address) = setup.client();
    setup.master.call("CLIENT PAUSE 20000 WRITE");
    client.send("INCR n");
    assert!(client.is_silent_for(QUIET));
    setup.relay.strand(&address);
    wait_for_held(&setup.proxy, 1);
    setup
        .proxy
        .reload(|config| config.set("master.in_doubt", "error"));
    assert_error(&client.read(), "INDOUBT");
}

#[test]
fn an_invalidation_among_the_replies_to_marks_reaches_its_client() {
    let setup = relayed_pair();
    let ((mut target, _), mut tracker) = (setup.client_after("CLIENT ID"), setup.master.client());
    let id = target.pipeline(&["HELLO 3", "CLIENT ID", "INCR n"])[1].integer();
    tracker.pipeline(&[&format!("CLIENT TRACKING ON REDIRECT {id}"), "GET k"]);
    setup.relay.pause();
    target.send("INCR n");
    assert!(target.is_silent_for(QUIET));
    setup.master.call("SET k new");
    setup.relay.heal();
    assert!(target.read_raw().starts_with(b">2\r\n$10\r\ninvalidate"));
    assert_eq!(target.read(), 2);
}

#[test]
fn no_mark_takes_the_place_of_the_command_that_client_caching_is_for() {
    let cluster = with_replica();
    let mut client = marked_client(&cluster);
    client.pipeline(&["HELLO 3", "CLIENT TRACKING ON OPTIN"]);
    let read = "EVAL \"return redis.call('GET', 'k')\" 1 k";
    client.pipeline(&["INCR n", "CLIENT CACHING yes", read]);
    cluster.nodes[0].call("SET k new");
    assert!(client.read_raw().starts_with(b">2\r\n$10\r\ninvalidate"));
}
