//! Real client libraries and job workers, with their default settings, live through a failover.

mod redis_crate;

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::rig::{Cluster, MASTER, Process, Proxy, eventually, programs};

/// How many of the proxy's clients have gone, whichever side closed them.
fn disconnects(proxy: &Proxy) -> f64 {
    let metrics = proxy.metrics();
    let value = |name| metrics[&format!("standfast_{name}{{master=\"{MASTER}\"}}")];
    value("clients_accepted_total") - value("clients")
}

/// Kills the master when `program` is ready, and requires that it then passes on the connections
/// that it had. `stage.py` and `stage.ts` are the other side of this.
fn survives_a_failover(cluster: &mut Cluster, mut program: Command) {
    let directory = TempDir::new().unwrap();
    let cue = directory.path().join("killed");
    program
        .arg(cluster.proxies[0].config.app.port().to_string())
        .arg(&cue);
    let mut program = Process::spawn("the app", program);
    let mut reach = |stage: &str| {
        eventually(&format!("the app says {stage:?}"), || {
            assert!(program.is_running(), "the app failed");
            program.log().contains(stage)
        });
    };

    reach("stage: ready");
    cluster.wait_for_replicas();
    let before = disconnects(&cluster.proxies[0]);
    cluster.nodes[0].kill();
    fs::write(&cue, "").unwrap();
    reach("stage: passed");
    assert_eq!(disconnects(&cluster.proxies[0]), before);
}

fn cluster() -> Cluster {
    Cluster::of(2, 1).start()
}

#[test]
#[ignore = "needs scripts/install-test-tools"]
fn redis_py() {
    survives_a_failover(&mut cluster(), programs::python("redis_py"));
}

#[test]
#[ignore = "needs scripts/install-test-tools"]
fn ioredis() {
    survives_a_failover(&mut cluster(), programs::node("ioredis"));
}

#[test]
#[ignore = "needs scripts/install-test-tools"]
fn node_redis() {
    survives_a_failover(&mut cluster(), programs::node("node_redis"));
}

#[test]
#[ignore = "needs scripts/install-test-tools"]
fn bullmq() {
    survives_a_failover(&mut cluster(), programs::node("bullmq"));
}

#[test]
#[ignore = "needs scripts/install-test-tools"]
fn celery() {
    let mut cluster = cluster();
    let url = format!("redis://{}", cluster.proxies[0].config.app);
    let mut command = programs::python("celery");
    command.args([
        "--app=celery_jobs",
        "worker",
        "--concurrency=2",
        "--loglevel=info",
    ]);
    command.env("BROKER_URL", &url);
    let worker = Process::spawn("the worker", command);
    worker.wait_for_log(" ready.");

    let mut sender = programs::python("celery_jobs");
    sender.env("BROKER_URL", &url);
    survives_a_failover(&mut cluster, sender);
    assert!(!worker.log().contains("Connection to broker lost"));
}
