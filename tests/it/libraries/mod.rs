//! Real client libraries and job workers, with their default settings, live through a failover.

mod redis_crate;

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::clients::messages::switch_over;
use crate::operations::upgrades::upgrade;
use crate::rig::{Cluster, MASTER, Process, Proxy, eventually, programs};

/// How many of the proxy's clients have gone, whichever side closed them.
fn disconnects(proxy: &Proxy) -> f64 {
    let metrics = proxy.metrics();
    let value = |name| metrics[&format!("standfast_{name}{{master=\"{MASTER}\"}}")];
    value("clients_accepted_total") - value("clients")
}

#[derive(Clone, Copy)]
enum Fault {
    Kill,
    /// The app's next requests reach a master that never answers.
    Freeze,
    /// The proxy is upgraded, and then moves the master.
    Maintenance,
}

fn cluster() -> Cluster {
    Cluster::of(2, 1).start()
}

/// Strikes the master when `program` is ready, and requires that it then passes. Returns how many
/// connections ended meanwhile. `stage.py` and `stage.ts` are the other side of this.
fn run_through(cluster: &mut Cluster, fault: Fault, mut program: Command) -> f64 {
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
    if matches!(fault, Fault::Maintenance) {
        let clients = cluster.proxies[0].metric("standfast_clients");
        upgrade(&cluster.proxies[0]);
        assert!(cluster.proxies[0].metric("standfast_clients") >= clients);
    }
    let before = disconnects(&cluster.proxies[0]);
    match fault {
        Fault::Maintenance => switch_over(cluster),
        Fault::Kill => cluster.nodes[0].kill(),
        Fault::Freeze => cluster.nodes[0].freeze(),
    }
    fs::write(&cue, "").unwrap();
    reach("stage: passed");
    disconnects(&cluster.proxies[0]) - before
}

fn survives(fault: Fault, program: Command) {
    assert_eq!(run_through(&mut cluster(), fault, program), 0.0);
}

#[test]
#[ignore = "needs scripts/install-test-tools"]
fn redis_py() {
    survives(Fault::Kill, programs::python("redis_py"));
}

#[test]
#[ignore = "needs scripts/install-test-tools"]
fn ioredis() {
    survives(Fault::Kill, programs::node("ioredis"));
    survives(Fault::Freeze, programs::node("ioredis"));
}

#[test]
#[ignore = "needs scripts/install-test-tools"]
fn node_redis() {
    survives(Fault::Kill, programs::node("node_redis"));
}

/// Its requests are scripts, which are in doubt in every mode once a master has frozen with them.
#[test]
#[ignore = "needs scripts/install-test-tools"]
fn bullmq() {
    survives(Fault::Kill, programs::node("bullmq"));
    survives(Fault::Maintenance, programs::node("bullmq"));
}

#[test]
#[ignore = "needs scripts/install-test-tools"]
fn socket_io() {
    survives(Fault::Kill, programs::node("socket_io"));
    survives(Fault::Freeze, programs::node("socket_io"));
    survives(Fault::Maintenance, programs::node("socket_io"));
}

#[test]
#[ignore = "needs scripts/install-test-tools"]
fn celery() {
    for fault in [Fault::Kill, Fault::Freeze, Fault::Maintenance] {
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
        assert_eq!(run_through(&mut cluster, fault, sender), 0.0);
        assert!(!worker.log().contains("Connection to broker lost"));
    }
}

/// Each job runs in a process with connections of its own, so connections do end.
#[test]
#[ignore = "needs scripts/install-test-tools"]
fn rq() {
    for fault in [Fault::Kill, Fault::Freeze] {
        let mut cluster = cluster();
        let url = format!("redis://{}", cluster.proxies[0].config.app);
        let mut command = programs::python("rq.cli");
        command.args(["worker", "--url", &url]);
        let mut worker = Process::spawn("the worker", command);
        worker.wait_for_log("Listening on default");

        run_through(&mut cluster, fault, programs::python("rq_jobs"));
        assert!(worker.is_running() && !worker.log().contains("Traceback"));
    }
}
