//! The `INFO` command.

use std::fmt::Display;

use super::reply::Reply;
use super::shared::Port;
use super::words::is;
use crate::net::OpenFiles;
use crate::status::{MasterStatus, Status};

/// The Sentinel whose replies these are. Clients and exporters choose features by it.
pub(super) const REDIS_VERSION: &str = "7.2.4";

type Section = fn(&Port, &Status) -> Vec<String>;

const SECTIONS: [(&str, Section); 4] = [
    ("Server", server),
    ("Clients", clients),
    ("Stats", stats),
    ("Sentinel", sentinel),
];

pub(super) fn report(port: &Port, asked: &[&str]) -> Reply {
    let was_asked = |name: &str| asked.iter().any(|word| is(word, name));
    let all = asked.is_empty() || ["all", "everything", "default"].into_iter().any(was_asked);
    let status = port.board.status();
    let wanted = SECTIONS.iter().filter(|(name, _)| all || was_asked(name));
    let sections: Vec<String> = wanted
        .map(|(name, lines)| format!("# {name}\r\n{}", lines(port, &status).concat()))
        .collect();
    Reply::bulk(sections.join("\r\n"))
}

fn line(name: impl Display, value: impl Display) -> String {
    format!("{name}:{value}\r\n")
}

fn server(port: &Port, status: &Status) -> Vec<String> {
    let uptime = port.started.elapsed().as_secs();
    let role = if status.observer { "observer" } else { "voter" };
    vec![
        line("redis_version", REDIS_VERSION),
        line("redis_mode", "sentinel"),
        line("server_mode", "sentinel"),
        line("standfast_version", env!("CARGO_PKG_VERSION")),
        line("standfast_role", role),
        line("os", std::env::consts::OS),
        line("arch_bits", usize::BITS),
        line("process_id", std::process::id()),
        line("run_id", &status.id),
        line("tcp_port", port.config().sentinel.listen.port()),
        line("uptime_in_seconds", uptime),
        line("uptime_in_days", uptime / (24 * 60 * 60)),
    ]
}

fn clients(port: &Port, _: &Status) -> Vec<String> {
    vec![
        line("connected_clients", port.metrics.clients.get()),
        line("maxclients", OpenFiles::allowed().sentinel_clients()),
    ]
}

fn stats(port: &Port, _: &Status) -> Vec<String> {
    vec![line("total_connections_received", port.clients.admitted())]
}

fn sentinel(port: &Port, status: &Status) -> Vec<String> {
    let scripts = port.scripts.pending();
    let running = scripts.iter().filter(|job| job.is_running()).count();
    let mut lines = vec![
        line("sentinel_masters", status.masters.len()),
        // A stall costs one round of probes, so there is no TILT mode to be in.
        line("sentinel_tilt", 0),
        line("sentinel_tilt_since_seconds", -1),
        line("sentinel_total_tilt", status.stalls),
        line("sentinel_running_scripts", running),
        line("sentinel_scripts_queue_length", scripts.len()),
        line("sentinel_simulate_failure_flags", port.crash_points.flags()),
    ];
    let masters = status.masters.iter().enumerate();
    lines.extend(masters.map(|(index, master)| line(format!("master{index}"), summary(master))));
    lines
}

fn summary(master: &MasterStatus) -> String {
    let health = match (master.odown_ms, master.node.link.sdown_ms) {
        (Some(_), _) => "odown",
        (None, Some(_)) => "sdown",
        (None, None) => "ok",
    };
    format!(
        "name={},status={health},address={}:{},slaves={},sentinels={}",
        master.name,
        master.node.address.host(),
        master.node.address.port(),
        master.replicas.len(),
        master.voters,
    )
}
