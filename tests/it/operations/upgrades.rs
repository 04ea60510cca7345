//! `standfast upgrade`, with real clients on the process that is replaced.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tempfile::TempDir;

use super::tls::{authority, secured_node, secured_proxy};
use crate::clients::messages::{Publisher, expect_messages};
use crate::rig::{
    Client, Cluster, Proxy, ProxyConfig, Redis, Reply, Writer, encode, eventually, free_address,
    standfast,
};

const BINARY: &str = env!("CARGO_BIN_EXE_standfast");

fn try_upgrade(proxy: &Proxy) -> Output {
    let mut command = standfast();
    command
        .args(["upgrade", "--config"])
        .arg(proxy.config_path());
    command.output().unwrap()
}

/// Returns what the command has printed.
#[track_caller]
pub fn upgrade(proxy: &Proxy) -> String {
    let output = try_upgrade(proxy);
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn refused_upgrade(proxy: &Proxy) -> String {
    let output = try_upgrade(proxy);
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

/// The processes that run with this proxy's file.
pub fn processes(proxy: &Proxy) -> Vec<PathBuf> {
    let file = format!("run\0--config\0{}\0", proxy.config_path().display());
    let is_ours = |path: &PathBuf| {
        fs::read_to_string(path.join("cmdline")).is_ok_and(|it| it.contains(&file))
    };
    let all = fs::read_dir("/proc")
        .unwrap()
        .map(|entry| entry.unwrap().path());
    all.filter(is_ours).collect()
}

/// A lone voter whose binary can be swapped for a script.
struct Installation {
    proxy: Proxy,
    node: Redis,
    directory: TempDir,
}

impl Installation {
    fn start() -> Self {
        let (node, directory) = (Redis::start(&[]), TempDir::new().unwrap());
        let program = directory.path().join("standfast");
        symlink(BINARY, &program).unwrap();
        let proxy = ProxyConfig::new(node.address).start_with(Command::new(program));
        Self {
            proxy,
            node,
            directory,
        }
    }

    /// A child that another test forks while the file is open would make it busy, so `install` writes it.
    fn install(&self, script: Option<&str>) {
        let (draft, program) = (
            self.directory.path().join("draft"),
            self.directory.path().join("standfast"),
        );
        fs::remove_file(&program).ok();
        if let Some(script) = script {
            fs::write(&draft, format!("#!/bin/bash\n{script}\n")).unwrap();
            assert!(
                Command::new("install")
                    .args([draft, program])
                    .status()
                    .unwrap()
                    .success()
            );
        }
    }
}

fn blocked(proxy: &Proxy, node: &Redis, command: &str) -> Client {
    let (mut client, before) = (proxy.client(), node.info("blocked_clients"));
    client.send(command);
    eventually("it blocks", || node.info("blocked_clients") != before);
    client
}

#[test]
fn every_client_keeps_its_socket_and_its_state() {
    let cluster = Cluster::of(2, 1)
        .redis("user app on >secret ~* &* +@all")
        .start();
    let (proxy, master) = (&cluster.proxies[0], cluster.master());
    let with = |commands: &[&str]| {
        let mut client = proxy.client();
        commands.iter().for_each(|it| drop(client.call(it)));
        client
    };
    let mut plain = with(&[
        "AUTH app secret",
        "SELECT 3",
        "CLIENT SETNAME till",
        "SET k three",
    ]);
    let mut queued = with(&["MULTI", "INCR queued"]);
    let (mut watching, mut overtaken) = (with(&["WATCH a", "MULTI", "INCR a"]), with(&["WATCH b"]));
    let mut tracking = with(&["HELLO 3", "CLIENT TRACKING on", "GET tracked"]);
    let mut subscriber = with(&["SUBSCRIBE news"]);
    let mut pinned = with(&[]);
    let id = pinned.call("CLIENT ID");
    let mut popping = blocked(proxy, master, "BLPOP queue 0");
    let (mut halfway, request) = (with(&["PING"]), encode(&["SET", "half", "whole"]));
    halfway.send_raw(&request[..20]);
    let mut newcomer = proxy.client();

    for _ in 0..3 {
        assert!(upgrade(proxy).contains("Clients kept: 10. TLS clients closed: 0."));
    }

    let state = plain.pipeline(&["GET k", "CLIENT GETNAME", "ACL WHOAMI"]);
    assert_eq!(state, ["three", "till", "app"]);
    assert_eq!(queued.call("EXEC").items(), [1]);
    assert_eq!(watching.call("EXEC").items(), [1]);
    newcomer.pipeline(&[
        "SET b 1",
        "SET tracked 1",
        "PUBLISH news hello",
        "RPUSH queue job",
    ]);
    assert_eq!(
        overtaken.pipeline(&["MULTI", "INCR b", "EXEC"])[2],
        Reply::Null
    );
    assert_eq!(tracking.read().items()[1].texts(), ["tracked"]);
    assert_eq!(subscriber.read().texts(), ["message", "news", "hello"]);
    assert_eq!(pinned.call("CLIENT ID"), id);
    assert_eq!(popping.read().texts(), ["queue", "job"]);
    halfway.send_raw(&request[20..]);
    assert_eq!(halfway.read(), "OK");
    eventually("only the first process and the last are left", || {
        processes(proxy).len() == 2
    });
}

#[test]
fn a_request_and_a_reply_that_are_too_large_to_keep_go_on_where_they_stopped() {
    let Installation { proxy, node, .. } = &Installation::start();
    let value: String = (0..20_000_000)
        .map(|it| char::from(b'a' + (it % 23) as u8))
        .collect();
    let (mut writer, mut reader) = (proxy.client(), proxy.client());
    let request = encode(&["SET", "large", &value]);
    writer.call("PING");
    writer.send_raw(&request[..15_000_000]);
    upgrade(proxy);
    writer.send_raw(&request[15_000_000..]);
    assert_eq!(writer.read(), "OK");
    reader.send("GET large");
    eventually("Redis has answered", || {
        node.info("keyspace_hits").unwrap() == "1"
    });
    upgrade(proxy);
    assert!(reader.read().text() == value);
}

#[test]
fn held_requests_and_a_pops_deadline_outlast_an_upgrade_without_a_master() {
    let mut installation = Installation::start();
    let (mut held, mut popping) = (installation.proxy.client(), installation.proxy.client());
    assert_eq!([held.call("PING"), popping.call("PING")], ["PONG"; 2]);
    installation.node.kill();
    let proxy = &installation.proxy;
    eventually("requests are held", || proxy.serving().is_none());
    let began = Instant::now();
    popping.send("BLPOP queue 2");
    held.send("INCR n");
    eventually("both wait", || {
        proxy.metric("standfast_held_requests") == 2.0
    });
    upgrade(proxy);
    assert_eq!(popping.read(), Reply::Null);
    assert!(began.elapsed() >= Duration::from_secs(2));
    installation.node.restart();
    assert_eq!(held.read(), 1);
}

#[test]
fn upgrades_and_a_failover_under_load_lose_no_write_and_no_message() {
    let mut cluster = Cluster::of(3, 3)
        .observers(1)
        .set("master.subscriptions", "shared")
        .start();
    let mut subscribers = [0, 3].map(|index| cluster.proxies[index].client());
    subscribers
        .iter_mut()
        .for_each(|it| drop(it.call("SUBSCRIBE news")));
    let writer = Writer::start(cluster.proxies[3].client());
    let publisher = Publisher::start(cluster.client(), "PUBLISH news 0/{}".into());
    for proxy in &cluster.proxies {
        upgrade(proxy);
        publisher.wait_for_progress();
    }
    let counts = [publisher.stop()];
    subscribers
        .iter_mut()
        .for_each(|it| expect_messages(it, &counts));

    let old = cluster.master_index();
    cluster.nodes[old].freeze();
    upgrade(&cluster.proxies[3]);
    cluster.wait_for_new_master(old);
    writer.wait_for_progress();
    let (log, client) = (writer.stop(), &mut cluster.client());
    assert_eq!(
        (log.lost(client), log.doubled(client), log.disconnected),
        (0, 0, false)
    );
}

#[test]
fn it_applies_what_a_reload_refuses_and_keeps_the_scripts() {
    let mut cluster = Cluster::of(2, 1).set("workers", 1).start();
    let mut clients: Vec<_> = (0..100).map(|_| cluster.client()).collect();
    let sha = clients[0].call(r#"SCRIPT LOAD "return 7""#);
    let id = cluster.proxies[0].sentinel("MYID");
    cluster.proxies[0].rewrite(|config| config.set("workers", 3));
    upgrade(&cluster.proxies[0]);
    let threads = processes(&cluster.proxies[0])
        .into_iter()
        .flat_map(|it| fs::read_dir(it.join("task")).unwrap());
    let mut names = threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("comm")).ok());
    assert!(names.any(|name| name == "worker-2\n"));
    assert_eq!(cluster.proxies[0].sentinel("MYID"), id);
    cluster.wait_until_settled(1);
    cluster.fail_over();
    let call = format!("EVALSHA {} 0", sha.text());
    clients
        .iter_mut()
        .for_each(|it| assert_eq!(it.call(&call), 7));
}

#[test]
fn if_the_new_binary_cannot_take_over_the_old_one_goes_on_with_every_client() {
    let mut installation = Installation::start();
    let mut watching = installation.proxy.client();
    watching.pipeline(&["WATCH k", "MULTI", "INCR k"]);
    let mut popping = blocked(&installation.proxy, &installation.node, "BLPOP queue 0");
    let writer = Writer::start(installation.proxy.client());
    writer.wait_for_progress();
    for (script, cause) in [
        (None, "No such file"),
        (Some("exit 7"), "exit status: 7"),
        (Some("kill -SEGV $$"), "SIGSEGV"),
        // The real binary, which gets every message but the clients' sockets.
        (
            Some(&*format!(r#"ulimit -n 64; exec {BINARY} "$@""#)),
            "open files",
        ),
    ] {
        let crowd: Vec<_> = (0..60).map(|_| installation.proxy.client()).collect();
        installation.install(script);
        let complaint = refused_upgrade(&installation.proxy);
        assert!(complaint.contains(cause), "{complaint}");
        crowd
            .into_iter()
            .for_each(|mut it| assert_eq!(it.call("PING"), "PONG"));
    }
    installation.install(Some(&format!(r#"exec {BINARY} "$@""#)));
    installation.proxy.rewrite(|config| {
        config
            .set("master.listen", installation.node.address.to_string())
            .set("master.nodes", vec!["127.0.0.1:1"])
    });
    let complaint = refused_upgrade(&installation.proxy);
    assert!(complaint.contains("cannot listen on"), "{complaint}");

    writer.wait_for_progress();
    let (log, client) = (writer.stop(), &mut installation.proxy.client());
    assert_eq!(
        (log.lost(client), log.doubled(client), &log.errors[..]),
        (0, 0, &[][..])
    );
    assert_eq!(watching.call("EXEC").items(), [1]);
    client.call("RPUSH queue job");
    assert_eq!(popping.read().texts(), ["queue", "job"]);
    assert_eq!(processes(&installation.proxy).len(), 1);
}

#[test]
fn a_message_that_arrives_during_it_is_delivered_though_its_master_dies() {
    let (mut node, directories) = (Redis::start(&[]), [(); 2].map(|()| TempDir::new().unwrap()));
    let [first, second] = directories.each_ref().map(|it| it.path().to_str().unwrap());
    let mut proxy = ProxyConfig::new(node.address)
        .set("state_dir", first)
        .start();
    let mut subscriber = proxy.client();
    subscriber.call("SUBSCRIBE news");
    // The new process reads its state while the old one stands still, so a pipe holds both up.
    let [file, pipe] = directories
        .each_ref()
        .map(|it| it.path().join("state.json"));
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, 0o600.into()).unwrap();
    proxy.rewrite(|config| config.set("state_dir", second));
    std::thread::scope(|scope| {
        scope.spawn(|| upgrade(&proxy));
        let mut pipe = fs::File::create(pipe).unwrap();
        assert_eq!(node.call("PUBLISH news last"), 1);
        // Redis may answer the publisher before it writes to the subscriber.
        node.call("PING");
        node.kill();
        pipe.write_all(&fs::read(file).unwrap()).unwrap();
    });
    assert_eq!(subscriber.read().texts(), ["message", "news", "last"]);
}

#[test]
fn a_password_that_redis_refuses_calls_it_off() {
    let node = Redis::start(&["user proxy on >right ~* &* +@all"]);
    let mut proxy = ProxyConfig::new(node.address)
        .set("master.username", "proxy")
        .set("master.password", "right")
        .start();
    let mut client = proxy.client();
    assert_eq!(client.call("INCR n"), 1);
    proxy.rewrite(|config| config.set("master.password", "wrong"));
    let complaint = refused_upgrade(&proxy);
    assert!(complaint.contains("cannot log in to Redis"), "{complaint}");
    assert_eq!(client.call("INCR n"), 2);
}

#[test]
fn a_voter_keeps_its_id_though_its_state_file_is_damaged_or_elsewhere() {
    let (node, directories) = (Redis::start(&[]), [(); 2].map(|()| TempDir::new().unwrap()));
    let [first, second] = directories.each_ref().map(|it| it.path().to_str().unwrap());
    let mut proxy = ProxyConfig::new(node.address)
        .set("state_dir", first)
        .start();
    let (mut client, id) = (proxy.client(), proxy.sentinel("MYID"));
    fs::write(directories[0].path().join("state.json"), "{").unwrap();
    upgrade(&proxy);
    proxy.rewrite(|config| config.set("state_dir", second));
    upgrade(&proxy);
    assert_eq!(proxy.sentinel("MYID"), id);
    assert_eq!(client.call("INCR n"), 1);
}

#[test]
fn a_client_that_does_not_read_its_replies_neither_stops_it_nor_misses_one() {
    let cluster = Cluster::of(2, 1).start();
    let (mut slow, value) = (cluster.client(), "v".repeat(300_000));
    slow.call(&format!("SET large {value}"));
    let pair = [encode(&["GET", "large"]), encode(&["INCR", "n"])].concat();
    slow.send_raw(&pair.repeat(100));
    eventually("it has begun", || {
        cluster.master().call("GET n") != Reply::Null
    });
    upgrade(&cluster.proxies[0]);
    for count in 1..=100 {
        assert!(slow.read().text() == value);
        assert_eq!(slow.read(), count);
    }
}

#[test]
fn a_stop_does_not_wait_for_an_upgrade_that_finds_no_quiet_moment() {
    let node = Redis::start(&[]);
    let mut proxy = ProxyConfig::new(node.address)
        .set("shutdown_timeout", "100ms")
        .start();
    let mut paused = proxy.client();
    paused.call("SET k 0");
    node.call("CLIENT PAUSE 60000 WRITE");
    paused.send("SET k 1");
    eventually("the write waits", || {
        node.info("blocked_clients").unwrap() == "1"
    });
    let complaint = std::thread::scope(|scope| {
        let attempt = scope.spawn(|| refused_upgrade(&proxy));
        eventually("it has begun", || processes(&proxy).len() == 2);
        proxy.signal(Signal::TERM);
        attempt.join().unwrap()
    });
    assert!(complaint.contains("a signal came while app"), "{complaint}");
    assert!(proxy.wait_for_exit().success());
}

#[test]
fn a_client_stays_on_a_replica_that_is_slow_to_answer_the_new_process() {
    let (port, start) = (free_address(), Cluster::of(2, 1));
    let cluster = start
        .set("master.replica_listen", port.to_string())
        .set("master.down_after", "10s")
        .start();
    let replica = &cluster.nodes[1];
    let mut reader = Client::connect(port);
    eventually("it reads from the replica", || {
        reader.call("ROLE").items()[0] == "slave"
    });
    reader.call("SUBSCRIBE news");
    replica.freeze();
    upgrade(&cluster.proxies[0]);
    cluster.master().call("PUBLISH news meanwhile");
    replica.thaw();
    assert_eq!(reader.read().texts(), ["message", "news", "meanwhile"]);
    assert_eq!(cluster.master().call("PUBSUB NUMSUB news").items()[1], 0);
}

#[test]
fn the_first_process_still_stands_for_the_proxy() {
    let Installation {
        mut proxy,
        node: _node,
        directory: _directory,
    } = Installation::start();
    upgrade(&proxy);
    upgrade(&proxy);
    proxy.signal(Signal::HUP);
    proxy.wait_for_log("configuration reloaded");
    proxy.signal(Signal::TERM);
    assert!(proxy.wait_for_exit().success());
    assert!(proxy.log().contains("stopped"));

    proxy.restart();
    upgrade(&proxy);
    proxy.kill();
    eventually("no process is left", || processes(&proxy).is_empty());
}

#[test]
fn a_unix_socket_stays_in_place() {
    let (node, directory) = (Redis::start(&[]), TempDir::new().unwrap());
    let path = directory.path().join("apps.sock");
    let mut proxy = ProxyConfig::new(node.address).start();
    proxy.reload(|config| config.set("master.listen", format!("unix:{}", path.display())));
    let connect = || {
        let stream = std::os::unix::net::UnixStream::connect(&path).unwrap();
        Client::over(stream.try_clone().unwrap(), stream)
    };
    let mut early = connect();
    upgrade(&proxy);
    upgrade(&proxy);
    eventually("the second process has ended", || {
        processes(&proxy).len() == 2
    });
    assert_eq!([early.call("PING"), connect().call("PING")], ["PONG"; 2]);
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o660
    );
    proxy.signal(Signal::TERM);
    proxy.wait_for_exit();
    assert!(!path.exists());
}

#[test]
fn a_login_that_may_only_read_cannot_ask_for_it() {
    let node = Redis::start(&[]);
    let users =
        "[[sentinel.user]]\nname = \"viewer\"\npassword = \"look\"\naccess = \"read_only\"\n";
    let proxy = ProxyConfig::new(node.address)
        .set("sentinel.password", "full")
        .append(users)
        .start();
    let mut viewer = Client::connect(proxy.config.sentinel);
    assert_eq!(viewer.call("AUTH viewer look"), "OK");
    assert!(viewer.call("STANDFAST UPGRADE").is_error("NOPERM"));
    upgrade(&proxy);
}

#[test]
fn a_tls_client_is_closed_at_a_quiet_point_and_a_tls_link_to_redis_is_kept() {
    let (pki, port) = (authority(), free_address());
    let node = secured_node(&pki, port, None);
    let secured = secured_proxy(&pki, port).start();
    let mut tls_client = pki.connect(secured.config.app, Some("app"));
    tls_client.call("AUTH admin admin-secret");
    tls_client.send("BLPOP other 0");
    eventually("it blocks", || node.info("blocked_clients").unwrap() == "1");
    assert!(upgrade(&secured).contains("Clients kept: 0. TLS clients closed: 1."));
    assert!(tls_client.is_closed());
    assert_eq!(node.info("blocked_clients").unwrap(), "0");
    drop(secured);

    let proxy = secured_proxy(&pki, port)
        .unset("master", "listen_tls")
        .start();
    let [mut subscriber, mut watching] = [(); 2].map(|()| proxy.client());
    upgrade(&proxy);
    subscriber.pipeline(&["AUTH admin admin-secret", "SUBSCRIBE news"]);
    watching.pipeline(&["AUTH admin admin-secret", "WATCH k", "MULTI", "INCR k"]);
    for text in ["one", "two"] {
        upgrade(&proxy);
        assert_eq!(node.call(&format!("PUBLISH news {text}")), 1);
        assert_eq!(subscriber.read().texts(), ["message", "news", text]);
    }
    assert_eq!(watching.call("EXEC").items(), [1]);
    drop(subscriber);
    eventually("the process that relayed has ended", || {
        processes(&proxy).len() == 2
    });
}

#[test]
fn a_tls_client_that_does_not_read_keeps_no_old_process_alive() {
    let (pki, port) = (authority(), free_address());
    let node = secured_node(&pki, port, None);
    let proxy = secured_proxy(&pki, port)
        .set("shutdown_timeout", "200ms")
        .start();
    upgrade(&proxy);
    let mut deaf = pki.connect(proxy.config.app, Some("app"));
    deaf.call("AUTH admin admin-secret");
    deaf.call("SETRANGE large 1000000 v");
    deaf.send_raw(&encode(&["GET", "large"]).repeat(20));
    eventually("Redis has answered", || {
        node.info("keyspace_hits").unwrap() == "20"
    });
    upgrade(&proxy);
    eventually("the process that relayed has ended", || {
        processes(&proxy).len() == 2
    });
}

#[test]
#[ignore = "needs root"]
fn it_works_as_a_containers_first_process() {
    let node = Redis::start(&[]);
    let mut container = Command::new("unshare");
    container.args(["--pid", "--fork", "--kill-child", BINARY]);
    let proxy = ProxyConfig::new(node.address).start_with(container);
    let mut client = proxy.client();
    for count in 1..=3 {
        assert_eq!(client.call("INCR n"), count);
        upgrade(&proxy);
    }
    // Besides `unshare`, there are the first process and the last.
    eventually("the others have ended", || processes(&proxy).len() == 3);
    assert_eq!(client.call("INCR n"), 4);
}
