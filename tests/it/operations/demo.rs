//! `standfast demo` runs a real failover, and leaves nothing behind.

use std::net::SocketAddr;

use rustix::process::Signal;
use tempfile::TempDir;

use super::assert_says;
use crate::rig::{Client, Process, server_binary, standfast};

/// Stops the demo gently also when a test fails, or its children would stay.
struct Demo {
    process: Process,
    scratch: TempDir,
}

impl Demo {
    fn start(flags: &[&str]) -> Self {
        let scratch = TempDir::new().unwrap();
        let mut command = standfast();
        command
            .arg("demo")
            .args(flags)
            .env("TMPDIR", scratch.path());
        command.env("STANDFAST_SERVER", server_binary());
        let process = Process::spawn("the demo", command);
        Self { process, scratch }
    }

    fn assert_nothing_is_left(&self) {
        let log = self.process.log();
        let words = log.split_whitespace();
        let addresses: Vec<SocketAddr> = words.filter_map(|word| word.parse().ok()).collect();
        assert_eq!(addresses.len(), 6, "{log}");
        assert!(
            addresses
                .into_iter()
                .all(|address| Client::try_connect(address).is_err())
        );
        assert_eq!(self.scratch.path().read_dir().unwrap().count(), 0);
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        if self.process.is_running() {
            self.process.signal(Signal::TERM);
            self.process.wait_for_exit();
        }
    }
}

#[test]
fn the_demo_tells_a_failover_and_cleans_up() {
    let mut demo = Demo::start(&[]);
    assert!(demo.process.wait_for_exit().success());
    let told = [
        "+sdown",
        "+odown",
        "+elected-leader",
        "+switch-master",
        "redis A has synced",
    ];
    for expected in told
        .into_iter()
        .chain(["longest pause", "doubled writes       0"])
    {
        assert_says(&demo.process.log(), expected);
    }
    demo.assert_nothing_is_left();
}

#[test]
fn a_kept_demo_serves_until_it_is_interrupted() {
    let mut demo = Demo::start(&["--keep"]);
    demo.process.wait_for_log("/metrics");
    let log = demo.process.log();
    let port = log
        .lines()
        .find_map(|line| line.trim().strip_prefix("redis-cli -p "));
    let address = format!("127.0.0.1:{}", port.unwrap()).parse().unwrap();
    assert_eq!(Client::connect(address).call("INCR n"), 1);

    demo.process.signal(Signal::INT);
    assert_eq!(demo.process.wait_for_exit().code(), Some(130));
    demo.assert_nothing_is_left();
}
