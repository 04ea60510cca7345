//! Hosts in network namespaces, joined by a bridge.
//!
//! The test's own thread sits on the bridge, where no partition affects it. Threads and processes
//! start in the namespace of the thread that starts them.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::process::Command;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::rig::{Cluster, Process, ProxyConfig, Redis, eventually, server_binary};

const OWN_NAMESPACE: &str = "/proc/thread-self/ns/net";
/// Nothing has this hardware address, so frames sent to it vanish without an error.
const NOWHERE: &str = "02:00:00:00:00:ff";

/// A namespace lasts as long as the process that holds it.
pub struct Namespace(Process);

impl Namespace {
    pub fn new() -> Self {
        let mut command = Command::new("setpriv");
        command.args([
            "--pdeathsig",
            "KILL",
            "unshare",
            "--net",
            "sleep",
            "infinity",
        ]);
        let mut namespace = Self(Process::spawn("a network namespace", command));
        let (own, path) = (fs::read_link(OWN_NAMESPACE).unwrap(), namespace.path());
        namespace
            .0
            .wait_until_ready(|| fs::read_link(&path).is_ok_and(|it| it != own));
        namespace.ip("link set lo up");
        namespace
    }

    fn path(&self) -> String {
        format!("/proc/{}/ns/net", self.0.pid())
    }

    /// This thread stays inside until the guard is dropped.
    pub fn enter(&self) -> Visit {
        let visit = Visit(File::open(OWN_NAMESPACE).unwrap());
        move_into(&File::open(self.path()).unwrap());
        visit
    }

    #[track_caller]
    pub fn ip(&self, arguments: &str) {
        self.run("ip", arguments);
    }

    #[track_caller]
    fn run(&self, program: &str, arguments: &str) {
        let _inside = self.enter();
        let status = Command::new(program).args(arguments.split(' ')).status();
        assert!(status.unwrap().success(), "{program} {arguments}");
    }
}

/// Holds the namespace to return to.
pub struct Visit(File);

impl Drop for Visit {
    fn drop(&mut self) {
        move_into(&self.0);
    }
}

fn move_into(namespace: &File) {
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
}

pub struct Network {
    _on_the_bridge: Visit,
    pub hosts: Vec<Namespace>,
    _switch: Namespace,
}

pub fn ip(host: usize) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, 0, u8::try_from(host + 1).unwrap())
}

impl Network {
    pub fn of(hosts: usize) -> Self {
        let switch = Namespace::new();
        switch.ip("link add bridge0 up address 02:00:00:00:00:01 type bridge");
        switch.ip("address add 10.0.0.254/24 dev bridge0");
        let plug_in = |index| {
            let host = Namespace::new();
            let peer = format!("peer name eth0 netns {}", host.0.pid());
            switch.ip(&format!(
                "link add port{index} up master bridge0 type veth {peer}"
            ));
            host.ip(&format!("address add {}/24 dev eth0", ip(index)));
            host.ip("link set eth0 up");
            host
        };
        Self {
            hosts: (0..hosts).map(plug_in).collect(),
            _on_the_bridge: switch.enter(),
            _switch: switch,
        }
    }

    /// Silently drops what `from` sends to `to`.
    pub fn block(&self, from: usize, to: usize) {
        let entry = format!("{} lladdr {NOWHERE} dev eth0 nud permanent", ip(to));
        self.hosts[from].ip(&format!("neighbour replace {entry}"));
    }

    /// Cuts `host` off from all the others, in both directions.
    pub fn isolate(&self, host: usize) {
        for other in (0..self.hosts.len()).filter(|other| *other != host) {
            self.block(host, other);
            self.block(other, host);
        }
    }

    /// Silently drops both directions of the connections to `server` from these ports of `client`.
    pub fn forget(&self, server: usize, client: usize, ports: &[u16]) {
        let ports: Vec<_> = ports.iter().map(u16::to_string).collect();
        for (host, other, port) in [(server, client, "sport"), (client, server, "dport")] {
            let (other, ports) = (ip(other), ports.join(","));
            let rule = format!("ip saddr {other} tcp {port} {{ {ports} }} drop");
            let chain = format!("chain input {{ type filter hook input priority 0; {rule}; }}");
            self.hosts[host].run("nft", &format!("table ip firewall {{ {chain}; }}"));
        }
    }

    pub fn heal(&self) {
        for host in &self.hosts {
            host.ip("neighbour flush dev eth0 nud permanent");
        }
    }

    /// Starts a node and a voter on each host listed. The first node is the master.
    pub fn cluster(&self, layout: &Layout<'_>) -> Cluster {
        let master = SocketAddr::from((ip(layout.nodes[0]), 6380));
        let nodes = layout
            .nodes
            .iter()
            .map(|host| self.node(*host, master, layout.redis));
        let nodes: Vec<Redis> = nodes.collect();
        for replica in &nodes[1..] {
            eventually("a replica has synced", || replica.follows(master));
        }
        let voters = layout
            .voters
            .iter()
            .map(|host| (*host, voter_config(*host, master)));
        let observers =
            (layout.observers.iter()).map(|host| (*host, observer_config(*host, master)));
        let proxies = voters.chain(observers).map(|(host, config)| {
            let settings = layout.settings.iter();
            let config = settings.fold(config, |config, (key, value)| config.set(key, *value));
            let _inside = self.hosts[host].enter();
            config.start()
        });
        let proxies = proxies.collect();
        let cluster = Cluster { proxies, nodes };
        cluster.wait_until_settled(layout.voters.len());
        cluster
    }

    pub fn node(&self, host: usize, master: SocketAddr, lines: &[&str]) -> Redis {
        let address = SocketAddr::from((ip(host), master.port()));
        let follow = format!("replicaof {} {}", master.ip(), master.port());
        let mut lines = [&["protected-mode no"], lines].concat();
        lines.extend((address != master).then_some(follow.as_str()));
        let _inside = self.hosts[host].enter();
        Redis::start_at(server_binary(), address, &lines)
    }
}

/// Which hosts run what. The default is a node and a voter on each of three.
pub struct Layout<'a> {
    pub nodes: &'a [usize],
    pub voters: &'a [usize],
    pub observers: &'a [usize],
    /// Lines for each `redis.conf`.
    pub redis: &'a [&'a str],
    /// Keys for each `proxy.toml`.
    pub settings: &'a [(&'a str, &'a str)],
}

impl Default for Layout<'_> {
    fn default() -> Self {
        Self {
            nodes: &[0, 1, 2],
            voters: &[0, 1, 2],
            observers: &[],
            redis: &[],
            settings: &[],
        }
    }
}

pub fn voter_config(host: usize, master: SocketAddr) -> ProxyConfig {
    proxy_config(host, [6379, 26379, 9379], master)
}

fn observer_config(host: usize, master: SocketAddr) -> ProxyConfig {
    proxy_config(host, [6378, 26378, 9378], master).set("sentinel.role", "observer")
}

fn proxy_config(host: usize, ports: [u16; 3], master: SocketAddr) -> ProxyConfig {
    let mut config = ProxyConfig::new(master);
    let [app, sentinel, admin] = ports.map(|port| SocketAddr::from((ip(host), port)));
    (config.app, config.sentinel, config.admin) = (app, sentinel, admin);
    config
        .set("master.listen", app.to_string())
        .set("sentinel.listen", sentinel.to_string())
        .set("admin.listen", admin.to_string())
        .set("sentinel.password", "peers")
        .set("master.quorum", 2)
        .set("master.down_after", "1s")
        .set("master.failover_timeout", "3s")
}
