//! `--members`: a change to one file grows or shrinks a deployment.

use std::fs;

use tempfile::NamedTempFile;

use super::{assert_says, outcome};
use crate::rig::{Proxy, ProxyConfig, Redis, eventually, standfast};
use crate::voters::{finish, lost, writers_on};

#[track_caller]
fn wait_for_members(proxies: &[Proxy], count: usize) {
    for proxy in proxies {
        eventually(&format!("it knows {count} members"), || {
            let status = proxy.status();
            let nodes = 1 + status["replicas"].as_array().unwrap().len();
            (nodes, &status["voters"], &status["voters_usable"])
                == (count, &count.into(), &count.into())
                && status["settings"]["quorum"] == count / 2 + 1
                && status["findings"].as_array().unwrap().is_empty()
        });
    }
}

#[test]
fn voters_nodes_and_the_quorum_follow_the_file_and_apps_notice_nothing() {
    let mut nodes = vec![Redis::start(&[])];
    let (master, file) = (nodes[0].address, NamedTempFile::new().unwrap());
    let follows = format!("replicaof 127.0.0.1 {}", master.port());
    let config = |_| ProxyConfig::new(master).unset("master", "quorum");
    let mut configs = Vec::from_iter((0..5).map(config));
    let voters = Vec::from_iter(configs.iter().map(|it| it.sentinel));
    let list = |nodes: &[Redis]| {
        let lines = voters
            .iter()
            .zip(nodes)
            .map(|(voter, node)| format!("{voter} {}\r\n", node.address));
        fs::write(
            &file,
            format!("\u{feff}# Members\r\n\r\n{}", String::from_iter(lines)),
        )
        .unwrap();
    };
    let start = |config: ProxyConfig| {
        let mut command = standfast();
        command.env("STANDFAST_MEMBERS", file.path());
        config.start_with(command)
    };
    nodes.extend((1..3).map(|_| Redis::start(&[&follows])));
    list(&nodes);
    let mut proxies = vec![start(config(0).set("sentinel.role", "observer"))];
    proxies.extend(configs.drain(..3).map(start));
    wait_for_members(&proxies, 3);
    let writers = writers_on(&proxies);

    nodes.extend((3..5).map(|_| Redis::start(&[&follows])));
    list(&nodes);
    proxies.extend(configs.into_iter().map(start));
    wait_for_members(&proxies, 5);

    proxies.truncate(4);
    nodes.truncate(3);
    list(&nodes);
    wait_for_members(&proxies, 3);
    let logs = finish(writers, &nodes[0]);
    assert_eq!(lost(&logs, &nodes[0]), 0);
    assert!(logs.iter().all(|log| log.errors.is_empty()));

    fs::write(&file, "").unwrap();
    proxies[1].wait_for_log("it lists no host");
    assert_eq!(proxies[1].status()["voters"], 3);
}

#[test]
fn while_the_lists_differ_any_two_majorities_overlap() {
    let master = Redis::start(&[]);
    let config = |_| ProxyConfig::new(master.address).unset("master", "quorum");
    let mut configs = Vec::from_iter((0..5).map(config));
    let lines = configs
        .iter()
        .map(|it| format!("{} {}\n", it.sentinel, master.address));
    let lines = Vec::from_iter(lines);
    let files = [3, 3, 5].map(|length| {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, lines[..length].concat()).unwrap();
        file
    });
    let mut proxies = Vec::from_iter(configs.drain(..3).zip(&files).map(|(config, file)| {
        let mut command = standfast();
        command.env("STANDFAST_MEMBERS", file.path());
        config.start_with(command)
    }));
    let needs = |proxy: &Proxy, votes: usize| proxy.status()["votes_needed"] == votes;
    eventually("the lists are known", || {
        needs(&proxies[2], 4) && needs(&proxies[0], 3)
    });
    proxies.pop();
    eventually("it is missed", || proxies[0].status()["voters_usable"] == 2);
    assert!(
        needs(&proxies[0], 3),
        "the silent one may have two new voters beside it"
    );
}

#[test]
fn a_bad_line_is_named() {
    let file = NamedTempFile::new().unwrap();
    for (text, cause) in [
        ("a\nb c d\n", "line 2: expected a host"),
        ("a\n\na\n", "line 3: a:26379 is listed twice"),
        ("a:1\n", "line 1: with a port"),
    ] {
        fs::write(&file, text).unwrap();
        let mut check = standfast();
        let (code, output) = outcome(
            check
                .args(["check", "--offline", "--node", "a", "--members"])
                .arg(file.path()),
        );
        assert_ne!(code, 0);
        assert_says(&output, cause);
    }
}
