//! What voters decide when nodes and other voters fail.

mod clean_stop;
mod commands;
mod disks;
mod durability;
mod elections;
mod evidence;
mod hindrances;
mod in_sync;
mod membership;
mod no_master;
mod observers;
mod pause;
mod previous_release;
mod repair;
mod restarts;
mod rolling;
mod selection;
mod splits;
mod state;
mod switchover;

use std::process::Output;
use std::time::Duration;

use crate::rig::{
    Cluster, Proxy, ProxyConfig, Redis, WriteLog, Writer, eventually, standfast, throughout,
    wait_for,
};

/// Many times what a failover takes once the master counts as down.
pub const AMPLE: Duration = Duration::from_secs(1);

/// Runs a subcommand against `proxy`, as an operator on its host would.
pub fn operate(proxy: &Proxy, arguments: &[&str]) -> Output {
    let mut command = standfast();
    command
        .args(arguments)
        .arg("--config")
        .arg(proxy.config_path());
    command.output().unwrap()
}

/// Checks the exit code, and returns all that was printed.
#[track_caller]
pub fn printed(output: &Output, code: i32) -> String {
    let text = String::from_utf8([&output.stdout[..], &output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(code), "{text}");
    text
}

fn observer_of(cluster: &Cluster) -> ProxyConfig {
    let voters = cluster
        .proxies
        .iter()
        .map(|it| it.config.sentinel.to_string());
    ProxyConfig::new(cluster.nodes[0].address)
        .set("sentinel.role", "observer")
        .set("sentinel.peers", voters.collect::<Vec<_>>())
}

pub fn writers_on(proxies: &[Proxy]) -> Vec<Writer> {
    proxies
        .iter()
        .map(|it| Writer::start(it.client()))
        .collect()
}

/// Stops the writers once they write again. None may have been disconnected, or had a write doubled.
#[track_caller]
pub fn finish(writers: Vec<Writer>, master: &Redis) -> Vec<WriteLog> {
    writers.iter().for_each(Writer::wait_for_progress);
    let tallies: Vec<WriteLog> = writers.into_iter().map(Writer::stop).collect();
    for tally in &tallies {
        assert!(!tally.disconnected);
        assert_eq!(tally.doubled(&mut master.client()), 0);
    }
    tallies
}

pub fn lost(tallies: &[WriteLog], master: &Redis) -> usize {
    let lost = tallies.iter().map(|it| it.lost(&mut master.client()));
    lost.sum()
}

/// Waits until one running node is the master, the others follow it and every proxy serves it.
#[track_caller]
pub fn sole_master(cluster: &mut Cluster) -> usize {
    wait_for("there is one master", || {
        let master = cluster.nodes.iter().position(Redis::is_master)?;
        let address = cluster.nodes[master].address;
        let follows =
            |it: &mut Redis| it.address == address || !it.is_running() || it.follows(address);
        let serves = |it: &mut Proxy| !it.is_running() || it.serving() == Some(address);
        let agreed =
            cluster.nodes.iter_mut().all(follows) && cluster.proxies.iter_mut().all(serves);
        agreed.then_some(master)
    })
}

#[track_caller]
pub fn assert_none_promoted(replicas: &[Redis]) {
    throughout(AMPLE, "no replica is promoted", || {
        !replicas.iter().any(Redis::is_master)
    });
}

/// Stops a replica from replicating, while it goes on answering. [`reattach`] undoes it.
pub fn detach(replica: &Redis) {
    assert_eq!(replica.call("CONFIG SET masterauth wrong"), "OK");
    assert_eq!(replica.call("CLIENT KILL TYPE master"), 1);
}

pub fn reattach(replica: &Redis) {
    eventually("the replica takes its password back", || {
        let reply = replica.client().try_call("CONFIG SET masterauth ''");
        reply.is_ok_and(|reply| reply == "OK")
    });
}
