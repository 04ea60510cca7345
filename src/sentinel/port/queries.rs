//! The `SENTINEL` subcommands that only read.

use super::records;
use super::reply::{Error, Reply, Response};
use super::shared::Port;
use crate::engine::Refusal;
use crate::sentinel::scripts::{Job, JobState};
use crate::status::{MasterStatus, NodeStatus, Status};

fn find<'a>(status: &'a Status, name: &str) -> Result<&'a MasterStatus, Refusal> {
    status.master(name).ok_or(Refusal::NoSuchMaster)
}

pub(super) fn role(port: &Port) -> Reply {
    let status = port.board.status();
    let names = Reply::bulks(status.masters.iter().map(|master| &master.name));
    Reply::Array(vec![Reply::bulk("sentinel"), names])
}

pub(super) fn master_address(port: &Port, name: &str) -> Reply {
    let status = port.board.status();
    status.master(name).map_or(Reply::NullArray, |master| {
        let address = &master.node.address;
        Reply::bulks([address.host(), &address.port().to_string()])
    })
}

pub(super) fn master(port: &Port, name: &str) -> Response {
    let status = &port.board.status();
    let master = find(status, name)?;
    Ok(record(port, status, master))
}

pub(super) fn masters(port: &Port) -> Reply {
    let status = port.board.status();
    let masters = status.masters.iter();
    Reply::Array(masters.map(|it| record(port, &status, it)).collect())
}

fn record(port: &Port, status: &Status, master: &MasterStatus) -> Reply {
    records::master(status, master, port.config().master(&master.name))
}

pub(super) fn replicas(port: &Port, name: &str) -> Response {
    let status = &port.board.status();
    let master = find(status, name)?;
    let announced = master.replicas.iter().filter(|node| node.announced);
    let records = announced.map(|node| records::replica(status, master, node));
    Ok(Reply::Array(records.collect()))
}

pub(super) fn sentinels(port: &Port, name: &str) -> Response {
    let status = &port.board.status();
    let master = find(status, name)?;
    let peers = master.peers.iter();
    let records = peers.map(|peer| records::peer(status, master, peer));
    Ok(Reply::Array(records.collect()))
}

pub(super) fn check_quorum(port: &Port, name: &str) -> Response {
    let status = &port.board.status();
    let master = find(status, name)?;
    let usable = master.voters_usable;
    let goals = [
        (master.settings.quorum, "specified quorum for this master"),
        (master.voters / 2 + 1, "majority and authorize a failover"),
    ];
    let missed = goals.iter().filter(|(needed, _)| usable < *needed);
    let reasons: Vec<String> = missed
        .map(|(_, goal)| format!("Not enough available Sentinels to reach the {goal}"))
        .collect();
    if reasons.is_empty() {
        Ok(Reply::Status(format!(
            "OK {usable} usable Sentinels. Quorum and failover authorization can be reached"
        )))
    } else {
        let reasons = reasons.join(". ");
        Err(Error(format!(
            "NOQUORUM {usable} usable Sentinels. {reasons}"
        )))
    }
}

pub(super) fn info_cache(port: &Port, names: &[&str]) -> Reply {
    let status = port.board.status();
    let staleness = status.age_ms();
    let cached = |node: &NodeStatus| {
        let age = node.info_refresh_ms.map_or(0, |age| age + staleness);
        let info = node.info.as_ref().map_or(Reply::Null, Reply::bulk);
        Reply::Array(vec![Reply::count(age), info])
    };
    let masters = status.masters.iter();
    let named = masters.filter(|master| names.contains(&master.name.as_str()));
    let entries = named.flat_map(|master| {
        let infos = Reply::Array(master.nodes().map(cached).collect());
        [Reply::bulk(&master.name), infos]
    });
    Reply::Array(entries.collect())
}

pub(super) fn pending_scripts(port: &Port) -> Reply {
    Reply::Array(port.scripts.pending().iter().map(script).collect())
}

fn script(job: &Job) -> Reply {
    let (flags, pid, timer, time) = match job.state {
        JobState::Running { pid, since } => ("running", pid, "run-time", since.elapsed()),
        JobState::Scheduled { at } => {
            let delay = at.saturating_duration_since(tokio::time::Instant::now());
            ("scheduled", 0, "run-delay", delay)
        }
    };
    let program = job.program.display().to_string();
    let argv = [&program].into_iter().chain(&job.arguments);
    Reply::Map(vec![
        ("argv", Reply::bulks(argv)),
        ("flags", Reply::bulk(flags)),
        ("pid", Reply::bulk(pid)),
        (timer, Reply::bulk(time.as_millis())),
        ("retry-num", Reply::bulk(job.attempts)),
    ])
}
