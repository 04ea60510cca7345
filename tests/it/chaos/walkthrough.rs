//! Follows `docs/first-deployment.md` on four hosts. A shell runs its commands, with `/etc` and `/var`
//! moved into a directory for each host. The test plays `apt` and systemd.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::network::{Namespace, Network, ip};
use crate::rig::{Client, Process, Writer, eventually, get, server_binary, standfast, wait_for};
use crate::voters::printed;

const PAGE: &str = include_str!("../../../docs/first-deployment.md");

struct Host<'a> {
    index: usize,
    namespace: &'a Namespace,
    root: PathBuf,
    /// Where the passwords are.
    home: &'a Path,
}

impl Host<'_> {
    #[track_caller]
    fn follow(&self, step: usize) {
        let section = PAGE.split(&format!("\n## {step}. ")).nth(1).unwrap();
        let block = section.split("```sh\n").nth(1).unwrap();
        let root = self.root.display();
        let commands = (block.split("```").next().unwrap())
            .replace("/etc/", &format!("{root}/etc/"))
            .replace("/var/", &format!("{root}/var/"));
        let binaries = Path::new(env!("CARGO_BIN_EXE_standfast")).parent().unwrap();
        let prelude = format!("apt() {{ :; }}; systemctl() {{ :; }}; PATH={binaries:?}:$PATH");
        let mut shell = Command::new("bash");
        shell.args(["-euc", &format!("{prelude}\n{commands}")]);
        shell.env("IP", ip(self.index).to_string());
        shell.env("STANDFAST_CONFIG", self.config());
        let _inside = self.namespace.enter();
        printed(&shell.current_dir(self.home).output().unwrap(), 0);
    }

    fn config(&self) -> PathBuf {
        self.root.join("etc/standfast/proxy.toml")
    }

    fn start_redis(&self) -> Process {
        let mut command = Command::new(server_binary());
        command.arg(self.root.join("etc/redis/redis.conf"));
        command.current_dir(&self.root);
        let _inside = self.namespace.enter();
        Process::spawn(format!("redis {}", self.index), command)
    }

    fn start_standfast(&self) -> Process {
        let mut command = standfast();
        command.args(["run", "--config"]).arg(self.config());
        let _inside = self.namespace.enter();
        let process = Process::spawn(format!("standfast {}", self.index), command);
        eventually("it listens", || self.get("/healthz").is_some());
        process
    }

    fn get(&self, path: &str) -> Option<String> {
        Some(get((ip(self.index), 9379).into(), path)?.1)
    }

    fn app(&self) -> Client {
        let _inside = self.namespace.enter();
        let mut app = Client::connect(SocketAddr::from(([127, 0, 0, 1], 6379)));
        let password = fs::read_to_string(self.home.join("secrets/app")).unwrap();
        assert_eq!(app.call(&format!("AUTH {}", password.trim())), "OK");
        app
    }
}

#[test]
#[ignore = "needs network namespaces"]
fn the_walkthrough_ends_in_a_failover_that_loses_nothing() {
    let (network, home) = (Network::of(4), TempDir::new().unwrap());
    let host = |(index, namespace)| {
        let root = home.path().join(format!("host-{index}"));
        for directory in ["etc/redis", "etc/standfast"] {
            fs::create_dir_all(root.join(directory)).unwrap();
        }
        let home = home.path();
        Host {
            index,
            namespace,
            root,
            home,
        }
    };
    let hosts: Vec<Host> = network.hosts.iter().enumerate().map(host).collect();
    let (servers, app_host) = (&hosts[..3], &hosts[3]);

    hosts[0].follow(1);
    servers.iter().for_each(|host| host.follow(2));
    let mut nodes: Vec<_> = servers.iter().map(Host::start_redis).collect();
    servers.iter().for_each(|host| host.follow(3));
    app_host.follow(4);
    let _proxies: Vec<_> = hosts.iter().map(Host::start_standfast).collect();
    hosts.iter().for_each(|host| host.follow(5));
    for host in &hosts {
        assert!(PAGE.contains(&format!("\"{}:9379\"", ip(host.index))));
        assert!(host.get("/metrics").unwrap().contains("standfast_hold"));
    }

    let writer = Writer::start(app_host.app());
    writer.wait_for_progress();
    nodes[0].kill();
    wait_for("a replica takes over", || {
        let status: serde_json::Value = serde_json::from_str(&app_host.get("/status")?).ok()?;
        (status["masters"][0]["node"]["address"] != "10.0.0.1:6380").then_some(())
    });
    nodes[0] = hosts[0].start_redis();
    hosts[0].follow(7);
    writer.wait_for_progress();
    let log = writer.stop();
    assert!(!log.disconnected);
    assert_eq!(log.lost(&mut app_host.app()), 0);
    assert_eq!(log.doubled(&mut app_host.app()), 0);
}

#[test]
fn the_walkthrough_gives_the_proxies_the_least_acl() {
    let lines = include_str!("../../../docs/security.md").lines();
    let rights = lines.filter_map(|line| line.split_once(">PASSWORD resetchannels "));
    let rights: Vec<_> = rights.map(|(_, rights)| format!("{rights}\n")).collect();
    assert_eq!(rights.len(), 2);
    assert!(rights.iter().all(|rights| PAGE.contains(rights)));
}
