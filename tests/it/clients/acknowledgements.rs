//! With `durability = "replicated"`, no write is acknowledged that too few replicas have.

use super::*;
use crate::rig::{free_address, wait_for};

const WRITING_SCRIPT: &str = "EVAL \"return redis.call('incr', 'n')\" 0";

/// A cluster, and a client of the replicas' port that is served by `nodes[1]`.
fn with_reader(ack_timeout: &str) -> (Cluster, Client) {
    let address = free_address();
    let cluster = Cluster::of(2, 1)
        .set("master.durability", "replicated")
        .set("master.ack_timeout", ack_timeout)
        .set("master.hold_timeout", ack_timeout)
        .set("master.replica_listen", address.to_string())
        .start();
    let port = format!("tcp_port:{}", cluster.nodes[1].address.port());
    let reader = wait_for("a client reaches the replica", || {
        let mut client = Client::connect(address);
        let server = client.call("INFO server");
        server.text().contains(&port).then_some(client)
    });
    (cluster, reader)
}

#[track_caller]
fn assert_no_write_is_acknowledged(client: &mut Client) {
    assert_error(&client.call("SET k v"), "INDOUBT");
    assert_error(&client.call(WRITING_SCRIPT), "INDOUBT");
    assert_error(&client.pipeline(&["MULTI", "INCR n", "EXEC"])[2], "INDOUBT");
}

#[test]
fn a_writable_replica_acknowledges_no_write_and_a_read_only_one_still_runs_scripts() {
    let (cluster, mut reader) = with_reader("20s");
    assert_error(&reader.call("SET k v"), "READONLY");
    assert_eq!(reader.call("EVAL 'return 7' 0"), 7);
    cluster.nodes[1].call("CONFIG SET replica-read-only no");
    assert_no_write_is_acknowledged(&mut reader);
    assert_eq!(reader.call("GET absent"), Reply::Null);
}

#[test]
fn a_replica_that_was_just_promoted_acknowledges_no_write_that_only_it_has() {
    let (cluster, mut reader) = with_reader("300ms");
    // Both reach the node at once, so the write runs before any proxy can know of the promotion.
    let replies = reader.pipeline(&["MULTI", "REPLICAOF NO ONE", "EXEC", "SET k v"]);
    assert_error(&replies[3], "INDOUBT");
    assert_eq!(cluster.nodes[0].call("GET k"), Reply::Null);
}

#[test]
fn a_master_that_stands_in_acknowledges_no_write_that_only_it_has() {
    let (mut cluster, mut reader) = with_reader("300ms");
    cluster.nodes[1].kill();
    eventually("the master stands in", || {
        reader.call("ROLE").items()[0] == "master"
    });
    for write in ["SET k v", WRITING_SCRIPT] {
        assert_lacks_replicas(&reader.call(write));
    }
}

#[test]
fn a_replica_that_is_listed_twice_counts_once() {
    let cluster = Cluster::of(2, 1)
        .set("master.durability", "replicated")
        .set("master.min_acks", 2)
        .set("master.hold_timeout", "500ms")
        .start();
    // What a replica's earlier connection looks like to the master until it times out.
    let (master, port) = (&cluster.nodes[0], cluster.nodes[1].address.port());
    let mut ghost = master.client();
    ghost.call(&format!("REPLCONF listening-port {port}"));
    ghost.send("PSYNC ? -1");
    eventually("the replica is listed twice", || {
        ghost.send("REPLCONF ACK 1000000000");
        let second = master.info("slave1").unwrap_or_default();
        second.contains("state=online,offset=1000000000")
    });
    assert_error(
        &cluster.client().call("SET k v"),
        "MASTERDOWN too few replicas",
    );
}

#[test]
fn a_master_with_another_history_confirms_no_write_that_may_be_from_before() {
    // This user gets no closing marks, which would show that the replica has the write.
    let cluster = Cluster::of(2, 1)
        .set("master.durability", "replicated")
        .set("master.ack_timeout", "20s")
        .redis("user app on >secret ~* resetchannels +@all")
        .start();
    let mut client = cluster.client();
    assert_eq!(client.call("AUTH app secret"), "OK");
    assert_eq!(client.call("SET k 1"), "OK");
    // This is how a master looks that was demoted, overwritten and promoted again.
    let promotion = ["REPLICAOF 127.0.0.1 0", "REPLICAOF NO ONE"];
    let commands = [&["MULTI"][..], &promotion, &promotion, &["EXEC"]].concat();
    assert_eq!(
        cluster.nodes[0].client().pipeline(&commands)[5]
            .items()
            .len(),
        4
    );
    assert_error(&client.call("SET k 2"), "INDOUBT");
    eventually("writes are confirmed again", || {
        client.call("SET k 3") == "OK"
    });
}
