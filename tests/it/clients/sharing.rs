//! Clients share few connections, and do not get in each other's way.

use super::*;

#[test]
fn a_thousand_clients_with_a_library_handshake_use_at_most_ten_connections() {
    let cluster = Cluster::of(1, 1)
        .redis("user app on >secret ~* +@all")
        .start();
    let before = counter(&cluster.nodes[0], "total_connections_received");
    let mut clients: Vec<_> = (0..1000).map(|_| cluster.client()).collect();
    for (n, client) in clients.iter_mut().enumerate() {
        let handshake = format!(
            "HELLO 3 AUTH app secret SETNAME c{n}\r\nCLIENT SETINFO LIB-NAME lib\r\nCLIENT MAINT_NOTIFICATIONS on\r\nSELECT 1"
        );
        client.send_raw(format!("{handshake}\r\nSET k{n} {n}\r\nGET k{n}\r\n").as_bytes());
    }
    for (n, client) in clients.iter_mut().enumerate() {
        let last = (0..6).map(|_| client.read()).last().unwrap();
        assert_eq!(last.text(), n.to_string());
    }
    let opened = counter(&cluster.nodes[0], "total_connections_received") - before;
    let connected = counter(&cluster.nodes[0], "connected_clients");
    println!("{opened} connections opened, {connected} connected");
    assert!(opened <= 10 && connected <= 10);
}

#[test]
fn ten_thousand_transactions_reuse_the_pool() {
    let cluster = lone_node();
    let before = cluster.proxies[0].metric("standfast_backend_connections_opened_total");
    std::thread::scope(|scope| {
        for mut client in (0..20).map(|_| cluster.client()) {
            scope.spawn(move || {
                for _ in 0..500 {
                    assert_eq!(
                        client.pipeline(&["MULTI", "INCR n", "EXEC"])[2]
                            .items()
                            .len(),
                        1
                    );
                }
            });
        }
    });
    assert_eq!(cluster.nodes[0].call("GET n"), "10000");
    // A lease for each client, the two connections for handshakes, and a shared one.
    let opened = cluster.proxies[0].metric("standfast_backend_connections_opened_total") - before;
    assert!(opened <= 23.0, "{opened} connections were opened");
    assert!(counter(&cluster.nodes[0], "total_connections_received") <= 40);
}

#[test]
fn parked_clients_do_not_hold_up_another() {
    let cluster = lone_node();
    let _parked = ["BLPOP l 0", "XREAD BLOCK 0 STREAMS s $", "WAIT 9 0"].map(|command| {
        let mut client = cluster.client();
        client.call("SET k v");
        client.send(command);
        client
    });
    wait_for_blocked(&cluster.nodes[0], 3);
    assert_eq!(cluster.client().call("GET k"), "v");
    assert_eq!(counter(&cluster.nodes[0], "blocked_clients"), 3);
}

#[test]
fn a_runaway_script_can_be_killed_from_any_database() {
    let cluster = Cluster::of(1, 1).redis("lua-time-limit 50").start();
    let [mut runner, mut bystander, mut killer] = [(); 3].map(|()| cluster.client());
    for client in [&mut runner, &mut bystander, &mut killer] {
        client.pipeline(&["SELECT 5", "PING"]);
    }
    runner.send("EVAL 'while true do end' 0");
    eventually("a bystander is told so", || {
        bystander.call("PING").is_error("BUSY")
    });
    assert_error(&cluster.client().call("GET k"), "BUSY");
    assert_eq!(killer.call("SCRIPT KILL"), "OK");
    assert_error(&runner.read(), "ERR");
    assert_eq!(bystander.call("PING"), "PONG");
}

#[test]
fn a_client_that_leaves_mid_transaction_or_mid_request_leaves_nothing_behind() {
    let cluster = lone_node();
    cluster
        .client()
        .pipeline(&["WATCH k", "MULTI", "SET k leaked"]);
    cluster
        .client()
        .send_raw(b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$100\r\nhalf");
    let replies = cluster
        .client()
        .pipeline(&["MULTI", "GET k", "EXEC", "GET k"]);
    assert_eq!(replies[2..], [Reply::Array(vec![Reply::Null]), Reply::Null]);
}

#[test]
fn dedicated_mode_gives_each_client_a_connection() {
    let cluster = Cluster::of(1, 1)
        .set("master.connections", "dedicated")
        .start();
    let mut clients: Vec<_> = (0..20).map(|_| cluster.client()).collect();
    clients
        .iter_mut()
        .for_each(|client| assert_eq!(client.call("PING"), "PONG"));
    assert_eq!(
        cluster.proxies[0].metric(r#"standfast_backend_connections{use="exclusive"}"#),
        20.0
    );
    drop(clients);
    eventually("they close with their clients", || {
        cluster.proxies[0].metric("standfast_backend_connections") == 0.0
    });
}

#[test]
fn requests_are_counted_by_class() {
    let cluster = lone_node();
    cluster
        .client()
        .pipeline(&["SET k v", "GET k", "GET k", "INCR k", "EVAL 'return 1' 0"]);
    let proxy = &cluster.proxies[0];
    eventually("the reads are counted", || {
        proxy.metric(r#"standfast_requests_total{class="read"}"#) == 2.0
    });
    assert_eq!(
        proxy.metric(r#"standfast_request_errors_total{class="write"}"#),
        1.0
    );
    eventually("a request was timed", || {
        proxy.metric("standfast_request_duration_seconds_count") >= 1.0
    });
}

#[test]
fn a_push_redirected_to_a_shared_connection_displaces_no_reply() {
    let cluster = lone_node();
    let (mut first, mut second, mut tracker) = (
        cluster.client(),
        cluster.client(),
        cluster.nodes[0].client(),
    );
    first.pipeline(&["HELLO 3", "STRLEN k"]);
    second.call("HELLO 3");
    let shared = connection_id(&cluster.nodes[0], "strlen");
    assert_eq!(
        tracker.call(&format!("CLIENT TRACKING ON REDIRECT {shared} BCAST")),
        "OK"
    );
    for n in 1..50 {
        first.send("INCR a");
        second.send("DECR b");
        assert_eq!([first.read(), second.read()], [n, -n]);
    }
}

#[test]
fn a_shared_connection_stays_within_the_least_query_buffer_limit() {
    let cluster = Cluster::of(1, 1)
        .set("master.down_after", "60s")
        .redis("client-query-buffer-limit 1mb")
        .start();
    let mut clients = [(); 40].map(|()| cluster.client());
    let mut admin = cluster.nodes[0].client();
    let request = crate::rig::encode(&["SET", "k", &"v".repeat(400_000)]).repeat(2);
    clients
        .iter_mut()
        .for_each(|client| _ = client.call("PING"));
    // While it is paused, Redis reads requests and runs none.
    admin.call("CLIENT PAUSE 60000 WRITE");
    clients
        .iter_mut()
        .for_each(|client| client.send_raw(&request));
    assert!(clients[0].is_silent_for(QUIET));
    admin.call("CLIENT UNPAUSE");
    for client in &mut clients {
        assert_eq!([client.read(), client.read()], ["OK", "OK"]);
    }
}
