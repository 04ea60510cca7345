//! A real Sentinel: the server under test, run with `--sentinel`.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::rig::{Client, MASTER, Process, eventually, free_address, server_binary};

pub const PASSWORD: &str = "peers";

pub struct Sentinel {
    pub address: SocketAddr,
    pub process: Process,
    directory: TempDir,
}

impl Sentinel {
    pub fn start(master: SocketAddr, quorum: usize, lines: &[&str]) -> Self {
        let (address, directory) = (free_address(), TempDir::new().unwrap());
        let config = format!(
            "bind 127.0.0.1\nport {}\nrequirepass {PASSWORD}\n\
             sentinel monitor {MASTER} 127.0.0.1 {} {quorum}\n\
             sentinel down-after-milliseconds {MASTER} 2000\n\
             sentinel failover-timeout {MASTER} 5000\n{}\n",
            address.port(),
            master.port(),
            lines.join("\n"),
        );
        fs::write(directory.path().join("sentinel.conf"), config).unwrap();
        let mut command = Command::new(server_binary());
        command
            .args(["sentinel.conf", "--sentinel"])
            .current_dir(&directory);
        let mut process = Process::spawn(format!("sentinel {address}"), command);
        process.wait_until_ready(|| Client::try_connect(address).is_ok());
        Self {
            address,
            process,
            directory,
        }
    }

    pub fn config_path(&self) -> PathBuf {
        self.directory.path().join("sentinel.conf")
    }
}

/// A logged-in connection to a Sentinel port of either kind.
pub fn connect(address: SocketAddr) -> Client {
    let mut client = Client::connect(address);
    assert_eq!(client.call(&format!("AUTH {PASSWORD}")), "OK");
    client
}

/// Waits until each of `voters` has a working link to all the others, and to synced replicas.
#[track_caller]
pub fn wait_until_acquainted(voters: &[SocketAddr], replicas: usize) {
    for voter in voters {
        let mut client = connect(*voter);
        let mut count = |kind: &str, field: &str, value: &str| {
            let records = client.call(&format!("SENTINEL {kind} {MASTER}"));
            let records = records.items().iter();
            records.filter(|it| it.record()[field] == value).count()
        };
        eventually("a voter knows the others and the replicas", || {
            count("SENTINELS", "flags", "sentinel") == voters.len() - 1
                && count("REPLICAS", "master-link-status", "ok") == replicas
        });
    }
}

/// The port of the master that the voter at `address` names.
pub fn master_port(address: SocketAddr) -> u16 {
    let reply = connect(address).call(&format!("SENTINEL GET-MASTER-ADDR-BY-NAME {MASTER}"));
    reply.texts()[1].parse().unwrap()
}
