//! A failover that is forced while most voters are lost, and their return.

use super::disks::{AOF, Site, persistent};
use super::{AMPLE, operate, printed, sole_master};
use crate::rig::{Cluster, eventually, throughout};

const SURVIVOR: usize = 2;

/// Loses two hosts, and writes `new` on the third. Then the two come back and elect a master while
/// the third cannot be reached.
fn split() -> Cluster {
    let mut site = Site::start(persistent(AOF));
    let cluster = &mut site.cluster;
    for host in 0..SURVIVOR {
        cluster.proxies[host].kill();
    }
    for host in 0..SURVIVOR {
        cluster.nodes[host].kill();
    }
    let (survivor, node) = (&cluster.proxies[SURVIVOR], &cluster.nodes[SURVIVOR]);
    eventually("there is no master", || survivor.serving().is_none());
    let force = ["switchover", "--to", &node.address.to_string(), "--force"];
    printed(&operate(survivor, &force), 0);
    assert_eq!(survivor.client().call("SET new survivor"), "OK");

    survivor.freeze();
    node.freeze();
    for host in 0..SURVIVOR {
        cluster.nodes[host].restart();
        cluster.proxies[host].restart();
    }
    eventually("the lost site has a master", || {
        (cluster.proxies[..SURVIVOR].iter()).all(|voter| voter.serving().is_some())
    });
    site.cluster
}

#[test]
fn a_lost_site_that_returns_follows_the_survivor() {
    let mut cluster = split();
    cluster.nodes[SURVIVOR].thaw();
    throughout(
        AMPLE,
        "the survivor is left alone without its voter",
        || cluster.nodes[SURVIVOR].is_master(),
    );
    cluster.proxies[SURVIVOR].thaw();
    assert_eq!(sole_master(&mut cluster), SURVIVOR);
    assert_eq!(cluster.client().call("GET new"), "survivor");
}

#[test]
fn where_both_sites_took_writes_neither_is_overwritten_and_status_gives_the_way_out() {
    let mut cluster = split();
    let returned = cluster.master_index();
    assert_eq!(cluster.client().call("SET new returned"), "OK");
    cluster.nodes[SURVIVOR].thaw();
    cluster.proxies[SURVIVOR].thaw();

    let way_out = format!("--to {} --force", cluster.nodes[returned].address);
    eventually("the survivor is served, and the other is named", || {
        cluster.proxies.iter().all(|voter| {
            voter.serving() == Some(cluster.nodes[SURVIVOR].address)
                && voter.status()["findings"].to_string().contains(&way_out)
        })
    });
    throughout(AMPLE, "both keep their writes", || {
        let holds = |node: usize, value| {
            let reply = cluster.nodes[node].client().try_call("GET new");
            reply.is_err() || reply.is_ok_and(|reply| reply == value)
        };
        holds(SURVIVOR, "survivor") && holds(returned, "returned")
    });

    let command = [vec!["switchover"], way_out.split(' ').collect()].concat();
    printed(&operate(&cluster.proxies[1], &command), 0);
    assert_eq!(sole_master(&mut cluster), returned);
    assert_eq!(cluster.client().call("GET new"), "returned");
}
