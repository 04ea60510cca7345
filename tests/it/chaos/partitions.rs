//! Hosts that lose sight of each other, while their apps can still reach them.

use super::network::{Layout, Network};
use crate::rig::{Cluster, Proxy, eventually, throughout, wait_for};
use crate::voters::{AMPLE, finish, lost, sole_master, writers_on};

fn served_by(cluster: &Cluster, voter: &Proxy, other_than: usize) -> usize {
    wait_for("the voter serves another master", || {
        let served = voter.serving()?;
        let index = cluster.nodes.iter().position(|node| node.address == served);
        index.filter(|index| *index != other_than)
    })
}

#[test]
#[ignore = "needs network namespaces"]
fn a_proxy_cut_off_with_the_master_stops_acknowledging() {
    let network = Network::of(3);
    let mut cluster = network.cluster(&Layout::default());
    let mut stranded = cluster.proxies[0].client();
    assert_eq!(stranded.call("SET key before"), "OK");
    cluster.wait_for_replicas();

    network.isolate(0);
    let promoted = served_by(&cluster, &cluster.proxies[1], 0);
    eventually("the proxy is fenced", || {
        cluster.proxies[0].serving().is_none()
    });
    stranded.send("APPEND key ' and after'");
    assert!(stranded.is_silent_for(AMPLE));
    assert_eq!(cluster.nodes[0].call("GET key"), "before");

    network.heal();
    assert_eq!(stranded.read(), 16);
    assert_eq!(sole_master(&mut cluster), promoted);
    assert_eq!(cluster.nodes[promoted].call("GET key"), "before and after");
}

#[test]
#[ignore = "needs network namespaces"]
fn losing_only_the_other_voters_or_only_the_replicas_stops_no_traffic() {
    for lost_hosts in [&[2, 3][..], &[1]] {
        let network = Network::of(4);
        let layout = Layout {
            nodes: &[0, 1],
            voters: &[0, 2, 3],
            ..Layout::default()
        };
        let cluster = network.cluster(&layout);
        let mut app = cluster.client();
        lost_hosts.iter().for_each(|host| network.isolate(*host));
        // A call that was held would end with an error, since the partition never heals.
        throughout(2 * AMPLE, "the app is served", || {
            app.call("SET key value") == "OK"
        });
    }
}

#[test]
#[ignore = "needs network namespaces"]
fn a_proxy_that_missed_a_failover_catches_up_and_follows_the_next() {
    let network = Network::of(4);
    let mut cluster = network.cluster(&Layout {
        voters: &[3, 1, 2],
        ..Layout::default()
    });
    let writers = writers_on(&cluster.proxies);

    network.isolate(3);
    cluster.nodes[0].kill();
    let second = served_by(&cluster, &cluster.proxies[1], 0);
    network.heal();
    assert_eq!(sole_master(&mut cluster), second);
    writers[0].wait_for_progress();

    let third = cluster.fail_over();
    finish(writers, &cluster.nodes[third]);
}

#[test]
#[ignore = "needs network namespaces"]
fn replicated_durability_loses_nothing_to_a_partition() {
    let network = Network::of(3);
    let settings = &[("master.durability", "replicated")];
    let mut cluster = network.cluster(&Layout {
        settings,
        ..Layout::default()
    });
    let writers = writers_on(&cluster.proxies);

    network.isolate(0);
    let promoted = served_by(&cluster, &cluster.proxies[1], 0);
    network.heal();

    assert_eq!(sole_master(&mut cluster), promoted);
    let master = &cluster.nodes[promoted];
    assert_eq!(lost(&finish(writers, master), master), 0);
}
