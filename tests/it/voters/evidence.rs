//! What nodes say of themselves that could mislead the choice of a master.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::disks::{AOF, Site, persistent};
use super::{AMPLE, operate, printed, sole_master};
use crate::rig::{Cluster, Redis, encode, eventually, free_address, server_binary, throughout};

#[test]
fn hashes_whose_fields_expired_while_the_site_was_down_are_not_taken_for_lost() {
    let mut site = Site::start(persistent(AOF));
    let mut app = site.cluster.client();
    if app.call("HSETEX probe PX 1 FIELDS 1 f 1").is_error("ERR") {
        // Before Redis 8 and Valkey 9, only whole keys expire.
        return;
    }
    let hashes = (0..3000).map(|hash| format!("HSETEX session:{hash} EX 600 FIELDS 1 f 1"));
    let hashes: Vec<_> = hashes.collect();
    app.pipeline(&hashes.iter().map(String::as_str).collect::<Vec<_>>());
    site.cluster.wait_for_replicas();
    site.leave_behind(&[1, 2]);
    site.cluster.proxies.iter_mut().for_each(|it| it.kill());
    let expire =
        "for n = 0, 2999 do redis.call('HPEXPIRE', 'session:' .. n, 1, 'FIELDS', 1, 'f') end";
    // It stops before its own timer has dropped them, and does so when it is back.
    let mut direct = site.cluster.nodes[0].client();
    direct.send_raw(&[encode(&["EVAL", expire, "0"]), encode(&["SHUTDOWN", "NOW"])].concat());
    site.cluster.nodes[0].wait_for_exit();
    site.shut_down(&[1, 2]);

    site.start_nodes(&[0]);
    eventually("the hashes are gone", || {
        site.cluster.nodes[0].call("DBSIZE") == 1100
    });
    site.start_nodes(&[1, 2]);
    site.start_voters();
    site.cluster.nodes[1..].iter().for_each(super::reattach);
    assert_eq!(site.assert_nothing_is_lost(), 0);
}

#[test]
fn a_sync_tool_neither_blocks_a_failover_nor_is_a_problem() {
    let builder = Cluster::of(3, 3).set("master.durability", "replicated");
    let mut cluster = builder.start();
    let mut tool = TcpStream::connect(cluster.nodes[0].address).unwrap();
    let port = free_address().port().to_string();
    tool.write_all(&encode(&["REPLCONF", "listening-port", &port]))
        .unwrap();
    tool.read_exact(&mut [0; 5]).unwrap();
    tool.write_all(&encode(&["PSYNC", "?", "-1"])).unwrap();
    for voter in &cluster.proxies {
        eventually("the tool is noticed", || {
            voter.status()["findings"][0]["kind"] == "unknown_replica"
        });
        printed(&operate(voter, &["status"]), 0);
    }

    assert_eq!(cluster.client().call("SET key value"), "OK");
    cluster.fail_over();
    assert_eq!(cluster.client().call("APPEND key s"), 6);
}

#[test]
fn replicas_that_keep_their_keys_through_a_failed_copy_take_over() {
    for durability in ["async", "replicated"] {
        let mut cluster = Cluster::of(3, 3)
            .redis("repl-diskless-load swapdb\nrepl-diskless-sync yes\nrepl-diskless-sync-delay 1")
            .redis("loading-process-events-interval-bytes 1024\nrdbcompression no")
            .set("master.durability", durability)
            .start();
        let value = "x".repeat(5000);
        let fill =
            format!("EVAL \"for n = 1, 2000 do redis.call('SET', n, ARGV[1]) end\" 0 {value}");
        assert!(!cluster.client().call(&fill).is_error(""));
        cluster.wait_for_replicas();
        if durability == "replicated" {
            super::in_sync::wait_for_set(&cluster, &[1, 2]);
        }

        cluster.nodes[0].client().pipeline(&[
            "CONFIG SET rdb-key-save-delay 5000",
            "DEBUG CHANGE-REPL-ID",
            "CLIENT KILL TYPE replica",
        ]);
        eventually("every voter has seen both load", || {
            cluster.proxies.iter().all(|voter| {
                let replicas = &voter.status()["replicas"];
                [0, 1].map(|it| replicas[it]["ineligible"] == "it is loading its data") == [true; 2]
            })
        });
        cluster.nodes[0].client().send("SHUTDOWN NOSAVE NOW");

        cluster.wait_for_new_master(0);
        assert_eq!(cluster.client().call("DBSIZE"), 2000);
    }
}

#[test]
fn a_switchover_passes_over_a_favourite_that_lags() {
    let mut cluster = Cluster::of(3, 1).redis_on(1, "replica-priority 10").start();
    // It keeps its link, and applies nothing.
    assert_eq!(cluster.nodes[1].call("CLIENT PAUSE 60000 WRITE"), "OK");
    assert_eq!(cluster.client().call("SET key value"), "OK");
    eventually("the voter knows that it is behind", || {
        let state = &cluster.proxies[0].sentinel("MASTER mymaster").record()["standfast-state"];
        state.contains(r#""behind":true"#)
    });
    operate(&cluster.proxies[0], &["switchover"]);
    assert_eq!(cluster.wait_for_new_master(0), 2);
}

#[test]
fn a_master_that_was_in_use_before_it_took_a_former_masters_address_is_left_alone() {
    let mut ours = Cluster::of(2, 1).start();
    ours.fail_over();
    ours.nodes[0].restart();
    sole_master(&mut ours);

    ours.proxies[0].freeze();
    ours.nodes[0].kill();
    let stranger = Redis::start_at(server_binary(), ours.nodes[0].address, &[]);
    assert_eq!(stranger.call("SET key theirs"), "OK");
    ours.proxies[0].thaw();

    eventually("it is known for a stranger", || {
        let findings = ours.proxies[0].status()["findings"].to_string();
        findings.contains("another deployment")
    });
    throughout(AMPLE, "it stays a master", || stranger.is_master());
}

#[test]
fn a_master_that_is_killed_is_not_said_to_have_left_all_its_writes() {
    let mut cluster = Cluster::of(2, 1).set("master.crash_after", "2s").start();
    cluster.fail_over();
    let log = cluster.proxies[0].log();
    assert!(log.contains("all that it was last seen with"), "{log}");
}
