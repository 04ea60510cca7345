//! The ways to configure a proxy, and what it says when it cannot start.

use std::fs;
use std::net::{Ipv6Addr, SocketAddr, TcpListener};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::{assert_says, lone_proxy, outcome};
use crate::rig::{Client, Process, ProxyConfig, Redis};
use crate::rig::{eventually, free_address, server_binary, standfast};

fn serve(command: Command, app: SocketAddr) -> (Process, Client) {
    let mut process = Process::spawn("standfast", command);
    process.wait_until_ready(|| Client::try_connect(app).is_ok());
    (process, Client::connect(app))
}

fn run_in(directory: &Path, config: &str) -> Command {
    fs::write(directory.join("proxy.toml"), config).unwrap();
    let mut command = standfast();
    command.arg("run").current_dir(directory);
    command
}

#[test]
fn the_shipped_file_works_also_as_windows_saves_it() {
    let (redis, directory, app) = (Redis::start(&[]), TempDir::new().unwrap(), free_address());
    let config = include_str!("../../../proxy.toml")
        .replace("# listen = ", "listen = ")
        .replace("127.0.0.1:6379", &app.to_string())
        .replace("127.0.0.1:6380", &redis.address.to_string())
        .replace("127.0.0.1:9379", &free_address().to_string())
        .replace("127.0.0.1:26379", &free_address().to_string())
        .replace('\n', "\r\n");
    let (_proxy, mut client) = serve(run_in(directory.path(), &format!("\u{feff}{config}")), app);
    assert_eq!(client.call("SET k v"), "OK");
    assert_eq!(redis.call("GET k"), "v");
}

#[test]
fn flags_and_the_environment_are_enough() {
    let redis = Redis::start(&["requirepass node-secret"]);
    let (directory, app) = (TempDir::new().unwrap(), free_address());
    let mut command = standfast();
    command
        .args(["run", "--quorum=1", "--log-format=json"])
        .arg(format!("--node=redis://localhost:{}", redis.address.port()))
        .arg(format!("--listen={}", app.port()))
        .env("STANDFAST_SENTINEL_LISTEN", free_address().to_string())
        .env("STANDFAST_ADMIN_LISTEN", free_address().to_string())
        .env("STANDFAST_STATE_DIR", directory.path())
        .env("STANDFAST_PASSWORD", "node-secret");
    let (proxy, mut client) = serve(command, app);
    assert!(client.call("GET k").is_error("NOAUTH"));
    assert_eq!(
        client.pipeline(&["AUTH node-secret", "SET k v"]),
        ["OK", "OK"]
    );

    proxy.wait_for_log("+monitor");
    for line in proxy
        .log()
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
    {
        let entry: serde_json::Value = serde_json::from_str(line).unwrap();
        assert!(
            ["timestamp", "level", "message"]
                .iter()
                .all(|key| entry[key].is_string())
        );
    }
}

#[test]
fn a_bad_file_and_a_port_in_use_are_told_apart() {
    let directory = TempDir::new().unwrap();
    let (code, output) = outcome(&mut run_in(
        directory.path(),
        "[[master]]\ndown_after = 5000",
    ));
    assert_eq!(code, 2);
    assert_says(&output, "proxy.toml:2: down_after: 5000 needs a unit");

    let config = ProxyConfig::new(free_address());
    let _taken = TcpListener::bind(config.app).unwrap();
    let (code, output) = outcome(&mut run_in(directory.path(), &config.text()));
    assert_eq!(code, 1);
    assert_says(
        &output,
        &format!("cannot listen on {}: Address already in use", config.app),
    );
}

#[test]
fn a_unix_socket_is_served_also_after_a_crash_left_its_file() {
    let (_redis, mut proxy) = lone_proxy(|config| config.set("master.listen", "unix:redis.sock"));
    proxy.restart();
    let stream = UnixStream::connect(proxy.directory().join("redis.sock")).unwrap();
    let mut client = Client::over(stream.try_clone().unwrap(), stream);
    assert_eq!(client.call("INCR n"), 1);
}

#[test]
fn a_failover_works_over_ipv6() {
    if TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_err() {
        return eprintln!("skipped: this host has no IPv6 loopback");
    }
    let over_ipv6 = |address: SocketAddr| SocketAddr::from((Ipv6Addr::LOCALHOST, address.port()));
    let [mut master, replica] =
        [(); 2].map(|()| Redis::start_at(server_binary(), over_ipv6(free_address()), &[]));
    replica.follow(master.address);
    let proxies = [(); 2].map(|()| {
        let mut config = ProxyConfig::new(master.address).set("master.quorum", 2);
        config.app = over_ipv6(config.app);
        let (app, sentinel) = (config.app, over_ipv6(config.sentinel));
        let config = config.set("master.listen", app.to_string());
        config.set("sentinel.listen", sentinel.to_string()).start()
    });
    eventually("the voters know each other and the replica", || {
        let mut statuses = proxies.iter().map(|proxy| proxy.status());
        statuses.all(|status| {
            status["voters_usable"] == 2 && status["replicas"][0]["master_link_up"] == true
        })
    });
    let mut client = proxies[0].client();
    assert_eq!(client.call("PING"), "PONG");
    master.kill();
    assert_eq!(client.call("SET k v"), "OK");
    assert_eq!(replica.call("GET k"), "v");
}

#[test]
fn completions_name_the_subcommands_and_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let (code, script) = outcome(standfast().args(["completions", shell]));
        assert_eq!(code, 0);
        assert_says(&script, "switchover");
        assert_says(&script, "log-format");
    }
}

#[test]
fn a_low_limit_on_open_files_is_raised() {
    let mut command = Command::new("sh");
    command.args(["-c", "ulimit -Sn 64 && exec \"$0\" \"$@\""]);
    command.arg(standfast().get_program());
    let redis = Redis::start(&[]);
    let proxy = ProxyConfig::new(redis.address).start_with(command);
    let mut clients: Vec<Client> = (0..100).map(|_| proxy.client()).collect();
    assert!(
        clients
            .iter_mut()
            .all(|client| client.call("PING") == "PONG")
    );
}
