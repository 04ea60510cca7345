//! The logins that the manual gives observers: enough to follow, and too little to lead.

use super::tls::least_acl;
use crate::rig::{Client, Cluster, Proxy, ProxyConfig, Redis, Writer};
use crate::voters::{finish, lost, operate, printed, sole_master};

const READ_ONLY_USER: &str = "[[sentinel.user]]\nname = 'observer'\n\
                              password = 'watching'\nprevious_password = 'watched'\n";

/// The nodes' `user observer …` line of the manual, so that the manual is what is tested.
fn observer_acl() -> String {
    let mut manual = include_str!("../../../docs/security.md").lines();
    let line = manual.find(|line| line.starts_with("user observer "));
    line.unwrap().replace("PASSWORD", "watching")
}

fn as_observer(config: ProxyConfig) -> ProxyConfig {
    config
        .set("sentinel.username", "observer")
        .set("sentinel.password", "watching")
        .set("master.username", "observer")
        .set("master.password", "watching")
}

fn as_voter(config: ProxyConfig) -> ProxyConfig {
    config
        .set("sentinel.password", "voting")
        .set("master.username", "standfast")
        .set("master.password", "leading")
        .append(READ_ONLY_USER)
}

/// Three voters, and then an observer.
fn site() -> Cluster {
    Cluster::of(3, 3)
        .observers(1)
        .redis(&least_acl().replace("PASSWORD", "leading"))
        .redis(&observer_acl())
        .set("master.durability", "replicated")
        .adjust(|index, config| match index {
            0..3 => as_voter(config),
            _ => as_observer(config),
        })
        .start()
}

#[track_caller]
fn assert_passes_check_and_status(observer: &Proxy) {
    printed(&operate(observer, &["status", "--wait", "30s"]), 0);
    let report = printed(&operate(observer, &["check"]), 0);
    assert!(report.lines().all(|it| it.starts_with("ok")), "{report}");
}

fn denials(node: &Redis) -> usize {
    node.call("ACL LOG").items().len()
}

#[test]
fn an_observer_with_its_own_logins_follows_a_switchover_and_a_failover() {
    let mut cluster = site();
    assert_passes_check_and_status(&cluster.proxies[3]);
    let mut app = cluster.proxies[3].client();
    let script = app.call("SCRIPT LOAD 'return 7'");
    let writer = Writer::start(cluster.proxies[3].client());

    printed(&operate(&cluster.proxies[0], &["switchover"]), 0);
    let second = sole_master(&mut cluster);
    cluster.wait_until_settled(3);
    cluster.fail_over();
    cluster.nodes[second].restart();
    let third = sole_master(&mut cluster);

    let master = &cluster.nodes[third];
    assert_eq!(lost(&finish(vec![writer], master), master), 0);
    assert_eq!(app.call(&format!("EVALSHA {} 0", script.text())), 7);
    assert_passes_check_and_status(&cluster.proxies[3]);
    assert_eq!(cluster.nodes.iter().map(denials).sum::<usize>(), 0);
}

#[test]
fn check_names_a_right_that_an_observer_lacks() {
    let cluster = site();
    let denial = "ACL SETUSER observer -client +client|setname";
    assert_eq!(cluster.nodes[1].call(denial), "OK");
    let report = printed(&operate(&cluster.proxies[3], &["check"]), 1);
    assert!(report.contains("SETUSER observer +client|kill"), "{report}");
}

#[test]
fn an_observers_logins_cannot_fail_over_vote_or_change_a_role() {
    let mut cluster = site();
    let master = cluster.nodes[0].address;
    let vote = format!(
        "SENTINEL IS-MASTER-DOWN-BY-ADDR {} {} 9 {}",
        master.ip(),
        master.port(),
        "f".repeat(40)
    );
    let mut voter = Client::connect(cluster.proxies[0].config.sentinel);
    assert!(voter.call("AUTH watching").is_error("WRONGPASS"));
    for password in ["watching", "watched"] {
        assert_eq!(voter.call(&format!("AUTH observer {password}")), "OK");
        for change in ["SENTINEL FAILOVER mymaster", "SENTINEL RESET *", &vote] {
            assert!(voter.call(change).is_error("NOPERM"), "{change}");
        }
    }

    let mut node = cluster.nodes[1].client();
    assert_eq!(node.call("AUTH observer watching"), "OK");
    for change in [
        "SLAVEOF NO ONE",
        "REPLICAOF NO ONE",
        "FAILOVER",
        "CLIENT PAUSE 1",
        "CONFIG GET masterauth",
        "REPLCONF listening-port 1",
        "GET k",
    ] {
        assert!(node.call(change).is_error("NOPERM"), "{change}");
    }

    let refusal = printed(&operate(&cluster.proxies[3], &["switchover"]), 1);
    assert!(refusal.contains("NOPERM"), "{refusal}");
    assert_eq!(sole_master(&mut cluster), 0);
}
