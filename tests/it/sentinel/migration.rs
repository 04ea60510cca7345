//! standfast beside stock Sentinels, and in their place.

use std::fs;
use std::net::SocketAddr;

use super::stock::{PASSWORD, Sentinel, connect, master_port, wait_until_acquainted};
use crate::rig::{Client, Cluster, MASTER, Process, Proxy, ProxyConfig, Writer};
use crate::rig::{eventually, free_address, standfast};
use crate::voters::{finish, lost, sole_master, writers_on};

/// A voter with this quorum agrees and votes, but never stands for election.
const UNREACHABLE_QUORUM: u8 = 9;

fn voter(cluster: &Cluster, quorum: u8) -> Proxy {
    ProxyConfig::new(cluster.nodes[0].address)
        .set("sentinel.password", PASSWORD)
        .set("master.quorum", quorum)
        .start()
}

fn observer(cluster: &Cluster, sentinels: &[Sentinel]) -> Proxy {
    let peers: Vec<String> = sentinels.iter().map(|it| it.address.to_string()).collect();
    ProxyConfig::new(cluster.nodes[0].address)
        .set("sentinel.role", "observer")
        .set("sentinel.password", PASSWORD)
        .set("sentinel.peers", peers)
        .start()
}

/// Kills the master under load, and checks that every voter of either kind follows the leader.
fn fail_over(cluster: &mut Cluster, voters: &[SocketAddr]) {
    wait_until_acquainted(voters, cluster.nodes.len() - 1);
    let writers = writers_on(&cluster.proxies);
    cluster.fail_over();
    let master = sole_master(cluster);
    let master = &cluster.nodes[master];
    finish(writers, master);
    for voter in voters {
        eventually("a voter names the new master", || {
            master_port(*voter) == master.address.port()
        });
    }
}

#[test]
fn standfast_leads_with_the_votes_of_stock_sentinels() {
    let mut cluster = Cluster::of(3, 0).start();
    let master = cluster.nodes[0].address;
    let stock = [(); 2].map(|()| Sentinel::start(master, UNREACHABLE_QUORUM.into(), &[]));
    cluster.proxies.push(voter(&cluster, 2));

    let voters = [
        stock[0].address,
        stock[1].address,
        cluster.proxies[0].config.sentinel,
    ];
    fail_over(&mut cluster, &voters);
    assert!(cluster.proxies[0].log().contains("+elected-leader"));
}

#[test]
fn a_stock_sentinel_leads_with_the_votes_of_standfast() {
    let mut cluster = Cluster::of(3, 0).start();
    let stock = Sentinel::start(cluster.nodes[0].address, 2, &[]);
    cluster.proxies = [(); 2].map(|()| voter(&cluster, UNREACHABLE_QUORUM)).into();

    let ours = cluster.proxies.iter().map(|it| it.config.sentinel);
    let voters: Vec<SocketAddr> = ours.chain([stock.address]).collect();
    fail_over(&mut cluster, &voters);
    assert!(stock.process.log().contains("+elected-leader"));
}

#[test]
fn an_observer_follows_stock_sentinels_that_never_hear_of_it() {
    let mut cluster = Cluster::of(2, 0).start();
    let stock = [Sentinel::start(cluster.nodes[0].address, 1, &[])];
    cluster.proxies.push(observer(&cluster, &stock));

    fail_over(&mut cluster, &[stock[0].address]);
    assert!(!stock[0].process.log().contains("+sentinel"));
}

/// Stops a Sentinel and runs standfast on its file. Returns where apps connect.
fn take_over(sentinel: &mut Sentinel) -> SocketAddr {
    sentinel.process.kill();
    let (app, admin) = (free_address(), free_address());
    let mut command = standfast();
    command
        .args(["run", "--config"])
        .arg(sentinel.config_path());
    command.args([
        "--listen",
        &app.to_string(),
        "--admin-listen",
        &admin.to_string(),
    ]);
    sentinel.process = Process::spawn(format!("standfast {}", sentinel.address), command);
    sentinel
        .process
        .wait_until_ready(|| Client::try_connect(app).is_ok());
    app
}

#[test]
fn sentinels_are_replaced_one_by_one_under_load() {
    let mut cluster = Cluster::of(2, 0).start();
    let past = [
        "sentinel current-epoch 7",
        "sentinel config-epoch mymaster 5",
    ];
    let mut sentinels = [(); 3].map(|()| Sentinel::start(cluster.nodes[0].address, 2, &past));
    let voters = sentinels.each_ref().map(|it| it.address);
    wait_until_acquainted(&voters, 1);
    cluster.proxies.push(observer(&cluster, &sentinels));
    let mut writers = writers_on(&cluster.proxies);
    let ask = |voter, subcommand: &str| connect(voter).call(&format!("SENTINEL {subcommand}"));

    for sentinel in &mut sentinels {
        let id = ask(sentinel.address, "MYID");
        let app = take_over(sentinel);
        let file = fs::read(sentinel.config_path()).unwrap();
        writers.push(Writer::start(Client::connect(app)));
        wait_until_acquainted(&voters, 1);

        assert_eq!(ask(sentinel.address, "MYID"), id);
        let master = ask(sentinel.address, &format!("MASTER {MASTER}")).record();
        assert_eq!(
            (&*master["config-epoch"], &*master["num-other-sentinels"]),
            ("5", "2")
        );
        assert_eq!(fs::read(sentinel.config_path()).unwrap(), file);
    }
    let tallies = finish(writers, &cluster.nodes[0]);
    assert_eq!(lost(&tallies, &cluster.nodes[0]), 0);
    assert!(tallies.iter().all(|tally| tally.errors.is_empty()));

    fail_over(&mut cluster, &voters);
    assert!(cluster.proxies[0].status()["config_epoch"].as_u64() > Some(7));
}

#[test]
fn beside_a_stock_sentinel_writes_wait_for_a_replica_while_there_is_one() {
    let mut cluster = Cluster::of(2, 0).start();
    let stock = Sentinel::start(cluster.nodes[0].address, 2, &[]);
    cluster.proxies.push(voter(&cluster, 2));
    let proxy = &cluster.proxies[0];
    wait_until_acquainted(&[stock.address, proxy.config.sentinel], 1);
    eventually("the status says so", || {
        let status = proxy.status();
        status["findings"]
            .to_string()
            .contains("in_sync_not_recorded")
            && status["acks_needed"] == 1
    });
    let mut app = proxy.client();
    cluster.nodes[1].freeze();
    app.send("INCR n");
    assert!(app.is_silent_for(std::time::Duration::from_millis(200)));
    cluster.nodes[1].kill();
    assert_eq!(app.read(), 1);
}
