//! The commands of a rolling upgrade: `switchover --from` and `status --wait`.

use std::thread;

use super::{AMPLE, detach, finish, lost, operate, printed, reattach, sole_master, writers_on};
use crate::rig::{Cluster, MASTER, Redis, eventually, free_address, throughout};

#[test]
fn switchover_from_moves_the_master_only_if_it_is_there() {
    let mut cluster = Cluster::of(3, 3).observers(1).start();
    let writers = writers_on(&cluster.proxies);
    let from = |proxy: usize, node: &str| {
        printed(
            &operate(&cluster.proxies[proxy], &["switchover", "--from", node]),
            0,
        )
    };

    assert!(from(0, &cluster.nodes[1].address.to_string()).contains("is a replica"));
    let misspelt = operate(
        &cluster.proxies[3],
        &["switchover", "--from", "127.0.0.1:1"],
    );
    assert!(printed(&misspelt, 1).contains("is none of the nodes"));
    assert_eq!(cluster.proxies[0].status()["config_epoch"], 0);

    // Two hooks at once, which name the node differently.
    let master = cluster.nodes[0].address;
    thread::scope(|scope| {
        scope.spawn(|| from(1, &format!("localhost:{}", master.port())));
        from(3, &master.to_string());
    });

    let master = sole_master(&mut cluster);
    assert_ne!(master, 0);
    assert_eq!(
        cluster.proxies[0].metric("standfast_master_switches_total"),
        1.0
    );
    let logs = finish(writers, &cluster.nodes[master]);
    assert_eq!(lost(&logs, &cluster.nodes[master]), 0);
    assert!(logs.iter().all(|log| log.errors.is_empty()), "{logs:?}");
}

#[test]
fn a_switchover_that_outlasts_its_time_limit_is_no_success() {
    let cluster = Cluster::of(3, 1)
        .set("master.failover_timeout", "2s")
        .start();
    // It keeps its link to the old master, and the new one will turn it away.
    assert_eq!(cluster.nodes[2].call("CONFIG SET masterauth wrong"), "OK");
    let target = cluster.nodes[1].address.to_string();

    let report = printed(
        &operate(&cluster.proxies[0], &["switchover", "--to", &target]),
        1,
    );

    assert!(
        report.contains("before every replica followed it"),
        "{report}"
    );
}

#[test]
fn status_waits_until_every_node_and_voter_is_back() {
    let mut cluster = Cluster::of(3, 3).start();
    let _writers = writers_on(&cluster.proxies[..1]);
    let wait = |cluster: &Cluster, proxy: usize, limit: &str, code: i32| {
        printed(
            &operate(&cluster.proxies[proxy], &["status", "--wait", limit]),
            code,
        )
    };
    wait(&cluster, 0, "20s", 0);

    // Each fault is too new for the proxy to have called it one.
    detach(&cluster.nodes[2]);
    let replica = cluster.nodes[2].address.to_string();
    wait(&cluster, 0, "1s", 1);
    thread::scope(|scope| {
        let waiting = scope.spawn(|| wait(&cluster, 0, "25s", 0));
        throughout(AMPLE, "it waits", || !waiting.is_finished());
        reattach(&cluster.nodes[2]);
        assert!(waiting.join().unwrap().contains(&replica));
    });
    assert!(cluster.nodes[2].follows(cluster.nodes[0].address));

    cluster.proxies[2].kill();
    wait(&cluster, 0, "1s", 1);
    wait(&cluster, 2, "1s", 3);
    cluster.proxies[2].restart();
    wait(&cluster, 2, "20s", 0);
    wait(&cluster, 0, "20s", 0);
}

#[test]
fn one_masters_trouble_can_be_left_out_of_status_and_readiness() {
    let other = format!(
        "[[master]]\nname = 'a&b'\nlisten = '{}'\nnodes = ['{}']\nquorum = 1\n",
        free_address(),
        free_address()
    );
    let redis = Redis::start(&[]);
    let proxy = crate::rig::ProxyConfig::new(redis.address)
        .append(&other)
        .start();
    let ready = |query: &str| proxy.get(&format!("/readyz{query}")).0;

    eventually("one master is ready", || {
        ready(&format!("?master={MASTER}")) == 200
    });
    assert_eq!([ready(""), ready("?master=a%26b")], [503, 503]);
    assert_eq!(ready(&format!("?master={MASTER}&master=a%26b")), 503);
    assert_eq!(ready("?master=nonesuch"), 404);

    let status = |arguments: &[&str], code| {
        printed(&operate(&proxy, &[&["status"], arguments].concat()), code)
    };
    assert!(!status(&["--master", MASTER, "--wait", "20s"], 0).contains("a&b"));
    assert!(!status(&["--master", MASTER, "--json"], 0).contains("a&b"));
    assert!(status(&[], 1).contains("a&b needs attention"));
    assert!(status(&["--master", "nonesuch"], 2).contains(MASTER));
    assert!(status(&["--wait", "5"], 2).contains("needs a unit"));
}
