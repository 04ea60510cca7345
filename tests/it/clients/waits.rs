//! WAIT and WAITAOF speak for the client's own earlier writes, whichever connection took them.

use super::*;

#[test]
fn wait_covers_a_write_on_the_shared_connection() {
    let cluster = Cluster::of(2, 1)
        .redis("user app on >secret resetchannels ~* +@all")
        .start();
    cluster.nodes[1].freeze();
    let mut clients = [
        &["SET k v"][..],
        &["MULTI", "SET k v", "EXEC"],
        &["SET k v", "WATCH k"],
    ]
    .map(|writes| {
        let mut client = cluster.client();
        client.call("AUTH app secret");
        client.pipeline(writes);
        assert_eq!(client.call("WAIT 1 50"), 0, "after {writes:?}");
        client
    });
    cluster.nodes[1].thaw();
    clients
        .iter_mut()
        .for_each(|client| assert_eq!(client.call("WAIT 1 0"), 1));
}

#[test]
fn waitaof_covers_a_write_on_the_shared_connection() {
    let cluster = Cluster::of(1, 1)
        .redis("appendonly yes")
        .redis("appendfsync no")
        .start();
    let mut client = cluster.client();
    let reply = client.pipeline(&["SET k v", "WAITAOF 1 0 50"]).remove(1);
    if cluster.nodes[0].version() < (7, 2) {
        return assert_error(&reply, "ERR unknown command");
    }
    assert_eq!(reply.texts(), ["0", "0"]);
    cluster.nodes[0].call("CONFIG SET appendfsync always");
    assert_eq!(
        client.pipeline(&["SET k w", "WAITAOF 1 0 0"])[1].texts(),
        ["1", "0"]
    );
}

#[test]
fn wait_never_vouches_for_a_write_on_an_earlier_master() {
    let mut cluster = Cluster::of(3, 1).start();
    let mut client = cluster.client();
    client.call("SET k v");
    cluster.fail_over();
    cluster.wait_for_replicas();
    assert_eq!(client.pipeline(&["WAIT 1 0", "WAIT 1 0"]), [0, 0]);
    assert_eq!(client.pipeline(&["SET k v", "WAIT 1 0"])[1], 1);
}

#[test]
fn wait_still_covers_a_write_after_its_connection_dropped() {
    let cluster = with_replica();
    let mut client = cluster.client();
    assert_eq!(client.pipeline(&["SET k v", "WAIT 1 0"])[1], 1);
    cluster.nodes[1].freeze();
    client.call("SET k w");
    drop_connections(&cluster.nodes[0]);
    assert_eq!(client.call("WAIT 1 50"), 0);
    cluster.nodes[1].thaw();
    assert_eq!(client.call("WAIT 1 0"), 1);
}
