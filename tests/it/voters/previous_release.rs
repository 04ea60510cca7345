//! This build beside the previous release, which `scripts/build-previous` takes from git.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::{finish, lost, observer_of, printed, sole_master, writers_on};
use crate::rig::programs::in_repository;
use crate::rig::{Cluster, Proxy, ProxyConfig, Redis, eventually, standfast};

fn previous() -> Command {
    Command::new(in_repository("target/tools/previous/standfast"))
}

/// One path that leads to either build, as `/usr/bin/standfast` does.
struct Installed(TempDir);

impl Installed {
    fn path(&self) -> PathBuf {
        self.0.path().join("standfast")
    }

    fn replace_with(&self, build: fn() -> Command) {
        let next = self.0.path().join("next");
        symlink(build().get_program(), &next).unwrap();
        fs::rename(next, self.path()).unwrap();
    }
}

/// Voter 0 is of one build, and the others of the other. Only voter 0 finds the master down soon.
fn mixed(leader: &dyn Fn() -> Command, others: &dyn Fn() -> Command) -> Cluster {
    mixed_with(
        |config| config.set("master.durability", "replicated"),
        leader,
        others,
    )
}

fn mixed_with(
    adjust: fn(ProxyConfig) -> ProxyConfig,
    leader: &dyn Fn() -> Command,
    others: &dyn Fn() -> Command,
) -> Cluster {
    let nodes: Vec<_> = (0..3).map(|_| Redis::start(&["appendonly yes"])).collect();
    nodes[1..]
        .iter()
        .for_each(|node| node.follow(nodes[0].address));
    let config = |crash_after| {
        adjust(ProxyConfig::new(nodes[0].address))
            .set("master.down_after", "20s")
            .set("master.crash_after", crash_after)
            .set("master.failover_on_stop", false)
    };
    let voters: Vec<_> = ["100ms", "20s", "20s"].map(config).into();
    let peers: Vec<_> = voters.iter().map(|it| it.sentinel.to_string()).collect();
    let start = |(config, build): (ProxyConfig, &dyn Fn() -> Command)| {
        config
            .set("sentinel.peers", peers.clone())
            .start_with(build())
    };
    let proxies = voters
        .into_iter()
        .zip([leader, others, others])
        .map(start)
        .collect();
    let cluster = Cluster { proxies, nodes };
    cluster.wait_until_settled(3);
    cluster
}

fn fails_over_under(leader: fn() -> Command, others: fn() -> Command) {
    let mut cluster = mixed(&leader, &others);
    let observer = observer_of(&cluster)
        .set("master.durability", "replicated")
        .set("master.down_after", "20s");
    cluster.proxies.push(observer.start_with(others()));
    cluster.wait_until_settled(3);
    let writers = writers_on(&cluster.proxies);
    cluster.nodes[0].kill();
    let promoted = cluster.wait_for_new_master(0);
    assert!(cluster.proxies[0].log().contains("+promoted-slave"));
    cluster.nodes[0].restart();
    assert_eq!(sole_master(&mut cluster), promoted);
    let master = &cluster.nodes[promoted];
    assert_eq!(lost(&finish(writers, master), master), 0);
}

#[test]
#[ignore = "needs the previous release"]
fn this_build_leads_voters_of_the_previous_release() {
    fails_over_under(standfast, previous);
}

#[test]
#[ignore = "needs the previous release"]
fn the_previous_release_leads_voters_of_this_build() {
    fails_over_under(previous, standfast);
}

#[test]
#[ignore = "needs the previous release"]
fn voters_go_to_this_build_and_back_one_at_a_time_under_load() {
    let installed = Installed(TempDir::new().unwrap());
    installed.replace_with(previous);
    let start = || Command::new(installed.path());
    let mut cluster = mixed(&start, &start);
    // The changelog's way back is to delete the state file, whose format is newer.
    let (upgrade, go_back): (fn(&mut Proxy), _) = (Proxy::restart, Proxy::restart_without_state);
    for (build, restart) in [standfast, previous].into_iter().zip([upgrade, go_back]) {
        installed.replace_with(build);
        for index in 0..3 {
            let writers = writers_on(&cluster.proxies[(index + 1) % 3..][..1]);
            restart(&mut cluster.proxies[index]);
            cluster.wait_until_settled(3);
            let old = sole_master(&mut cluster);
            assert_eq!(cluster.proxies[index].sentinel("FAILOVER mymaster"), "OK");
            cluster.wait_for_new_master(old);
            let master = sole_master(&mut cluster);
            cluster.wait_until_settled(3);
            let master = &cluster.nodes[master];
            assert_eq!(lost(&finish(writers, master), master), 0);
        }
    }
}

#[test]
#[ignore = "needs the previous release"]
fn a_quorum_with_default_settings_is_upgraded_under_load_and_then_keeps_every_write() {
    let installed = Installed(TempDir::new().unwrap());
    installed.replace_with(previous);
    let start = || Command::new(installed.path());
    let mut cluster = mixed_with(|config| config, &start, &start);
    installed.replace_with(standfast);
    let mut logs = Vec::new();
    for index in 0..3 {
        let mut writers = writers_on(&cluster.proxies[..index]);
        writers.extend(writers_on(&cluster.proxies[index + 1..]));
        cluster.proxies[index].restart();
        cluster.wait_until_settled(3);
        logs.extend(finish(writers, &cluster.nodes[0]));
        let findings = cluster.proxies[index].status()["findings"].to_string();
        assert_eq!(findings.contains("in_sync_not_recorded"), index < 2);
    }
    assert!(logs.iter().all(|log| log.errors.is_empty()));

    let writers = writers_on(&cluster.proxies);
    cluster.nodes[0].kill();
    let promoted = cluster.wait_for_new_master(0);
    let master = &cluster.nodes[promoted];
    logs.extend(finish(writers, master));
    assert_eq!(lost(&logs, master), 0);
}

#[test]
#[ignore = "needs the previous release"]
fn the_changelog_lets_these_two_versions_share_a_quorum() {
    let [this, earlier] = [standfast, previous].map(|build| {
        let line = printed(&build().arg("--version").output().unwrap(), 0);
        line.split_whitespace().nth(1).unwrap().to_owned()
    });
    let changelog = fs::read_to_string(in_repository("CHANGELOG.md")).unwrap();
    assert!(changelog.contains(&format!("| {this} | {earlier},")));
}

#[test]
#[ignore = "needs the previous release"]
fn a_state_file_of_the_previous_release_is_read_whole() {
    let mut cluster = mixed(&previous, &previous);
    assert_eq!(cluster.proxies[0].sentinel("FAILOVER mymaster"), "OK");
    cluster.wait_for_new_master(0);
    assert_eq!(
        cluster.proxies[0].sentinel("SET mymaster parallel-syncs 3"),
        "OK"
    );
    let view = |voter: &Proxy| {
        let mut status = voter.status();
        // The previous release does not show it.
        status["settings"]["durability"].take();
        let kept = ["config_epoch", "vote", "voters", "settings"].map(|key| status[key].clone());
        (voter.sentinel("MYID"), voter.serving(), kept)
    };
    let before = view(&cluster.proxies[0]);

    let voter = &mut cluster.proxies[0];
    voter.kill();
    let mut upgraded = standfast();
    upgraded.args(["run", "--config"]).arg(voter.config_path());
    let _upgraded = crate::rig::Process::spawn("upgraded voter", upgraded);
    eventually("it is ready", || {
        crate::rig::get(voter.config.admin, "/readyz").is_some_and(|it| it.0 == 200)
    });
    assert_eq!(view(voter), before);
}
