//! Programs that were written for Sentinel.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::stock::PASSWORD;
use crate::rig::{Cluster, Process, free_address, get, programs, wait_for};

fn cluster() -> Cluster {
    Cluster::of(2, 3).set("sentinel.password", PASSWORD).start()
}

/// The program speaks the protocol of `stage.py` and `stage.ts`.
fn follows_a_failover(mut program: Command) {
    let mut cluster = cluster();
    let directory = TempDir::new().unwrap();
    let cue = directory.path().join("killed");
    program
        .arg(cluster.proxies[0].config.sentinel.port().to_string())
        .arg(&cue);
    let program = Process::spawn("the app", program);

    program.wait_for_log("stage: ready");
    cluster.nodes[0].kill();
    fs::write(&cue, "").unwrap();
    program.wait_for_log("stage: passed");
}

#[test]
#[ignore = "needs scripts/install-test-tools"]
fn redis_py_in_sentinel_mode() {
    follows_a_failover(programs::python("sentinel_mode"));
}

#[test]
#[ignore = "needs scripts/install-test-tools"]
fn ioredis_in_sentinel_mode() {
    follows_a_failover(programs::node("sentinel_mode"));
}

#[test]
#[ignore = "needs scripts/install-test-tools"]
fn the_prometheus_exporter_reads_the_port() {
    let cluster = cluster();
    let web = free_address();
    let mut command = Command::new("prometheus-redis-exporter");
    command.arg(format!(
        "-redis.addr=redis://{}",
        cluster.proxies[0].config.sentinel
    ));
    command
        .arg(format!("-web.listen-address={web}"))
        .env("REDIS_PASSWORD", PASSWORD);
    let _exporter = Process::spawn("the exporter", command);

    let (_, metrics) = wait_for("the exporter answers", || get(web, "/metrics"));
    for (series, value) in [
        ("redis_up", "1"),
        ("redis_sentinel_masters", "1"),
        ("redis_sentinel_master_status", "1"),
        ("redis_sentinel_master_slaves", "1"),
        ("redis_sentinel_master_ok_slaves", "1"),
        ("redis_sentinel_master_sentinels", "3"),
        ("redis_sentinel_master_ok_sentinels", "3"),
    ] {
        let sample = metrics
            .lines()
            .find(|it| it.split(['{', ' ']).next() == Some(series));
        let found = sample.and_then(|sample| sample.rsplit(' ').next());
        assert_eq!(found, Some(value), "{series} in\n{metrics}");
    }
}
