//! One Redis or Valkey process.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::{Client, Process, Reply, eventually, free_address};

/// `STANDFAST_SERVER`, or else whichever of Redis and Valkey is on the path.
pub fn server_binary() -> OsString {
    let on_path = |name: &&str| {
        let path = std::env::var_os("PATH").unwrap_or_default();
        std::env::split_paths(&path).any(|directory| directory.join(name).is_file())
    };
    std::env::var_os("STANDFAST_SERVER").unwrap_or_else(|| {
        let found = ["redis-server", "valkey-server"].into_iter().find(on_path);
        found.expect("redis-server is installed").into()
    })
}

/// Dereferences to its [`Process`], for `kill`, `freeze`, `thaw` and `log`.
pub struct Redis {
    pub address: SocketAddr,
    /// The `AUTH` that the rig's own connections begin with. A `requirepass` line sets it.
    pub login: Option<String>,
    process: Process,
    directory: TempDir,
}

impl Redis {
    /// `lines` are added to `redis.conf`.
    pub fn start(lines: &[&str]) -> Self {
        Self::start_at(server_binary(), free_address(), lines)
    }

    pub fn start_at(binary: impl Into<OsString>, address: SocketAddr, lines: &[&str]) -> Self {
        let directory = TempDir::new().unwrap();
        let mut command = Command::new(binary.into());
        command.arg("redis.conf").current_dir(&directory);
        let is_set = |line: &&str| line.starts_with("enable-debug-command");
        if major_version(command.get_program()) >= 7 && !lines.iter().any(is_set) {
            command.args(["--enable-debug-command", "yes"]);
        }
        let config = format!(
            "bind {}\nport {}\nsave \"\"\nrepl-diskless-sync no\nrepl-diskless-sync-delay 0\n{}\n",
            address.ip(),
            address.port(),
            lines.join("\n"),
        );
        fs::write(directory.path().join("redis.conf"), config).unwrap();
        let password = lines
            .iter()
            .find_map(|line| line.strip_prefix("requirepass "));
        let mut redis = Self {
            address,
            login: password.map(|password| format!("AUTH {password}")),
            process: Process::spawn(format!("redis {address}"), command),
            directory,
        };
        redis.wait_until_listening();
        redis
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Starts again from what is on disk: the config as Redis last rewrote it, and any data files.
    pub fn restart(&mut self) {
        self.process.respawn();
        self.wait_until_listening();
    }

    /// Starts again without its data files.
    pub fn restart_empty(&mut self) {
        self.process.kill();
        self.erase_disk();
        self.restart();
    }

    pub fn erase_disk(&self) {
        for name in ["dump.rdb", "appendonly.aof"] {
            let _ = fs::remove_file(self.directory().join(name));
        }
        let _ = fs::remove_dir_all(self.directory().join("appendonlydir"));
    }

    fn wait_until_listening(&mut self) {
        let address = self.address;
        let answers = || Client::try_connect(address)?.try_call("PING");
        self.process.wait_until_ready(|| answers().is_ok());
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        self.try_client().expect("Redis accepts a connection")
    }

    fn try_client(&self) -> io::Result<Client> {
        let mut client = Client::try_connect(self.address)?;
        if let Some(login) = &self.login {
            assert_eq!(client.try_call(login)?, "OK");
        }
        Ok(client)
    }

    /// One command on a new connection.
    #[track_caller]
    pub fn call(&self, command: &str) -> Reply {
        self.client().call(command)
    }

    /// A field of INFO. `None` also if the node is dead, or a failover closed the connection.
    pub fn info(&self, field: &str) -> Option<String> {
        let reply = self.try_client().ok()?.try_call("INFO ALL").ok()?;
        let Reply::Bulk(text) = reply else {
            return None;
        };
        let value = |line: &str| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned());
        text.lines().find_map(value)
    }

    pub fn is_master(&self) -> bool {
        self.info("role").is_some_and(|role| role == "master")
    }

    /// Whether it replicates from `master`, with the link up.
    pub fn follows(&self, master: SocketAddr) -> bool {
        self.info("master_port") == Some(master.port().to_string())
            && self
                .info("master_link_status")
                .is_some_and(|link| link == "up")
    }

    /// Makes it a replica, also after a restart, and waits for the first sync.
    pub fn follow(&self, master: SocketAddr) {
        let command = format!("REPLICAOF {} {}", master.ip(), master.port());
        assert!(self.call(&command).text().starts_with("OK"));
        assert_eq!(self.call("CONFIG REWRITE"), "OK");
        eventually("the replica has synced", || self.follows(master));
    }

    /// Such as `(7, 0)`. Valkey calls itself 7.2.
    pub fn version(&self) -> (u32, u32) {
        let version = self.info("redis_version").unwrap();
        let mut parts = version.split('.').map(|part| part.parse().unwrap());
        (parts.next().unwrap(), parts.next().unwrap())
    }
}

fn major_version(binary: &std::ffi::OsStr) -> u32 {
    let output = Command::new(binary).arg("--version").output();
    let banner = String::from_utf8(output.expect("the server runs").stdout).unwrap();
    let (_, version) = banner.split_once("v=").unwrap();
    version.split('.').next().unwrap().parse().unwrap()
}

impl Deref for Redis {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Redis {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
