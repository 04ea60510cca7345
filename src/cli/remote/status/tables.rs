//! One master's status, as text.

use crate::cli::remote::table;
use crate::config::{Address, Durability};
use crate::findings::{Finding, Level, units};
use crate::status::{
    Condition, Fleet, Holding, LinkStatus, MasterStatus, NodeRole, NodeStatus, OutageStatus,
    PeerStatus, Status, concerns,
};

/// Enough of an id to tell voters apart, and to name one to `standfast forget`.
const ID_CHARS: usize = 8;

pub(super) fn describe(status: &Status, master: &MasterStatus, asked: &Address) -> String {
    let mut parts = vec![
        headline(master),
        nodes(master),
        voters(status, master, asked),
        fleet(status, &master.fleet),
    ];
    let notes: Vec<String> = concerns(master).iter().map(note).collect();
    parts.extend((!notes.is_empty()).then(|| notes.join("\n")));
    parts.extend(master.outage.as_ref().map(outage));
    parts.join("\n\n")
}

fn note(finding: &Finding) -> String {
    let level = match finding.level {
        Level::Problem => "problem",
        Level::Warning => "warning",
    };
    format!(
        "{level}: {}\n         -> {}",
        finding.message, finding.remedy
    )
}

fn outage(outage: &OutageStatus) -> String {
    let row = |it: &Holding| [it.node.to_string(), it.holds.clone()];
    let mut parts = vec![outage.headline()];
    if !outage.remedy.is_empty() {
        parts[0] += &format!("\n-> {}", outage.remedy);
    }
    parts.push(table(["NODE", "HOLDS"], outage.nodes.iter().map(row)));
    let way_out = outage.way_out.as_ref();
    parts.extend(way_out.map(|command| format!("{}:\n  {command}", OutageStatus::WARNING)));
    parts.join("\n\n")
}

fn fleet(status: &Status, fleet: &Fleet) -> String {
    let row = |name, role: &str, clients: u64, it: &Condition| {
        let state = it.trouble().unwrap_or("serving".to_owned());
        [
            name,
            role.to_owned(),
            it.version.clone(),
            it.serves.to_string(),
            clients.to_string(),
            state,
        ]
    };
    let listed = (fleet.proxies.iter()).map(|it| {
        row(
            it.name(),
            it.role(),
            it.presence.clients,
            &it.presence.condition,
        )
    });
    let groups = (fleet.groups.iter()).map(|it| {
        row(
            format!("{} alike", it.count),
            "observer",
            it.clients,
            &it.condition,
        )
    });
    let table = table(
        ["PROXY", "ROLE", "VERSION", "MASTER", "CLIENTS", "STATE"],
        listed.chain(groups),
    );
    if status.observer {
        format!("{table}\n The status of a voter lists the other proxies.")
    } else if !fleet.groups.is_empty() {
        format!(
            "{table}\n `standfast status --all` lists each of the {} proxies.",
            fleet.count()
        )
    } else {
        table
    }
}

fn headline(master: &MasterStatus) -> String {
    let durability = match master.settings.durability {
        Durability::Replicated => format!("replicated to {}", master.settings.min_acks),
        other => other.name().to_owned(),
    };
    let failover = master.failover.as_ref();
    let failover = failover.map(|it| format!("\nfailover in epoch {}: {}", it.epoch, it.state));
    format!(
        "{}: master {}, epoch {}, {durability}, {} of {} voters up, {} needed{}",
        master.name,
        master.node.address,
        master.config_epoch,
        master.voters_usable,
        master.voters,
        master.votes_needed,
        failover.unwrap_or_default(),
    )
}

fn nodes(master: &MasterStatus) -> String {
    let header = ["NODE", "ROLE", "STATE", "OFFSET", "LAG", "PRIORITY", "NOTE"];
    table(header, master.nodes().map(node_row))
}

fn node_row(node: &NodeStatus) -> [String; 7] {
    let state = if node.disk_fails {
        "disk fails"
    } else {
        state(&node.link)
    };
    let (role, state) = match (node.role_reported, state) {
        (NodeRole::Master, state) => ("master", state),
        (NodeRole::Replica, "up") if !node.master_link_up => ("replica", "not replicating"),
        (NodeRole::Replica, "up") if node.lags() => ("replica", "lagging"),
        (NodeRole::Replica, state) => ("replica", state),
    };
    let note = node.ineligible.as_ref();
    [
        node.address.to_string(),
        role.to_owned(),
        state.to_owned(),
        node.offset.to_string(),
        node.lag_bytes.map_or("-".to_owned(), units::bytes),
        node.priority.to_string(),
        note.map(|why| format!("not promotable: {why}"))
            .or(node.in_sync.then(|| "in sync".to_owned()))
            .unwrap_or_default(),
    ]
}

fn voters(status: &Status, master: &MasterStatus, asked: &Address) -> String {
    let own = [
        &asked.to_string(),
        short(&status.id),
        "standfast",
        "up",
        "this voter",
    ];
    let own = (!status.observer).then(|| own.map(str::to_owned));
    let rows = own.into_iter().chain(master.peers.iter().map(peer_row));
    table(["VOTER", "ID", "KIND", "STATE", "NOTE"], rows)
}

fn peer_row(peer: &PeerStatus) -> [String; 5] {
    let kind = match peer.standfast {
        Some(true) => "standfast",
        Some(false) => "sentinel",
        None => "-",
    };
    let note = match (peer.master_down, peer.confirms) {
        (true, _) => "sees the master down",
        (false, true) => "confirms the master",
        (false, false) => "",
    };
    [
        &peer.address.to_string(),
        short(&peer.id),
        kind,
        state(&peer.link),
        note,
    ]
    .map(str::to_owned)
}

/// An id that was chosen by hand may differ from the others only at its end.
fn short(id: &str) -> &str {
    let is_random = id.bytes().all(|byte| byte.is_ascii_hexdigit());
    id.get(..ID_CHARS).filter(|_| is_random).unwrap_or(id)
}

fn state(link: &LinkStatus) -> &'static str {
    match (link.sdown_ms, link.connected) {
        (Some(_), _) => "down",
        (None, false) => "disconnected",
        (None, true) => "up",
    }
}
