//! What a voter remembers when it is killed.

use std::fs;

use crate::rig::{Cluster, Proxy};

#[test]
fn a_restarted_voter_does_not_vote_twice_in_an_epoch() {
    let mut cluster = Cluster::of(1, 3).start();
    let id = |voter: usize| cluster.proxies[voter].sentinel("MYID").text().to_owned();
    let (first, second) = (id(1), id(2));
    let port = cluster.nodes[0].address.port();
    let ask = |voter: &Proxy, epoch: u64, candidate: &str| {
        let request = format!("is-master-down-by-addr 127.0.0.1 {port} {epoch} {candidate}");
        voter.sentinel(&request).texts()[1..].join(" ")
    };
    let voter = &mut cluster.proxies[0];

    assert_eq!(ask(voter, 7, &first), format!("{first} 7"));
    voter.restart();
    assert_eq!(ask(voter, 7, &second), format!("{first} 7"));
    assert_eq!(ask(voter, 6, &second), format!("{first} 7"));
}

#[test]
fn restarted_voters_resume_with_the_master_that_they_promoted() {
    let mut cluster = Cluster::of(3, 3).start();
    let ids =
        |cluster: &Cluster| Vec::from_iter(cluster.proxies.iter().map(|it| it.sentinel("MYID")));
    let before = ids(&cluster);
    assert_eq!(cluster.client().call("SET key value"), "OK");
    let promoted = cluster.fail_over();
    let epoch = cluster.proxies[0].status()["config_epoch"].clone();

    // Their config files name only the node that is now dead.
    cluster.proxies.iter_mut().for_each(|voter| voter.kill());
    cluster.proxies.iter_mut().for_each(Proxy::restart);

    assert_eq!(cluster.client().call("GET key"), "value");
    assert_eq!(cluster.master_index(), promoted);
    assert_eq!(cluster.proxies[0].status()["config_epoch"], epoch);
    assert_eq!(ids(&cluster), before);
}

#[test]
fn a_damaged_state_file_stops_start_up_and_is_left_as_it_is() {
    let mut cluster = Cluster::of(1, 1).start();
    let voter = &mut cluster.proxies[0];
    voter.kill();
    let path = voter.directory().join("state/state.json");
    let whole = fs::read(&path).unwrap();

    for damaged in [&whole[..whole.len() / 2], b""] {
        fs::write(&path, damaged).unwrap();
        let seen = voter.log().len();
        voter.respawn();
        assert!(!voter.wait_for_exit().success());
        let message = voter.log().split_off(seen);
        assert!(message.contains(path.to_str().unwrap()), "{message}");
        assert!(message.contains("Delete it and start again"), "{message}");
        assert_eq!(fs::read(&path).unwrap(), damaged);
    }

    fs::write(&path, whole).unwrap();
    voter.restart();
    assert_eq!(voter.client().call("PING"), "PONG");
}
