//! Connections on which nothing moves for longer than a dead one is given, but which are alive.

use std::time::Duration;

use crate::rig::{Client, Cluster, encode};

/// A dead connection is given five seconds.
const LONG: Duration = Duration::from_secs(9);

fn patient() -> Cluster {
    Cluster::of(1, 1).set("master.down_after", "60s").start()
}

/// Its id changes with its backend connection.
fn pinned(cluster: &Cluster) -> (Client, i64) {
    let mut client = cluster.client();
    let id = client.call("CLIENT ID").integer();
    (client, id)
}

#[test]
fn a_frozen_node_keeps_its_connections_also_those_that_are_full() {
    let cluster = patient();
    let [mut idle, mut waiting, mut uploading] = [(); 3].map(|()| pinned(&cluster));
    let mut sharing = cluster.client();
    assert_eq!(sharing.call("PING"), "PONG");

    cluster.nodes[0].freeze();
    waiting.0.send("INCR n");
    for (client, bytes) in [(&mut uploading.0, 4_000_000), (&mut sharing, 500_000)] {
        client.send_raw(&encode(&["APPEND", &bytes.to_string(), &"v".repeat(bytes)]));
    }
    assert!(uploading.0.is_silent_for(LONG));
    cluster.nodes[0].thaw();

    assert_eq!(waiting.0.read(), 1);
    assert_eq!(uploading.0.read(), 4_000_000);
    assert_eq!(sharing.read(), 500_000);
    for (client, id) in [&mut idle, &mut waiting, &mut uploading] {
        assert_eq!(client.call("CLIENT ID"), *id);
    }
}

#[test]
fn a_client_that_does_not_read_keeps_its_connection() {
    const VALUE_BYTES: usize = 1_000_000;
    const READS: usize = 60;
    let cluster = patient();
    let (mut slow, id) = pinned(&cluster);
    slow.call(&format!("SETRANGE k {} v", VALUE_BYTES - 1));
    slow.send_raw(&encode(&["GET", "k"]).repeat(READS));

    let mut blocked = cluster.client();
    blocked.send("BLPOP jobs 0");
    assert!(blocked.is_silent_for(LONG));
    let backlog = cluster.nodes[0].call(&format!("CLIENT LIST ID {id}"));
    assert!(!backlog.text().contains(" omem=0 "), "{backlog:?}");

    for _ in 0..READS {
        assert_eq!(slow.read().text().len(), VALUE_BYTES);
    }
    assert_eq!(slow.call("CLIENT ID"), id);
}
