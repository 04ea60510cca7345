//! The modes of `redis-cli` that leave the beaten path.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use super::*;
use crate::rig::{encode, server_binary};

/// The command-line client that was installed with the server under test.
pub fn cli(proxy: &Proxy) -> Command {
    let server = server_binary();
    let name = Path::new(&server).file_name().unwrap().to_str().unwrap();
    let mut command =
        Command::new(Path::new(&server).with_file_name(name.replace("server", "cli")));
    command.args([
        "-h",
        "127.0.0.1",
        "-p",
        &proxy.config.app.port().to_string(),
    ]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    command
}

fn run(mut command: Command, input: &[u8]) -> String {
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn pipe_scan_and_rdb_work() {
    let cluster = lone_node();
    let with = |arguments: &[&str]| {
        let mut command = cli(&cluster.proxies[0]);
        command.args(arguments);
        command
    };
    let sets: Vec<u8> = (0..20_000)
        .flat_map(|n| encode(&["SET", &format!("k{n}"), "v"]))
        .collect();
    assert!(run(with(&["--pipe"]), &sets).contains("errors: 0, replies: 20000"));
    assert_eq!(run(with(&["--scan"]), b"").lines().count(), 20_000);

    let mut restored = Redis::start(&[]);
    run(
        with(&[
            "--rdb",
            restored.directory().join("dump.rdb").to_str().unwrap(),
        ]),
        b"",
    );
    restored.restart();
    eventually("the snapshot loads", || restored.call("DBSIZE") == 20_000);
}
