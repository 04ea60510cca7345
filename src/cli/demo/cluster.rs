//! The demo's six processes, which end when this is dropped.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::cli::connection::Connection;
use crate::config::{Address, MasterConfig};
use crate::net::Connector;
use crate::resp::codec::{Frame, field, items, text};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct DemoNode {
    pub name: String,
    pub address: Address,
}

pub(super) struct DemoProxy {
    pub name: String,
    pub app: Address,
    pub sentinel: Address,
    pub admin: Address,
    pub config: PathBuf,
}

pub(super) struct Cluster {
    pub nodes: Vec<DemoNode>,
    pub proxies: Vec<DemoProxy>,
    server: PathBuf,
    /// By name, in the order started.
    children: Vec<(String, Child)>,
    directory: TempDir,
}

pub(super) fn find_server() -> io::Result<PathBuf> {
    let runs = |name: &&str| Command::new(name).arg("--version").output().is_ok();
    let found = ["redis-server", "valkey-server"].into_iter().find(runs);
    let cause = "the demo needs redis-server or valkey-server: install one, or give --server";
    found
        .map(PathBuf::from)
        .ok_or_else(|| io::Error::other(cause))
}

impl Cluster {
    /// Returns once the replicas have synced and the voters know each other.
    pub async fn start(server: PathBuf) -> io::Result<Self> {
        let mut cluster = Self::plan(server)?;
        for index in 0..cluster.nodes.len() {
            cluster.start_node(index).await?;
        }
        for index in 1..cluster.nodes.len() {
            cluster.wait_until_synced(index).await?;
        }
        for index in 0..cluster.proxies.len() {
            cluster.start_proxy(index)?;
        }
        for index in 0..cluster.proxies.len() {
            let port = cluster.proxies[index].sentinel.clone();
            cluster
                .poll("the voters to meet", async || knows_everyone(&port).await)
                .await?;
        }
        Ok(cluster)
    }

    fn plan(server: PathBuf) -> io::Result<Self> {
        let directory = TempDir::with_prefix("standfast-demo-")?;
        // Held until all are chosen, so that none is chosen twice.
        let mut reserved = Vec::new();
        let mut free_address = || -> io::Result<Address> {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            let address = listener.local_addr()?.into();
            reserved.push(listener);
            Ok(address)
        };
        let (mut nodes, mut proxies) = (Vec::new(), Vec::new());
        for (number, letter) in (1..).zip('A'..='C') {
            nodes.push(DemoNode {
                name: format!("redis {letter}"),
                address: free_address()?,
            });
            proxies.push(DemoProxy {
                name: format!("proxy {number}"),
                app: free_address()?,
                sentinel: free_address()?,
                admin: free_address()?,
                config: directory.path().join(format!("proxy-{number}.toml")),
            });
        }
        let children = Vec::new();
        Ok(Self {
            nodes,
            proxies,
            server,
            children,
            directory,
        })
    }

    async fn start_node(&mut self, index: usize) -> io::Result<()> {
        let DemoNode { name, address } = self.nodes[index].clone();
        let port = address.port();
        let mut config = format!(
            "bind 127.0.0.1\nport {port}\nsave \"\"\ndbfilename {port}.rdb\nrepl-diskless-sync no\n\
             dir {:?}\n",
            self.directory.path(),
        );
        if index > 0 {
            config += &format!("replicaof 127.0.0.1 {}\n", self.nodes[0].address.port());
        }
        let path = self.directory.path().join(format!("redis-{port}.conf"));
        fs::write(&path, config)?;
        self.spawn(name, Command::new(&self.server).arg(path))?;
        self.poll("Redis to start", async || {
            ask(&address, &["PING"]).await.map(drop)
        })
        .await
    }

    fn start_proxy(&mut self, index: usize) -> io::Result<()> {
        let DemoProxy {
            name,
            app,
            sentinel,
            admin,
            config,
        } = &self.proxies[index];
        let node = &self.nodes[0].address;
        let text = format!(
            "state_dir = '{name}'\n\
             [sentinel]\nlisten = '{sentinel}'\n\
             [admin]\nlisten = '{admin}'\n\
             [[master]]\nlisten = '{app}'\nnodes = ['{node}']\n"
        );
        fs::write(config, text)?;
        let mut command = Command::new(std::env::current_exe()?);
        // The user's own STANDFAST_* variables are not meant for these.
        command.args(["run", "--config"]).arg(config).env_clear();
        self.spawn(name.clone(), &mut command)
    }

    fn spawn(&mut self, name: String, command: &mut Command) -> io::Result<()> {
        let log = File::create(log_path(&self.directory, &name))?;
        command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        let child = command.spawn().map_err(|error| {
            io::Error::other(format!(
                "cannot run {}: {error}",
                command.get_program().display()
            ))
        })?;
        self.children.push((name, child));
        Ok(())
    }

    pub fn kill_first_node(&mut self) -> io::Result<()> {
        let (_, mut child) = self.children.remove(0);
        child.kill()?;
        child.wait().map(drop)
    }

    /// Returns once the proxies have made it a replica.
    pub async fn restart_first_node(&mut self) -> io::Result<()> {
        self.start_node(0).await?;
        self.wait_until_synced(0).await
    }

    /// The name of the replica that the first proxy comes to call the master.
    pub async fn wait_for_new_master(&mut self) -> io::Result<String> {
        let port = self.proxies[0].sentinel.clone();
        let replicas = self.nodes[1..].to_vec();
        let question = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", MasterConfig::NAME];
        let promoted = async || {
            name_at(
                &replicas,
                &text(items(&ask(&port, &question).await?).get(1)?),
            )
        };
        self.poll("a new master", promoted).await
    }

    async fn wait_until_synced(&mut self, index: usize) -> io::Result<()> {
        let address = self.nodes[index].address.clone();
        let synced = async || {
            let info = text(&ask(&address, &["INFO", "replication"]).await?);
            info.contains("master_link_status:up").then_some(())
        };
        self.poll("a replica to sync", synced).await
    }

    async fn poll<T>(
        &mut self,
        awaited: &str,
        probe: impl AsyncFn() -> Option<T>,
    ) -> io::Result<T> {
        let began = Instant::now();
        while began.elapsed() < PATIENCE {
            if let Some(found) = probe().await {
                return Ok(found);
            }
            self.require_all_running()?;
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Err(io::Error::other(format!("gave up waiting for {awaited}")))
    }

    fn require_all_running(&mut self) -> io::Result<()> {
        for (name, child) in &mut self.children {
            if let Some(status) = child.try_wait()? {
                let log = fs::read_to_string(log_path(&self.directory, name))?;
                return Err(io::Error::other(format!(
                    "{name} ended with {status}:\n{log}"
                )));
            }
        }
        Ok(())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for (_, child) in self.children.iter_mut().rev() {
            // Both fail only for a process that has ended already.
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

/// The name of the node that listens on `port`.
pub(super) fn name_at(nodes: &[DemoNode], port: &str) -> Option<String> {
    let node = nodes
        .iter()
        .find(|it| port.parse() == Ok(it.address.port()));
    node.map(|it| it.name.clone())
}

fn log_path(directory: &TempDir, name: &str) -> PathBuf {
    directory.path().join(format!("{name}.log"))
}

pub(super) async fn connect(address: &Address) -> io::Result<Connection> {
    Connection::open(&Connector::default(), address, &[]).await
}

async fn ask(address: &Address, words: &[&str]) -> Option<Frame> {
    connect(address).await.ok()?.query(words).await.ok()
}

async fn knows_everyone(sentinel_port: &Address) -> Option<()> {
    let master = ask(sentinel_port, &["SENTINEL", "MASTER", MasterConfig::NAME]).await?;
    let counts = [
        field(&master, "num-other-sentinels")?,
        field(&master, "num-slaves")?,
    ];
    (counts == ["2", "2"]).then_some(())
}
