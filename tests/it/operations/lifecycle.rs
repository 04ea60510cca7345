//! Reloading, stopping and restarting without disturbing apps.

use std::fs;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use super::lone_proxy;
use crate::rig::{Client, PATIENCE, Process, ProxyConfig, Redis, Writer};
use crate::rig::{eventually, free_address, standfast};

#[test]
fn a_reload_adds_and_removes_a_master_and_drops_no_client_of_the_other() {
    let (_first, mut proxy) = lone_proxy(|config| config);
    let (original, second, app) = (proxy.config.clone(), Redis::start(&[]), free_address());
    let writer = Writer::start(proxy.client());
    let mut subscriber = proxy.client();
    subscriber.call("SUBSCRIBE news");

    let table = format!(
        "[[master]]\nname = 'second'\nlisten = '{app}'\nnodes = ['{}']\nquorum = 1",
        second.address
    );
    proxy.reload(|config| config.set("master.down_after", "3s").append(&table));
    assert_eq!(Client::connect(app).call("SET k v"), "OK");
    assert_eq!(second.call("GET k"), "v");
    assert_eq!(proxy.status()["settings"]["down_after_ms"], 3000);

    proxy.reload(|_| original);
    eventually("the second port closes", || {
        Client::try_connect(app).is_err()
    });
    writer.wait_for_progress();
    let tally = writer.stop();
    assert!(!tally.disconnected && tally.errors.is_empty(), "{tally:?}");
    assert_eq!(proxy.client().call("PUBLISH news hello"), 1);
}

#[test]
fn a_reload_that_cannot_be_applied_whole_changes_nothing() {
    let (_redis, mut proxy) = lone_proxy(|config| config);
    let mut client = proxy.client();
    let taken = TcpListener::bind(free_address()).unwrap();
    let changed = proxy.config.clone().set("master.down_after", "3s");
    for (key, value, cause) in [
        ("master.qourum", "1".to_owned(), "unknown field `qourum`"),
        (
            "workers",
            "2".to_owned(),
            "changing workers takes a restart",
        ),
        (
            "master.listen",
            taken.local_addr().unwrap().to_string(),
            "Address already in use",
        ),
        (
            "master.tls.ca_file",
            "absent.crt".to_owned(),
            "absent.crt: No such file",
        ),
    ] {
        fs::write(proxy.config_path(), changed.clone().set(key, value).text()).unwrap();
        proxy.signal(Signal::HUP);
        proxy.wait_for_log(cause);
        assert_eq!(client.call("PING"), "PONG");
        assert_eq!(proxy.client().call("PING"), "PONG");
    }
    assert_eq!(proxy.status()["settings"]["down_after_ms"], 2000);
    let gauge = "standfast_config_last_reload_successful";
    assert!(proxy.metric(gauge) < 1.0);
    proxy.reload(|config| config);
    assert!(proxy.metric(gauge) > 0.0);
}

#[test]
fn a_reload_reads_a_rotated_password_file() {
    let (redis, file) = (
        Redis::start(&["requirepass new"]),
        tempfile::NamedTempFile::new().unwrap(),
    );
    fs::write(&file, "old\n").unwrap();
    let path = file.path().to_str().unwrap();
    let mut proxy = ProxyConfig::new(redis.address)
        .set("master.password_file", path)
        .start();
    proxy.wait_for_log("WRONGPASS");

    fs::write(&file, "new\n").unwrap();
    proxy.reload(|config| config);
    assert_eq!(
        proxy.client().pipeline(&["AUTH new", "SET k v"]),
        ["OK", "OK"]
    );
}

/// Sends a write that Redis has received, and holds back until `CLIENT UNPAUSE`.
fn start_paused_write(redis: &Redis, client: &mut Client) {
    assert_eq!(client.call("PING"), "PONG");
    assert_eq!(redis.call("CLIENT PAUSE 60000 WRITE"), "OK");
    client.send("INCR n");
    eventually("the write waits in Redis", || {
        redis.call("CLIENT LIST").text().contains("cmd=incr")
    });
}

#[test]
fn sigterm_finishes_the_requests_in_flight() {
    let (redis, mut proxy) = lone_proxy(|config| {
        config
            .set("shutdown_timeout", "60s")
            .set("master.down_after", "60s")
    });
    let (mut busy, mut idle) = (proxy.client(), proxy.client());
    start_paused_write(&redis, &mut busy);

    proxy.signal(Signal::TERM);
    assert!(idle.is_closed());
    eventually("new connections are refused", || {
        Client::try_connect(proxy.config.app).is_err()
    });
    assert_eq!(proxy.get("/readyz"), (503, "shutting down\n".into()));

    assert_eq!(redis.call("CLIENT UNPAUSE"), "OK");
    assert_eq!(busy.read(), 1);
    assert!(proxy.wait_for_exit().success());
}

#[test]
fn sigterm_waits_no_longer_than_its_limit() {
    let (redis, mut proxy) = lone_proxy(|config| {
        config
            .set("shutdown_timeout", "100ms")
            .set("master.down_after", "60s")
    });
    let mut busy = proxy.client();
    start_paused_write(&redis, &mut busy);
    proxy.signal(Signal::TERM);
    assert!(proxy.wait_for_exit().success());
    assert!(busy.is_closed());
}

#[test]
fn under_a_service_manager_a_restart_refuses_no_connection() {
    let (redis, directory) = (Redis::start(&[]), TempDir::new().unwrap());
    let config = ProxyConfig::new(redis.address);
    fs::write(directory.path().join("proxy.toml"), config.text()).unwrap();
    let manager = UnixDatagram::bind(directory.path().join("notify")).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let notified = || {
        let mut message = [0; 256];
        let length = manager.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length])
            .trim()
            .to_owned()
    };

    // The shell moves the socket to descriptor 3, as systemd passes it.
    let mut command = Command::new("sh");
    command
        .args([
            "-c",
            "LISTEN_PID=$$ LISTEN_FDS=1 exec \"$0\" run 3<&0 </dev/null",
        ])
        .arg(standfast().get_program())
        .env("NOTIFY_SOCKET", directory.path().join("notify"))
        .current_dir(&directory);
    let socket = OwnedFd::from(TcpListener::bind(config.app).unwrap());
    let mut proxy = Process::spawn_with_input("standfast", command, socket.into());
    assert_eq!(notified(), "READY=1");
    assert_eq!(Client::connect(config.app).call("INCR n"), 1);

    proxy.signal(Signal::TERM);
    assert_eq!(notified(), "STOPPING=1");
    assert!(proxy.wait_for_exit().success());
    let mut early = Client::connect(config.app);
    early.send("INCR n");
    proxy.respawn();
    assert_eq!(early.read(), 2);
}
