//! Follows `docs/runbooks.md` under load. Its commands are taken from the page and run by a shell,
//! except for `systemctl`, which the rig plays. What it asks in prose is done here.

use std::fs;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;

use super::outcome;
use super::tls::{authority, secured_node, secured_proxy};
use crate::rig::{
    Client, Cluster, ClusterBuilder, Process, Proxy, ProxyConfig, Redis, Writer, eventually,
    free_address,
};
use crate::voters::{finish, lost, operate, printed, sole_master, writers_on};

const PAGE: &str = include_str!("../../../docs/runbooks.md");
const PRELUDE: &str = r#"redis-cli() {
    [ "${1-}" = -p ] || set -- --user admin --pass admin-secret --no-auth-warning -p "$NODE_PORT" "$@"
    command redis-cli "$@"
}"#;

/// Runs the commands of one block on a host that has this proxy and this node.
#[track_caller]
fn follow(
    title: &str,
    block: usize,
    proxy: &mut Proxy,
    node: &mut Redis,
    variables: &[(&str, &str)],
) {
    let section = PAGE
        .split("\n## ")
        .find(|it| it.starts_with(title))
        .unwrap();
    let commands = section
        .split("```sh\n")
        .nth(1 + block)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let binaries = Path::new(env!("CARGO_BIN_EXE_standfast")).parent().unwrap();
    for line in commands.lines().map(str::trim).filter(|it| !it.is_empty()) {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["systemctl", verb, "redis"] => supervise(verb, node, Redis::restart),
            ["systemctl", verb, "standfast"] => supervise(verb, proxy, Proxy::restart),
            _ => {
                let mut shell = Command::new("bash");
                shell.args([
                    "-euc",
                    &format!(
                        "{PRELUDE}; PATH={binaries:?}:$PATH; {}",
                        line.replace("10m", "30s")
                    ),
                ]);
                shell
                    .env("STANDFAST_CONFIG", proxy.config_path())
                    .env("DIR", node.directory());
                shell
                    .env("NODE", node.address.to_string())
                    .env("NODE_PORT", node.address.port().to_string());
                let (code, output) = outcome(shell.envs(variables.iter().copied()));
                // redis-cli exits with 0 after an error reply.
                let is_error = line.contains("redis-cli")
                    && !["OK", "1"].contains(&output.lines().last().unwrap());
                assert!(code == 0 && !is_error, "{line}: {output}");
            }
        }
    }
}

fn supervise<T: std::ops::DerefMut<Target = Process>>(
    verb: &str,
    process: &mut T,
    start: fn(&mut T),
) {
    if verb != "start" {
        process.signal(Signal::TERM);
        assert!(process.wait_for_exit().success());
    }
    if verb != "stop" {
        start(process);
    }
}

#[track_caller]
fn follow_on_each_host(
    title: &str,
    block: usize,
    cluster: &mut Cluster,
    variables: &[(&str, &str)],
) {
    for (proxy, node) in cluster.proxies.iter_mut().zip(&mut cluster.nodes) {
        follow(title, block, proxy, node, variables);
    }
}

const ADMIN: &str = "user admin on >admin-secret ~* &* +@all";

fn site() -> ClusterBuilder {
    Cluster::of(3, 3).redis("appendonly yes").redis(ADMIN)
}

#[track_caller]
fn assert_apps_saw_nothing(writers: Vec<Writer>, master: &Redis) {
    let logs = finish(writers, master);
    assert_eq!(lost(&logs, master), 0);
    let errors: Vec<_> = logs.iter().flat_map(|log| &log.errors).collect();
    assert!(errors.is_empty(), "{errors:?}");
}

#[test]
fn redis_is_upgraded() {
    let mut cluster = site().start();
    let writers = writers_on(&cluster.proxies);
    for (proxy, node) in cluster.proxies.iter_mut().zip(&mut cluster.nodes).rev() {
        follow("Upgrade Redis", 0, proxy, node, &[]);
    }
    assert_apps_saw_nothing(writers, cluster.master());
}

#[test]
fn standfast_is_upgraded() {
    let mut cluster = site().observers(1).start();
    let writers = writers_on(&cluster.proxies);
    follow_on_each_host("Upgrade standfast", 0, &mut cluster, &[]);
    assert_eq!(cluster.master_index(), 0);
    assert_apps_saw_nothing(writers, cluster.master());
}

#[test]
fn a_node_is_replaced() {
    let (title, mut cluster) = ("Replace a node", site().start());
    let writers = writers_on(&cluster.proxies);
    let follows = format!("replicaof 127.0.0.1 {}", cluster.nodes[0].address.port());
    cluster.nodes.push(Redis::start(&[ADMIN, &follows]));
    let nodes: Vec<_> = cluster.nodes[1..]
        .iter()
        .map(|it| it.address.to_string())
        .collect();
    for proxy in &mut cluster.proxies {
        proxy.rewrite(|config| config.set("master.nodes", nodes.clone()));
    }
    follow_on_each_host(title, 0, &mut cluster, &[]);

    let mut old = cluster.nodes.remove(0);
    follow(title, 1, &mut cluster.proxies[0], &mut old, &[]);

    for proxy in &cluster.proxies {
        // Each proxy tells the others whom it serves only with its next question.
        eventually("no status names the old node", || {
            let status = printed(&operate(proxy, &["status", "--wait", "20s"]), 0);
            !status.contains(&old.address.to_string())
        });
    }
    assert_apps_saw_nothing(writers, cluster.master());
}

#[test]
fn a_voter_is_replaced() {
    let (title, mut cluster) = ("Replace a voter", site().start());
    let writers = writers_on(&cluster.proxies[1..]);
    let mut new = ProxyConfig::new(cluster.nodes[0].address)
        .set("master.quorum", 2)
        .start();
    follow(title, 0, &mut new, &mut cluster.nodes[0], &[]);

    let mut old = std::mem::replace(&mut cluster.proxies[0], new);
    supervise("stop", &mut old, Proxy::restart);
    let voter = old.config.sentinel.to_string();
    follow(
        title,
        1,
        &mut cluster.proxies[1],
        &mut cluster.nodes[1],
        &[("VOTER", &voter)],
    );

    eventually("each counts three voters", || {
        cluster.proxies.iter().all(|it| it.status()["voters"] == 3)
    });
    printed(&operate(&cluster.proxies[0], &["switchover"]), 0);
    assert_apps_saw_nothing(writers, cluster.master());
}

#[test]
fn the_redis_password_is_rotated() {
    let title = "Rotate the Redis password";
    let site = site().redis("requirepass old").redis("masterauth old");
    let mut cluster = site.set("master.password", "old").start();
    let writers_with = |cluster: &Cluster, password: &str| {
        let log_in = |mut app: Client| {
            assert_eq!(app.call(&format!("AUTH {password}")), "OK");
            Writer::start(app)
        };
        Vec::from_iter(cluster.proxies.iter().map(Proxy::client).map(log_in))
    };
    let (early, new) = (writers_with(&cluster, "old"), [("NEW", "new")]);

    follow_on_each_host(title, 0, &mut cluster, &new);
    follow_on_each_host(title, 1, &mut cluster, &new);
    for proxy in &mut cluster.proxies {
        proxy.rewrite(|config| config.set("master.password", "new"));
    }
    follow_on_each_host(title, 2, &mut cluster, &new);
    let late = writers_with(&cluster, "new");
    assert_apps_saw_nothing(early, cluster.master());
    follow_on_each_host(title, 3, &mut cluster, &new);

    // Every connection is made anew, also from the files on disk.
    cluster
        .nodes
        .iter_mut()
        .for_each(|node| node.login = Some("AUTH new".into()));
    assert!(cluster.client().call("AUTH old").is_error("WRONGPASS"));
    follow(
        "Upgrade Redis",
        0,
        &mut cluster.proxies[0],
        &mut cluster.nodes[0],
        &[],
    );
    assert_apps_saw_nothing(late, cluster.master());
}

#[test]
fn the_sentinel_ports_password_is_rotated() {
    let title = "Rotate the Sentinel port's password";
    let mut cluster = site().set("sentinel.password", "old").start();
    let writers = writers_on(&cluster.proxies);
    let changes: [fn(ProxyConfig) -> ProxyConfig; 2] = [
        |config| {
            config
                .set("sentinel.password", "new")
                .set("sentinel.previous_password", "old")
        },
        |config| config.unset("sentinel", "previous_password"),
    ];
    for change in changes {
        for host in 0..3 {
            cluster.proxies[host].rewrite(change);
            follow(
                title,
                0,
                &mut cluster.proxies[host],
                &mut cluster.nodes[host],
                &[],
            );
            // Links that stay open would hide a refusal.
            for proxy in &cluster.proxies {
                proxy.sentinel_client().call("CLIENT KILL TYPE normal");
            }
            for proxy in &cluster.proxies {
                printed(&operate(proxy, &["status", "--wait", "20s"]), 0);
            }
        }
    }
    let reply = Client::connect(cluster.proxies[0].config.sentinel).call("AUTH old");
    assert!(reply.is_error("WRONGPASS"));
    assert_apps_saw_nothing(writers, cluster.master());
}

#[test]
fn the_authority_and_all_certificates_are_rotated() {
    let (pki, next, ports) = (authority(), authority(), [(); 2].map(|()| free_address()));
    let nodes = vec![
        secured_node(&pki, ports[0], None),
        secured_node(&pki, ports[1], Some(ports[0])),
    ];
    let proxies = vec![
        secured_proxy(&pki, ports[0]).start(),
        secured_proxy(&pki, ports[0]).start(),
    ];
    let mut cluster = Cluster { proxies, nodes };
    cluster.wait_until_settled(2);
    let mut app = pki.connect(cluster.proxies[0].config.app, Some("app"));
    assert_eq!(app.call("AUTH app app-secret"), "OK");
    let writer = Writer::start(app);
    let read = |file: String| fs::read_to_string(file).unwrap();
    let both = read(pki.path("ca.crt")) + &read(next.path("ca.crt"));
    let take = |file| (file, read(next.path(file)));

    let leaves = ["node.crt", "node.key", "proxy.crt", "proxy.key"].map(take);
    for round in [&[("ca.crt", both)][..], &leaves, &[take("ca.crt")]] {
        round
            .iter()
            .for_each(|(file, text)| fs::write(pki.path(file), text).unwrap());
        // The hosts share their files here, so the second node must not be left behind meanwhile.
        super::certificates::reload_certificate(&cluster.nodes[1], &pki);
        follow_on_each_host(
            "Rotate a certificate",
            0,
            &mut cluster,
            &[("CERT", &pki.path("node.crt"))],
        );
    }

    printed(&operate(&cluster.proxies[0], &["switchover"]), 0);
    assert!(
        next.connect(cluster.proxies[1].config.app, Some("app"))
            .call("PING")
            .is_error("NOAUTH")
    );
    assert_apps_saw_nothing(vec![writer], &cluster.nodes[1]);
}

fn restore(site: ClusterBuilder) {
    let (title, mut cluster) = ("Restore from a backup", site.start());
    let (writers, mut app) = (writers_on(&cluster.proxies), cluster.client());
    assert_eq!(app.call("MSET kept 1 changed 1"), "OK");
    assert_eq!(cluster.nodes[0].call("SAVE"), "OK");
    let backup = cluster.proxies[0].directory().join("backup.rdb");
    fs::copy(cluster.nodes[0].directory().join("dump.rdb"), &backup).unwrap();
    assert_eq!(app.call("MSET changed 2 added 2"), "OK");

    let (proxy, node) = (&mut cluster.proxies[0], &mut cluster.nodes[0]);
    follow(
        title,
        0,
        proxy,
        node,
        &[("BACKUP", backup.to_str().unwrap())],
    );
    let run_id = node.info("run_id").unwrap();
    eventually("its keys are shown", || {
        let shown = proxy.status()["node"].take();
        shown["run_id"] == run_id
            && shown["keys"].as_u64() > Some(0)
            && shown["link"]["connected"] == true
    });
    follow(title, 1, proxy, node, &[]);

    assert_eq!(sole_master(&mut cluster), 0);
    for mut client in cluster.nodes.iter().map(Redis::client).chain([app]) {
        assert_eq!(client.call("MGET kept changed").texts(), ["1", "1"]);
        assert_eq!(client.call("EXISTS added"), 0);
    }
    finish(writers, cluster.master());
}

#[test]
fn a_backup_is_restored_to_nodes_with_an_aof() {
    restore(site());
}

#[test]
fn a_backup_is_restored_to_nodes_with_snapshots_and_replicated_durability() {
    restore(Cluster::of(3, 3).set("master.durability", "replicated"));
}
