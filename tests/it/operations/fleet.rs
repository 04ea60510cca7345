//! One voter shows all the proxies, and one command reaches them all.

use serde_json::{Value, json};

use super::assert_says;
use super::findings::{assert_all_is_well, assert_all_tell_of, assert_check_finds};
use crate::rig::programs::in_repository;
use crate::rig::{
    Client, Cluster, MASTER, Proxy, ProxyConfig, Redis, Relay, eventually, free_address, wait_for,
};
use crate::voters::{operate, printed};

fn listed(voter: &Proxy) -> Vec<Value> {
    serde_json::from_value(voter.status()["fleet"]["proxies"].take()).unwrap()
}

#[test]
fn a_voter_lists_each_proxy_for_as_long_as_it_runs() {
    let mut cluster = Cluster::of(2, 3).observers(1).start();
    let _apps = [(); 5].map(|()| cluster.proxies[3].client());
    let observer = wait_for("the observer is listed with its apps", || {
        let list = listed(&cluster.proxies[0]);
        (list.get(3).cloned()).filter(|it| it["clients"] == 5 && it["hold"].is_null())
    });
    let master = cluster.master().address.to_string();
    assert_eq!(
        json!([
            observer["observer"],
            observer["version"],
            observer["serves"],
            observer["ip"]
        ]),
        json!([true, env!("CARGO_PKG_VERSION"), master, "127.0.0.1"])
    );
    assert_eq!(cluster.proxies[0].status()["voters"], 3);
    let status = printed(&operate(&cluster.proxies[0], &["status"]), 0);
    assert_eq!(status.matches(" serving").count(), 4, "{status}");
    assert_says(&cluster.proxies[0].get("/").1, "4 in all");

    cluster.proxies[3].kill();
    eventually("it is gone", || listed(&cluster.proxies[0]).len() == 3);
    cluster.nodes.iter_mut().for_each(|node| node.kill());
    eventually("all hold", || {
        listed(&cluster.proxies[0])
            .iter()
            .all(|it| it["hold"].is_string())
    });
}

fn pose_as(voter: &Proxy, presence: &Value) -> (Client, crate::rig::Reply) {
    let mut client = voter.sentinel_client();
    let reply = client.call(&format!("STANDFAST PRESENT {MASTER} '{presence}'"));
    (client, reply)
}

#[test]
fn a_thousand_observers_are_folded_around_the_one_that_differs() {
    let cluster = Cluster::of(1, 1).start();
    let voter = &cluster.proxies[0];
    let observer = |number: usize, version: &str| {
        let mut presence = listed(voter).remove(0);
        (presence["id"], presence["observer"]) = (json!(number.to_string()), json!(true));
        presence["version"] = json!(version);
        presence
    };
    let mut usual = observer(0, "1.0.0");
    let join = |number: usize| {
        usual["id"] = json!(number.to_string());
        pose_as(voter, &usual).0
    };
    let mut crowd = Vec::from_iter((1..1000).map(join));
    let _odd = pose_as(voter, &observer(0, "0.0.7"));
    assert!(pose_as(voter, &observer(0, "`reboot`")).1.is_error("ERR"));
    assert!(
        pose_as(voter, &observer(0, &"9".repeat(2000)))
            .1
            .is_error("ERR")
    );

    let status = wait_for("all are counted", || {
        // One that asks nothing for long is shown apart, as silent.
        crowd.iter_mut().for_each(|it| it.send("PING"));
        Some(printed(&operate(voter, &["status"]), 0))
            .filter(|it| it.contains("999 alike") && it.contains("0.0.7"))
    });
    assert!(
        status.contains("each of the 1001") && status.lines().count() < 20,
        "{status}"
    );
    assert!(voter.get("/").1.len() < 20_000);
    let all = printed(&operate(voter, &["status", "--all"]), 0);
    assert_eq!(all.matches(" 1.0.0 ").count(), 999);
    assert_eq!(voter.get("/proxies").1.matches("\"1.0.0\"").count(), 999);

    drop(crowd);
    eventually("they are gone", || {
        voter.status()["fleet"]["groups"] == json!([])
    });
    assert_eq!(voter.status()["voters"], 1);
}

#[test]
fn a_setting_that_differs_between_proxies_is_a_finding() {
    let mut cluster = Cluster::of(1, 2).observers(1).start();
    cluster.proxies[2].reload(|config| config.set("master.down_after", "9s"));
    assert_all_tell_of(
        &cluster.proxies[0],
        "settings_differ",
        "down_after is 2s here, and 9s on observer",
        "the same down_after",
    );
    assert_all_tell_of(
        &cluster.proxies[2],
        "settings_differ",
        "down_after is 9s here, and 2s on voter",
        "the same down_after",
    );

    cluster.proxies[1].reload(|config| config.set("master.quorum", 1));
    cluster.proxies[2].reload(|config| {
        config
            .set("master.down_after", "2s")
            .set("master.durability", "async")
    });
    eventually("each is named", || {
        let findings = cluster.proxies[0].status()["findings"].take();
        let subjects = findings.as_array().unwrap().iter().map(|it| &it["subject"]);
        subjects.eq(&[json!("durability"), json!("quorum")])
    });
}

#[test]
fn one_forget_retires_a_node_on_observers_and_on_a_voter_that_was_away() {
    let mut cluster = Cluster::of(3, 3).observers(1).start();
    let [master, _, retired] = [0, 1, 2].map(|index| cluster.nodes[index].address.to_string());
    let replicas = |proxy: &Proxy| proxy.status()["replicas"].as_array().unwrap().len();
    eventually("the observer knows it", || {
        replicas(&cluster.proxies[3]) == 2
    });
    let forget = |node: &str| operate(&cluster.proxies[0], &["forget", node]);
    assert_says(&printed(&forget(&master), 1), "is the master");

    cluster.proxies[2].kill();
    cluster.nodes[2].kill();
    let output = printed(&operate(&cluster.proxies[0], &["forget", &retired]), 1);
    assert_eq!(output.matches("forgot").count(), 2, "{output}");
    cluster.proxies[2].restart();
    cluster.proxies[0].restart();
    for proxy in &cluster.proxies {
        assert_all_is_well(proxy);
        assert_eq!(replicas(proxy), 1);
    }

    cluster.nodes[2].restart();
    cluster.wait_until_settled(3);
    cluster.nodes[2].kill();
    assert_all_tell_of(&cluster.proxies[0], "node_down", &retired, "Start it.");
}

#[test]
fn an_observer_that_is_cut_off_or_lacks_a_password_says_so() {
    let cluster = Cluster::of(1, 1).set("sentinel.password", "secret").start();
    let (to_node, to_voter) = (
        Relay::start(cluster.nodes[0].address),
        Relay::start(cluster.proxies[0].config.sentinel),
    );
    let config = ProxyConfig::new(to_node.address)
        .set("sentinel.role", "observer")
        .set("sentinel.peers", vec![to_voter.address.to_string()]);
    let mut observer = config.start();
    assert_all_tell_of(&observer, "cut_off", "can use no voter", "password");
    assert_says(
        &printed(&operate(&observer, &["status"]), 1),
        "This proxy cannot serve",
    );

    observer.reload(|config| config.set("sentinel.password", "secret"));
    eventually("it serves", || observer.serving().is_some());
    [&to_node, &to_voter].iter().for_each(|relay| relay.pause());
    let status = wait_for("it finds itself cut off", || {
        let status = String::from_utf8(operate(&observer, &["status"]).stdout).unwrap();
        status.contains("no voter and no node").then_some(status)
    });
    for wrong in [
        "There is no master",
        "Start it",
        "--force",
        "does not answer\n         ->",
    ] {
        assert!(!status.contains(wrong), "{status}");
    }
}

#[test]
fn a_cluster_node_is_the_same_finding_everywhere() {
    let node = Redis::start(&[
        "cluster-enabled yes",
        &format!("cluster-port {}", free_address().port()),
    ]);
    let config = ProxyConfig::new(node.address);
    let own = vec![config.sentinel.to_string()];
    let mut proxy = config.set("sentinel.peers", own).start();
    assert_all_tell_of(
        &proxy,
        "cluster_node",
        "belongs to a Redis Cluster",
        "standalone",
    );
    proxy.wait_for_log("belongs to a Redis Cluster");
    proxy.kill();
    assert_check_finds(&proxy, "cluster_node");
}

#[test]
#[ignore = "needs scripts/install-test-tools"]
fn a_switchover_to_a_newer_redis_needs_force() {
    let master = Redis::start_at("redis-server", free_address(), &[]);
    let follow = format!("replicaof 127.0.0.1 {}", master.address.port());
    let newer = Redis::start_at(
        in_repository("target/tools/redis8/bin/redis-server"),
        free_address(),
        &[&follow],
    );
    let older = Redis::start_at(
        "redis-server",
        free_address(),
        &[&follow, "replica-priority 200"],
    );
    let proxy = ProxyConfig::new(master.address).start();
    let mut cluster = Cluster {
        proxies: vec![proxy],
        nodes: vec![master, newer, older],
    };
    cluster.wait_until_settled(1);
    let newer = cluster.nodes[1].address.to_string();

    let refusal = printed(
        &operate(&cluster.proxies[0], &["switchover", "--to", &newer]),
        1,
    );
    assert_says(&refusal, "may be unable to take a full copy");
    cluster.wait_for_replicas();
    printed(&operate(&cluster.proxies[0], &["switchover"]), 0);
    assert_eq!(cluster.wait_for_new_master(0), 2);
    assert_all_is_well(&cluster.proxies[0]);
    printed(
        &operate(
            &cluster.proxies[0],
            &["switchover", "--to", &newer, "--force"],
        ),
        0,
    );
    assert_eq!(cluster.wait_for_new_master(2), 1);
}
