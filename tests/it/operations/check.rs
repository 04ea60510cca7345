//! `standfast check` names what is wrong, and how to mend it.

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use tempfile::TempDir;

use super::tls::least_acl;
use super::{assert_says, outcome};
use crate::rig::{Cluster, ProxyConfig, Redis, free_address, standfast};

fn check_file(path: &Path, flags: &[&str]) -> (i32, String) {
    outcome(
        standfast()
            .args(["check", "--config"])
            .arg(path)
            .args(flags),
    )
}

/// Checks a proxy that is not running. Naming itself as a peer saves the wait for hellos.
fn check(config: ProxyConfig, flags: &[&str]) -> (i32, String) {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("proxy.toml");
    let peers = vec![config.sentinel.to_string()];
    fs::write(&path, config.set("sentinel.peers", peers).text()).unwrap();
    check_file(&path, flags)
}

#[test]
fn a_healthy_cluster_passes_until_it_loses_its_majority() {
    let mut cluster = Cluster::of(2, 3).start();
    let path = cluster.proxies[0].config_path();
    let (code, output) = check_file(&path, &["--json"]);
    let report: serde_json::Value = serde_json::from_str(&output).unwrap();
    let findings = report["findings"].as_array().unwrap();
    assert!(
        code == 0 && findings.iter().all(|finding| finding["level"] == "ok"),
        "{output}"
    );
    assert_says(&output, "1 of 1 replicas can be promoted");
    assert_says(&output, "3 of 3 voters are usable");

    cluster.proxies[1].kill();
    cluster.proxies[2].kill();
    let (code, output) = check_file(&path, &[]);
    assert_eq!(code, 1);
    assert_says(&output, "1 of 3 voters are usable, and a failover needs 2");
    assert_says(
        &output,
        &format!("standfast forget {}", cluster.proxies[1].config.sentinel),
    );
}

#[test]
fn a_newcomer_finds_the_voters_by_their_hellos_and_counts_an_even_number() {
    let cluster = Cluster::of(1, 1).start();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, ProxyConfig::new(cluster.nodes[0].address).text()).unwrap();
    let (code, output) = check_file(file.path(), &[]);
    assert_eq!(code, 0, "{output}");
    assert_says(&output, "2 voters survive no more failures than 1");
}

#[test]
fn each_rule_of_the_least_acl_is_missed_and_nothing_is_changed() {
    let master = Redis::start(&[]);
    let replica = Redis::start(&[]);
    replica.follow(master.address);
    let config = ProxyConfig::new(replica.address)
        .set("master.username", "standfast")
        .set("master.password", "PASSWORD");
    let allow = |node: &Redis, acl: &str| {
        let rules = acl.strip_prefix("user standfast").unwrap();
        assert_eq!(
            node.call(&format!(
                "ACL SETUSER standfast reset resetchannels {rules}"
            )),
            "OK"
        );
    };
    allow(&master, least_acl());
    allow(&replica, least_acl());
    assert_eq!(check(config.clone(), &[]).0, 0);

    for rule in least_acl()
        .split(' ')
        .filter(|rule| rule.starts_with(['+', '&']))
    {
        if rule == "+reset" && replica.version() >= (7, 0) {
            continue;
        }
        allow(&replica, &least_acl().replacen(&format!(" {rule}"), "", 1));
        let (code, output) = check(config.clone(), &[]);
        assert_eq!(code, 1, "{rule}: {output}");
        assert_says(&output, if rule == "+info" { "NOPERM" } else { rule });
    }
    assert!(replica.follows(master.address));
}

#[test]
fn each_other_fault_is_named() {
    let master = Redis::start(&[]);
    let config = || ProxyConfig::new(master.address);
    let fails_with = |config, expected: &str| {
        let (code, output) = check(config, &[]);
        assert_eq!(code, 1, "{output}");
        assert_says(&output, expected);
    };
    fails_with(config().set("master.quorum", 2), "quorum is 2, which");
    fails_with(
        config().set("master.durability", "replicated"),
        "lower min_acks",
    );
    fails_with(
        config()
            .set("master.username", "u")
            .set("master.password", "p"),
        "WRONGPASS",
    );
    fails_with(
        config().set("state_dir", "proxy.toml/state"),
        "cannot write in",
    );
    fails_with(
        config().set("master.notification_script", "absent"),
        "cannot run",
    );
    fails_with(ProxyConfig::new(free_address()), "no master can be reached");
    let taken = config();
    let _listener = TcpListener::bind(taken.app).unwrap();
    fails_with(taken, "Address already in use");

    let other = Redis::start(&["replica-priority 0"]);
    let both = vec![master.address.to_string(), other.address.to_string()];
    fails_with(config().set("master.nodes", both), "are both masters");
    other.follow(master.address);
    fails_with(config(), "cannot be promoted: its replica-priority is 0");
}

#[test]
fn offline_needs_no_node_and_an_invalid_file_has_its_own_exit_code() {
    let config = ProxyConfig::new(free_address());
    assert_eq!(check(config.clone(), &["--offline"]).0, 0);
    let (code, output) = check(config.set("master.quorum", 0), &["--offline"]);
    assert_eq!(code, 2);
    assert_says(&output, "quorum: must be from 1");
}

#[test]
fn a_user_who_may_not_publish_marks_is_named() {
    let node = Redis::start(&[
        "user app on >secret ~app:* resetchannels +@all",
        "user old off",
    ]);
    let (_, output) = check(ProxyConfig::new(node.address), &[]);
    if node.version() >= (7, 0) {
        assert_says(&output, "ACL SETUSER app +publish &__standfast__:*");
        assert!(
            !output.contains("user default") && !output.contains("user old"),
            "{output}"
        );
    }
}
