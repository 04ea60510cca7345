//! Nodes that are not what the voters expect.

use super::{AMPLE, finish, lost, operate, printed, sole_master, writers_on};
use crate::rig::{Cluster, ProxyConfig, Redis, eventually, server_binary, throughout};

#[test]
fn a_master_that_returns_gets_no_traffic_and_is_demoted() {
    let mut cluster = Cluster::of(3, 3).start();
    let promoted = cluster.fail_over();
    let writers = writers_on(&cluster.proxies);
    cluster.nodes[0].restart();

    assert_eq!(sole_master(&mut cluster), promoted);
    let tallies = finish(writers, &cluster.nodes[promoted]);
    assert_eq!(lost(&tallies, &cluster.nodes[promoted]), 0);
    assert!(tallies.iter().all(|tally| tally.errors.is_empty()));
}

#[test]
fn a_replica_promoted_by_hand_is_put_back() {
    let mut cluster = Cluster::of(3, 3).start();
    assert_eq!(cluster.nodes[2].call("REPLICAOF NO ONE"), "OK");
    assert_eq!(sole_master(&mut cluster), 0);
}

#[test]
fn roles_swapped_by_hand_end_with_one_master_that_has_the_data() {
    let mut cluster = Cluster::of(3, 3).start();
    let mut app = cluster.client();
    assert_eq!(app.call("SET key value"), "OK");
    cluster.wait_for_replicas();

    let swap = format!("FAILOVER TO 127.0.0.1 {}", cluster.nodes[1].address.port());
    assert_eq!(cluster.nodes[0].call(&swap), "OK");
    eventually("the roles have changed", || !cluster.nodes[0].is_master());

    sole_master(&mut cluster);
    assert_eq!(app.call("APPEND key s"), 6);
}

#[test]
fn a_node_of_another_deployment_at_a_replicas_address_is_left_alone() {
    let mut ours = Cluster::of(3, 3).redis_on(2, "replica-priority 1").start();
    // Until its first copy begins, the stranger has no link and no keys to be known by.
    let theirs = Cluster::of(1, 1)
        .redis("repl-diskless-sync yes")
        .redis("repl-diskless-sync-delay 3")
        .start();
    let their_master = theirs.nodes[0].address;
    ours.nodes[2].kill();
    let follow = format!("replicaof 127.0.0.1 {}", their_master.port());
    let lines = [follow.as_str(), "replica-priority 1"];
    let stranger = Redis::start_at(server_binary(), ours.nodes[2].address, &lines);
    eventually("their voter says hello on it", || {
        stranger.info("cmdstat_publish").is_some()
    });
    eventually("it has synced", || stranger.follows(their_master));

    ours.nodes[0].kill();
    assert_eq!(ours.wait_for_new_master(0), 1);
    throughout(3 * AMPLE, "the deployments stay apart", || {
        stranger.follows(their_master)
            && theirs.proxies[0].serving() == Some(their_master)
            && ours.proxies[0].serving() == Some(ours.nodes[1].address)
    });
    assert_eq!(ours.proxies[0].status()["voters"], 3);
    assert_eq!(theirs.proxies[0].status()["voters"], 1);
    for proxy in &ours.proxies {
        assert!(
            !proxy
                .log()
                .contains(&format!("+fix-slave-config slave {}", stranger.address))
        );
    }
}

#[test]
fn a_stranger_at_a_former_masters_address_is_left_alone_through_its_own_failover() {
    let mut ours = Cluster::of(2, 1).start();
    ours.fail_over();
    let mut their_master = Redis::start(&[]);
    assert_eq!(their_master.call("SET key theirs"), "OK");
    let follow = format!("replicaof 127.0.0.1 {}", their_master.address.port());
    let stranger = Redis::start_at(server_binary(), ours.nodes[0].address, &[&follow]);
    eventually("it has synced", || stranger.follows(their_master.address));
    let is_shown = || {
        let problems = ours.proxies[0].status()["findings"].to_string();
        problems.contains("another deployment")
    };
    eventually("it is known for a stranger", is_shown);

    their_master.kill();
    throughout(AMPLE, "it is one without its master", is_shown);
    assert_eq!(stranger.call("REPLICAOF NO ONE"), "OK");
    throughout(AMPLE, "it is one as a master", is_shown);
    assert_eq!(stranger.call("GET key"), "theirs");

    stranger.follow(ours.nodes[1].address);
    eventually("it is adopted", || !is_shown());
}

#[test]
fn a_user_that_may_not_change_roles_is_named_before_any_failover() {
    let node = Redis::start(&["user watcher on >secret ~* &* +@all -replicaof -slaveof"]);
    let proxy = ProxyConfig::new(node.address)
        .set("master.username", "watcher")
        .set("master.password", "secret")
        .start();
    let names_it = |text: &str| {
        ["replicaof", "slaveof"]
            .iter()
            .any(|it| text.to_lowercase().contains(it))
    };

    eventually("the log names the command", || names_it(&proxy.log()));
    assert!(names_it(&printed(&operate(&proxy, &["check"]), 1)));
}

#[test]
fn a_wrong_password_is_a_problem_and_not_a_dead_master() {
    let cluster = Cluster::of(2, 1).set("master.down_after", "1s").start();
    let mut admin = cluster.nodes[0].client();
    assert_eq!(admin.call("CONFIG SET requirepass changed"), "OK");
    admin.call("CLIENT KILL TYPE normal");

    let problems = || cluster.proxies[0].status()["findings"].to_string();
    eventually("the problem is shown", || problems().contains("NOAUTH"));
    throughout(2 * AMPLE, "the replica stays one", || {
        !cluster.nodes[1].is_master()
    });
}
