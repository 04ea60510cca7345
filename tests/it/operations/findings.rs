//! `status`, `check`, the page and the metrics tell of each fault, and of its remedy.

use std::fs;
use std::process::Command;

use serde_json::Value;

use super::assert_says;
use crate::rig::{
    Client, Cluster, Process, Proxy, Redis, Writer, eventually, free_address, server_binary,
    wait_for,
};
use crate::voters::{detach, operate, printed, reattach};

fn find(findings: &Value, kind: &str) -> Option<Value> {
    let mut findings = findings.as_array().unwrap().iter();
    findings.find(|it| it["kind"] == kind).cloned()
}

/// `words` are in the finding's message, and `remedy` in its remedy.
#[track_caller]
pub fn assert_all_tell_of(proxy: &Proxy, kind: &str, words: &str, remedy: &str) {
    let finding = wait_for(&format!("{kind} is found"), || {
        find(&proxy.status()["findings"], kind)
    });
    assert_says(finding["message"].as_str().unwrap(), words);
    assert_says(finding["remedy"].as_str().unwrap(), remedy);
    let is_problem = finding["level"] == "problem";

    let status = printed(&operate(proxy, &["status"]), is_problem.into());
    assert_says(&status, words);
    assert_says(&status, remedy);
    let page = proxy.get("/").1;
    assert_says(&page, &format!("data-kind=\"{kind}\""));
    assert!(!is_problem || !page.contains("Healthy"), "{page}");
    assert!(proxy.metric(&format!("standfast_findings{{kind=\"{kind}\"}}")) >= 1.0);
    assert_check_finds(proxy, kind);
}

#[track_caller]
pub fn assert_check_finds(proxy: &Proxy, kind: &str) {
    let check: Value =
        serde_json::from_slice(&operate(proxy, &["check", "--json"]).stdout).unwrap();
    assert!(
        find(&check["findings"], kind).is_some(),
        "no {kind} in {check}"
    );
}

#[track_caller]
pub fn assert_all_is_well(proxy: &Proxy) {
    printed(&operate(proxy, &["status", "--wait", "25s"]), 0);
    assert_eq!(proxy.metric("standfast_problems"), 0.0);
}

/// With `peers`, `check` need not listen for hellos.
fn lone_voter(nodes: usize) -> Cluster {
    Cluster::of(nodes, 1)
        .adjust(|_, config| {
            let own = vec![config.sentinel.to_string()];
            config.set("sentinel.peers", own)
        })
        .start()
}

/// `check` finds it by itself too.
#[track_caller]
fn assert_found_without_a_proxy(proxy: &mut Proxy, kind: &str) {
    proxy.kill();
    assert_check_finds(proxy, kind);
    proxy.restart();
}

#[test]
fn a_replica_whose_link_is_down_or_that_takes_writes_is_reported_until_it_is_mended() {
    let mut cluster = lone_voter(3);
    let (proxy, replica) = (&mut cluster.proxies[0], &cluster.nodes[2]);
    // No master lists an unlinked replica, so `check` alone knows it only from the file.
    let nodes = [0, 2].map(|node| cluster.nodes[node].address.to_string());
    proxy.reload(|config| config.set("master.nodes", nodes.to_vec()));
    assert_all_is_well(proxy);

    detach(replica);
    assert_all_tell_of(
        proxy,
        "replica_unlinked",
        "to the master is down",
        "masterauth",
    );
    assert_found_without_a_proxy(proxy, "replica_unlinked");
    reattach(replica);
    assert_all_is_well(proxy);

    assert_eq!(replica.call("CONFIG SET replica-read-only no"), "OK");
    assert_all_tell_of(
        proxy,
        "writable_replica",
        "accepts writes",
        "replica-read-only yes",
    );
    assert_found_without_a_proxy(proxy, "writable_replica");
    proxy.reload(|config| config.set("master.intended", vec!["writable_replica"]));
    assert_all_is_well(proxy);
}

#[test]
fn a_replica_that_lags_is_reported_until_it_catches_up() {
    let mut cluster = lone_voter(2);
    let (proxy, replica) = (&mut cluster.proxies[0], &cluster.nodes[1]);
    let _writer = Writer::start(cluster.nodes[0].client());
    assert_eq!(replica.call("CLIENT PAUSE 60000 WRITE"), "OK");

    assert_all_tell_of(proxy, "replica_lags", "behind the master", "CPU");
    assert!(proxy.metric("standfast_replica_lag_seconds") >= 3.0);

    assert_eq!(replica.call("CLIENT UNPAUSE"), "OK");
    assert_all_is_well(proxy);
}

#[test]
fn a_replica_of_a_replica_is_reported() {
    let mut cluster = lone_voter(2);
    let upstream = cluster.nodes[1].address;
    let _chained = Redis::start(&[&format!("replicaof 127.0.0.1 {}", upstream.port())]);
    let words = format!("follows another replica, {upstream}");
    let remedy = format!("REPLICAOF 127.0.0.1 {}", cluster.nodes[0].address.port());

    assert_all_tell_of(&cluster.proxies[0], "chained_replica", &words, &remedy);
    assert_found_without_a_proxy(&mut cluster.proxies[0], "chained_replica");
}

#[test]
fn a_node_without_a_config_file_is_reported() {
    let mut cluster = lone_voter(1);
    let (address, directory) = (free_address(), tempfile::tempdir().unwrap());
    let mut command = Command::new(server_binary());
    command.args([
        "--bind",
        "127.0.0.1",
        "--port",
        &address.port().to_string(),
        "--replicaof",
        "127.0.0.1",
    ]);
    command
        .arg(cluster.nodes[0].address.port().to_string())
        .current_dir(&directory);
    let mut node = Process::spawn("redis", command);
    node.wait_until_ready(|| Client::try_connect(address).is_ok());

    assert_all_tell_of(
        &cluster.proxies[0],
        "no_config_file",
        "will forget its role",
        "redis.conf",
    );
    assert_found_without_a_proxy(&mut cluster.proxies[0], "no_config_file");
}

#[test]
fn every_voter_reports_a_failing_rewrite_until_it_works() {
    let cluster = Cluster::of(2, 3).start();
    // Even root cannot read a directory as a file, or rename a file over it.
    let path = cluster.nodes[0].directory().join("redis.conf");
    let text = fs::read(&path).unwrap();
    fs::remove_file(&path).unwrap();
    fs::create_dir(&path).unwrap();
    printed(&operate(&cluster.proxies[0], &["switchover"]), 0);

    for proxy in &cluster.proxies[..2] {
        assert_all_tell_of(
            proxy,
            "rewrite_fails",
            "will forget its role",
            "CONFIG REWRITE",
        );
    }

    fs::remove_dir(&path).unwrap();
    fs::write(&path, text).unwrap();
    assert_all_is_well(&cluster.proxies[1]);
    assert_says(&fs::read_to_string(&path).unwrap(), "replicaof");
}

#[test]
fn a_master_that_answers_misconf_is_said_to_have_a_failing_disk() {
    let mut cluster = lone_voter(1);
    let (proxy, master) = (&mut cluster.proxies[0], &cluster.nodes[0]);
    fs::create_dir(master.directory().join("dump.rdb")).unwrap();
    assert_eq!(master.call("CONFIG SET save '3600 1'"), "OK");
    master.call("BGSAVE");

    assert_all_tell_of(
        proxy,
        "node_disk_fails",
        "cannot write to its disk",
        "Free space",
    );
    proxy.wait_for_log("it answers MISCONF");
    assert_found_without_a_proxy(proxy, "node_disk_fails");

    fs::remove_dir(master.directory().join("dump.rdb")).unwrap();
    master.call("BGSAVE");
    assert_all_is_well(proxy);
}

#[test]
fn a_dead_node_and_dead_voters_are_reported() {
    let mut cluster = Cluster::of(3, 3).start();
    cluster.nodes[2].kill();
    assert_all_tell_of(
        &cluster.proxies[0],
        "node_down",
        "does not answer",
        "Start it. If it is retired, run `standfast forget",
    );

    cluster.proxies[1..].iter_mut().for_each(|it| it.kill());
    let proxy = &cluster.proxies[0];
    eventually("the quorum is missed", || {
        find(&proxy.status()["findings"], "no_quorum").is_some()
    });
    let status = printed(&operate(proxy, &["status"]), 1);
    assert_says(&status, "systemctl start standfast");
    assert_says(
        &status,
        &format!("standfast forget {}", cluster.proxies[1].config.sentinel),
    );
}

#[test]
fn whoever_asks_for_a_reload_learns_that_it_was_refused() {
    let mut cluster = lone_voter(1);
    let proxy = &mut cluster.proxies[0];

    proxy.rewrite(|config| config.set("workers", 3));
    assert_says(
        &printed(&operate(proxy, &["reload"]), 1),
        "changing workers takes a restart",
    );
    assert_says(
        &printed(&operate(proxy, &["status"]), 1),
        "reload was refused",
    );
    assert_all_tell_of(
        proxy,
        "reload_refused",
        "changing workers",
        "standfast reload",
    );

    proxy.rewrite(|config| config.set("workers", "many"));
    assert_says(&printed(&operate(proxy, &["reload"]), 2), "workers");

    proxy.rewrite(|config| config.set("workers", 1).set("master.parallel_syncs", 4));
    printed(&operate(proxy, &["reload"]), 0);
    printed(&operate(proxy, &["status"]), 0);
    assert_eq!(proxy.status()["settings"]["parallel_syncs"], 4);
}
