//! A transaction that arrives whole goes on the shared connection, and leaves nothing there.

use super::*;

const TRANSFER: [&str; 4] = ["MULTI", "INCR a", "INCR b", "EXEC"];

/// The first transaction of a user takes a connection of its own, and shows that Redis runs them.
fn warm(mut client: Client) -> Client {
    client.pipeline(&["MULTI", "PING", "EXEC"]);
    client
}

#[test]
fn a_crowds_transactions_need_no_more_connections_and_stay_atomic() {
    for in_doubt in ["error", "resolve"] {
        let cluster = Cluster::of(1, 1).set("master.in_doubt", in_doubt).start();
        let proxy = &cluster.proxies[0];
        let mut clients: Vec<_> = (0..100).map(|_| warm(cluster.client())).collect();
        // Each would keep a leased connection waiting.
        cluster.nodes[0].call("CLIENT PAUSE 200 WRITE");
        clients.iter_mut().for_each(|it| send_all(it, &TRANSFER));
        for client in &mut clients {
            assert_eq!([(); 3].map(|()| client.read()), ["OK", "QUEUED", "QUEUED"]);
            let results = client.read();
            assert_eq!(results.items()[0], results.items()[1]);
        }
        assert_eq!(cluster.nodes[0].call("GET b"), "100");
        let opened = proxy.metric("standfast_backend_connections_opened_total");
        assert!(opened <= 10.0, "{opened} connections were opened");
    }
}

#[test]
fn no_refusal_leaves_the_shared_connection_inside_a_transaction() {
    let cluster = Cluster::of(1, 1)
        .redis("user app on >secret ~* +@all")
        .start();
    let node = &cluster.nodes[0];
    let log_in = || {
        let mut client = cluster.client();
        client.call("AUTH app secret");
        warm(client)
    };
    let (mut client, mut neighbour) = (log_in(), log_in());
    for (refuse, allow) in [
        ("ACL SETUSER app -exec", "ACL SETUSER app +exec"),
        ("ACL SETUSER app -incr", "ACL SETUSER app +incr"),
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"),
        (
            "CONFIG SET min-replicas-to-write 1",
            "CONFIG SET min-replicas-to-write 0",
        ),
    ] {
        node.call(refuse);
        assert_error(&client.pipeline(&TRANSFER)[3], "EXECABORT");
        assert_eq!(neighbour.call("EXISTS a b"), 0, "{refuse}");
        node.call(allow);
    }

    // As on a direct connection, the commands then run one by one.
    node.call("ACL SETUSER app -multi");
    let replies = client.pipeline(&TRANSFER);
    assert_error(&replies[0], "NOPERM");
    assert_eq!(replies[1..3], [1, 1]);
    assert_eq!(neighbour.call("EXISTS a b"), 2);
}

#[test]
fn a_server_without_exec_gets_no_multi_on_the_shared_connection() {
    let cluster = Cluster::of(1, 1)
        .redis("rename-command EXEC COMMIT")
        .start();
    for _ in 0..2 {
        assert_error(&cluster.client().pipeline(&TRANSFER)[3], "ERR unknown");
        assert_eq!(cluster.client().call("EXISTS a b"), 0);
    }
}

#[test]
fn one_whose_replies_are_lost_is_in_doubt_and_has_run_once() {
    for in_doubt in ["error", "resolve"] {
        let setup = Relayed::start(|config| config.set("master.in_doubt", in_doubt));
        let mut client = setup.client();
        client.call("SET warm 1");
        setup.lose_replies(&mut client, &TRANSFER, "incr");
        assert_eq!([(); 3].map(|()| client.read()), ["OK", "QUEUED", "QUEUED"]);
        assert_error(&client.read(), "INDOUBT");
        assert_eq!(client.call("MGET a b").texts(), ["1", "1"]);
    }
}

#[test]
fn one_that_the_new_master_lacks_is_sent_again() {
    let mut cluster = Cluster::of(2, 1).start();
    let mut client = warm(marked_client(&cluster));
    let transaction = ["MULTI", "INCR a", "INCR b", "EXEC"];
    assert_eq!(client.pipeline(&transaction)[3].texts(), ["1", "1"]);
    lose_with_master(&mut cluster, || send_all(&mut client, &transaction));
    assert_eq!([(); 3].map(|()| client.read()), ["OK", "QUEUED", "QUEUED"]);
    assert_eq!(client.read().texts(), ["2", "2"]);
}
