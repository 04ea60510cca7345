//! Changes made through the port while the process runs.

use crate::rig::{Cluster, MASTER, Proxy, Redis, Reply, eventually};

fn field(proxy: &Proxy, master: &str, name: &str) -> String {
    proxy.sentinel(&format!("MASTER {master}")).record()[name].clone()
}

#[test]
fn monitor_set_and_remove_outlive_a_restart() {
    let mut cluster = Cluster::of(1, 1).start();
    let other = Redis::start(&["requirepass hunter2"]);
    let voter = &mut cluster.proxies[0];
    let monitor = format!("MONITOR other 127.0.0.1 {} 1", other.address.port());

    assert_eq!(voter.sentinel(&monitor), "OK");
    assert!(
        voter
            .sentinel(&monitor)
            .is_error("ERR Duplicate master name")
    );
    assert_eq!(
        voter.sentinel("SET other auth-pass hunter2 down-after-milliseconds 1234"),
        "OK"
    );
    assert_eq!(field(voter, "other", "down-after-milliseconds"), "1234");

    voter.restart();
    assert_eq!(field(voter, "other", "down-after-milliseconds"), "1234");
    eventually("it logs in", || {
        Some(field(voter, "other", "runid")) == other.info("run_id")
    });
    assert!(!voter.log().contains("hunter2") && !voter.get("/status").1.contains("hunter2"));

    assert_eq!(voter.sentinel("REMOVE other"), "OK");
    voter.restart();
    assert_eq!(voter.sentinel("GET-MASTER-ADDR-BY-NAME other"), Reply::Null);
}

#[test]
fn a_set_with_one_bad_option_changes_nothing() {
    let cluster = Cluster::of(1, 1).start();
    let voter = &cluster.proxies[0];
    for bad in [
        "parallel-syncs none",
        "down-after-milliseconds 18446744073709551615",
    ] {
        assert!(
            voter
                .sentinel(&format!("SET {MASTER} quorum 5 {bad}"))
                .is_error("ERR")
        );
        assert_eq!(field(voter, MASTER, "quorum"), "1");
    }
    assert!(
        voter
            .sentinel("MONITOR 'a,b c' 127.0.0.1 1 1")
            .is_error("ERR")
    );
}

#[test]
fn reset_forgets_the_dead_and_finds_the_living_again() {
    let mut cluster = Cluster::of(3, 3).start();
    cluster.nodes[2].kill();
    cluster.proxies[2].kill();
    eventually("the master has noticed", || {
        cluster.nodes[0].info("slave1").is_none()
    });
    let voter = &cluster.proxies[0];
    for list in ["REPLICAS", "SENTINELS"] {
        eventually("the voter has noticed", || {
            let is_gone = |entry: &Reply| entry.record()["flags"].contains("disconnected");
            let entries = voter.sentinel(&format!("{list} {MASTER}"));
            entries.items().iter().any(is_gone)
        });
    }

    assert_eq!(voter.sentinel("RESET my*"), 1);
    eventually("only the living are known", || {
        field(voter, MASTER, "num-slaves") == "1"
            && field(voter, MASTER, "num-other-sentinels") == "1"
    });
}

#[test]
fn ckquorum_says_what_is_missing() {
    let mut cluster = Cluster::of(1, 3).set("master.down_after", "500ms").start();
    cluster.proxies[1..]
        .iter_mut()
        .for_each(|voter| voter.kill());
    let expected = "NOQUORUM 1 usable Sentinels. Not enough available Sentinels to reach the \
                    specified quorum for this master. Not enough available Sentinels to reach the \
                    majority and authorize a failover";
    eventually("the quorum is missed", || {
        cluster.proxies[0]
            .sentinel("CKQUORUM mymaster")
            .is_error(expected)
    });
}
