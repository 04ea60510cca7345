//! `standfast pause` and `resume`.

use super::{AMPLE, assert_none_promoted, finish, lost, operate, printed, sole_master, writers_on};
use crate::rig::{Cluster, Proxy, eventually, throughout};

fn is_paused(proxy: &Proxy) -> bool {
    !proxy.status()["paused_ms"].is_null()
}

#[test]
fn a_pause_holds_over_restarts_until_it_is_ended() {
    let mut cluster = Cluster::of(3, 3).observers(1).start();
    cluster.proxies[2].kill();
    let report = printed(&operate(&cluster.proxies[3], &["pause"]), 0);
    assert_eq!(report.matches("paused for 10m").count(), 2, "{report}");
    assert!(report.contains("learns of this"), "{report}");

    cluster.proxies[..2].iter_mut().for_each(|it| it.kill());
    cluster.proxies[..3].iter_mut().for_each(Proxy::restart);
    eventually("all know of it", || cluster.proxies.iter().all(is_paused));
    let proxy = &cluster.proxies[2];
    let status = printed(&operate(proxy, &["status", "--wait", "20s"]), 0);
    assert!(
        status.contains("warning: automatic failovers and repairs are paused"),
        "{status}"
    );
    assert!(proxy.get("/").1.contains("Paused"));
    assert!((500.0..=600.0).contains(&proxy.metric("standfast_paused_seconds")));

    cluster.nodes[0].kill();
    cluster.proxies[0].wait_for_log("+sdown master");
    assert_none_promoted(&cluster.nodes[1..]);
    assert!(printed(&operate(&cluster.proxies[0], &["status"]), 1).contains("standfast resume"));

    let told = operate(&cluster.proxies[0], &["resume", "--json"]);
    let told: serde_json::Value = serde_json::from_str(&printed(&told, 0)).unwrap();
    assert_eq!(told["voters"][2]["outcome"], "obeys");
    cluster.wait_for_new_master(0);
}

#[test]
fn a_pause_stops_repairs_but_no_switchover_and_ends_by_itself() {
    let mut cluster = Cluster::of(3, 3).start();
    let writers = writers_on(&cluster.proxies);
    printed(&operate(&cluster.proxies[0], &["pause", "--for", "1h"]), 0);

    printed(&operate(&cluster.proxies[0], &["switchover"]), 0);
    let master = sole_master(&mut cluster);
    assert_ne!(master, 0);
    eventually("a replica is set free", || {
        cluster.nodes[0]
            .client()
            .try_call("REPLICAOF NO ONE")
            .is_ok()
    });
    throughout(3 * AMPLE, "it is left so", || {
        !cluster.nodes[0].follows(cluster.nodes[master].address)
    });

    printed(
        &operate(&cluster.proxies[1], &["pause", "--for", "200ms"]),
        0,
    );
    assert_eq!(sole_master(&mut cluster), master);
    eventually("it is over", || !cluster.proxies.iter().any(is_paused));
    let logs = finish(writers, &cluster.nodes[master]);
    assert_eq!(lost(&logs, &cluster.nodes[master]), 0);
    for length in ["0s", "25h", "10"] {
        printed(
            &operate(&cluster.proxies[0], &["pause", "--for", length]),
            2,
        );
    }
}

#[test]
fn during_a_pause_the_master_can_be_restarted_in_place_but_cannot_wipe_its_replicas() {
    let mut cluster = Cluster::of(3, 3)
        .redis("appendonly yes")
        .redis("repl-diskless-sync yes\nrepl-diskless-sync-delay 2")
        .start();
    let mut app = cluster.client();
    assert_eq!(app.call("INCR n"), 1);
    printed(&operate(&cluster.proxies[0], &["pause"]), 0);
    printed(
        &operate(&cluster.proxies[0], &["status", "--wait", "20s"]),
        0,
    );

    cluster.nodes[0].restart();
    eventually("it is served again", || app.call("SET k v") == "OK");
    assert_eq!(sole_master(&mut cluster), 0);
    printed(
        &operate(&cluster.proxies[0], &["status", "--wait", "20s"]),
        0,
    );

    cluster.nodes[0].restart_empty();
    cluster.proxies[0].wait_for_log("automatic failovers are paused");
    assert_none_promoted(&cluster.nodes[1..]);
    printed(&operate(&cluster.proxies[0], &["resume"]), 0);
    cluster.wait_for_new_master(0);
    assert_eq!(app.call("GET n"), "1");
}
