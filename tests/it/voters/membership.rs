//! Who counts as a voter, and whose word moves the master.

use super::{AMPLE, finish, observer_of, operate, printed, writers_on};
use crate::rig::{Cluster, MASTER, ProxyConfig, Redis, eventually, free_address, throughout};

#[test]
fn observers_and_a_replaced_voter_leave_three_voters() {
    let mut cluster = Cluster::of(2, 3).start();
    for _ in 0..20 {
        assert_eq!(observer_of(&cluster).start().client().call("PING"), "PONG");
    }
    cluster.proxies[2].restart_without_state();
    let new_id = cluster.proxies[2].sentinel("MYID").text().to_owned();
    for voter in &cluster.proxies[..2] {
        eventually("the new id is known", || {
            voter.status()["peers"].to_string().contains(&new_id)
        });
    }
    cluster.wait_until_settled(3);
    for voter in &cluster.proxies {
        assert_eq!(voter.status()["voters"], 3);
    }

    // The newcomer's vote is now needed.
    cluster.proxies[1].kill();
    assert_eq!(cluster.fail_over(), 1);
}

#[test]
fn an_observer_follows_failovers_and_keeps_no_state() {
    let mut cluster = Cluster::of(2, 3).observers(1).start();
    let writers = writers_on(&cluster.proxies[3..]);
    assert_eq!(cluster.fail_over(), 1);
    finish(writers, &cluster.nodes[1]);

    // Its config names only the node that is now dead.
    cluster.proxies[3].restart();
    assert_eq!(cluster.proxies[3].client().call("SET key value"), "OK");
    assert!(!cluster.proxies[3].directory().join("state").exists());
}

#[test]
fn a_forgotten_voter_stops_counting_toward_the_majority() {
    let mut cluster = Cluster::of(2, 4).set("master.quorum", 2).start();
    let retired = cluster.proxies[3].config.sentinel.to_string();
    let forget = |cluster: &Cluster| operate(&cluster.proxies[0], &["forget", &retired]);
    assert!(printed(&forget(&cluster), 1).contains("stop it first"));

    cluster.proxies[3].kill();
    eventually("the voter is forgotten", || {
        forget(&cluster).status.success()
    });
    assert!(printed(&forget(&cluster), 1).contains("no voter knows"));
    cluster.proxies[1].restart();
    for voter in &cluster.proxies[..3] {
        assert_eq!(voter.sentinel("SENTINELS mymaster").items().len(), 2);
    }

    // Two of four would not have been a majority.
    cluster.proxies[2].kill();
    assert_eq!(cluster.fail_over(), 1);
}

#[test]
fn an_apps_hello_steers_nothing() {
    let cluster = Cluster::of(2, 3).set("sentinel.password", "peers").start();
    let (master, replica) = (cluster.nodes[0].address, cluster.nodes[1].address);
    let outsider = Redis::start(&[]);
    let voter = &cluster.proxies[1];
    let real = (
        voter.config.sentinel,
        voter.sentinel("MYID").text().to_owned(),
    );
    let senders = [
        real.clone(),
        (real.0, "a".repeat(40)),
        (free_address(), real.1),
        (free_address(), "b".repeat(40)),
        (outsider.address, "c".repeat(40)),
    ];

    let mut app = cluster.client();
    for (sender, id) in &senders {
        for claimed in [replica, outsider.address] {
            let (from, to) = (sender.port(), claimed.port());
            let hello = format!("127.0.0.1,{from},{id},99,{MASTER},127.0.0.1,{to},99");
            app.call(&format!("PUBLISH __sentinel__:hello {hello}"));
            let script = "return redis.call('publish', '__sentinel__' .. ':hello', ARGV[1])";
            assert!(app.call(&format!("EVAL \"{script}\" 0 {hello}")).integer() >= 3);
        }
    }

    throughout(AMPLE, "the voters are unmoved", || {
        cluster.proxies.iter().all(|voter| {
            let status = voter.status();
            voter.serving() == Some(master) && status["voters"] == 3 && status["voters_usable"] == 3
        })
    });
    for voter in &cluster.proxies {
        assert!(!voter.log().contains("+new-epoch"), "{}", voter.log());
    }
    assert!(cluster.nodes[1].follows(master) && outsider.is_master());
}

#[test]
fn only_listed_peers_may_vote_or_see_the_password() {
    let node = Redis::start(&[]);
    let outsider = Redis::start(&[]);
    let config = ProxyConfig::new(node.address).set("sentinel.password", "peers");
    let peers = vec![config.sentinel.to_string()];
    let proxy = config.set("sentinel.peers", peers).start();

    let (from, to, id) = (outsider.address.port(), node.address.port(), "a".repeat(40));
    let hello =
        format!("PUBLISH __sentinel__:hello 127.0.0.1,{from},{id},0,{MASTER},127.0.0.1,{to},0");
    eventually("the voter hears the hello", || node.call(&hello) == 1);
    throughout(AMPLE, "the outsider is left alone", || {
        outsider.info("cmdstat_auth").is_none() && proxy.status()["voters"] == 1
    });
}
