//! Who may connect to the Unix sockets that the proxy makes.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::lone_proxy;
use crate::rig::{Client, Process, ProxyConfig, Redis, standfast};

/// In octal, as the configuration has it.
fn mode_of(path: &Path) -> String {
    let mode = fs::metadata(path).unwrap().permissions().mode();
    format!("{:o}", mode & 0o777)
}

fn run_with_umask(umask: &str, config: &ProxyConfig, directory: &Path) -> Process {
    fs::write(directory.join("proxy.toml"), config.text()).unwrap();
    let mut command = Command::new("sh");
    command
        .args(["-c", &format!("umask {umask}; exec \"$0\" run")])
        .arg(standfast().get_program())
        .current_dir(directory);
    Process::spawn("standfast", command)
}

#[test]
fn every_socket_is_for_its_owner_and_group_whatever_the_umask() {
    let redis = Redis::start(&[]);
    for umask in ["000", "077"] {
        let directory = TempDir::new().unwrap();
        let config = ProxyConfig::new(redis.address)
            .set("master.listen", "unix:apps")
            .set("master.replica_listen", "unix:readers")
            .set("admin.listen", "unix:admin");
        let mut proxy = run_with_umask(umask, &config, directory.path());

        for name in ["apps", "readers", "admin"] {
            let path = directory.path().join(name);
            proxy.wait_until_ready(|| UnixStream::connect(&path).is_ok());
            assert_eq!(mode_of(&path), "660", "{name}, with umask {umask}");
        }
    }
}

#[test]
fn the_admin_ports_socket_has_a_mode_of_its_own() {
    let (redis, directory) = (Redis::start(&[]), TempDir::new().unwrap());
    let config = ProxyConfig::new(redis.address)
        .set("admin.listen", "unix:admin")
        .set("admin.socket_mode", "666");
    let mut proxy = run_with_umask("077", &config, directory.path());
    let path = directory.path().join("admin");
    proxy.wait_until_ready(|| UnixStream::connect(&path).is_ok());
    assert_eq!(mode_of(&path), "666");
}

#[test]
fn a_reload_changes_a_sockets_mode_and_keeps_its_clients() {
    let (_redis, mut proxy) = lone_proxy(|config| {
        config
            .set("master.listen", "unix:apps")
            .set("master.socket_mode", "666")
    });
    let path = proxy.directory().join("apps");
    assert_eq!(mode_of(&path), "666");
    let stream = UnixStream::connect(&path).unwrap();
    let mut client = Client::over(stream.try_clone().unwrap(), stream);
    assert_eq!(client.call("INCR n"), 1);

    proxy.reload(|config| config.set("master.socket_mode", "600"));

    assert_eq!(mode_of(&path), "600");
    assert_eq!(client.call("INCR n"), 2);
}
