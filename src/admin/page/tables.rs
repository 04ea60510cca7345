//! The details of each replica and voter. On a narrow screen each row becomes a block, and each
//! cell shows its own label.

use maud::{Markup, html};

use super::health::{self, Badge};
use super::units;
use crate::status::{Condition, MasterStatus, NodeStatus, Status, Vote};

pub(super) fn replicas(master: &MasterStatus) -> Markup {
    let caption = html! { "Replicas " span.muted { "config epoch " (master.config_epoch) } };
    let labels = ["Address", "State", "Lag", "Priority", "Can be promoted"];
    table(
        "replicas",
        caption,
        labels,
        master.replicas.iter().map(replica).collect(),
    )
}

fn replica(replica: &NodeStatus) -> [Markup; 5] {
    [
        html! { code { (replica.address) } },
        state(health::of_replica(replica)),
        html! { (units::lag(replica).as_deref().unwrap_or("–")) },
        html! { (replica.priority) },
        html! { @if let Some(reason) = &replica.ineligible { "no: " (reason) } @else { "yes" } },
    ]
}

pub(super) fn voters(status: &Status, master: &MasterStatus) -> Markup {
    let caption = html! {
        "Voters "
        span.muted { (master.voters_usable) " of " (master.voters) " answer, and a failover needs " (master.votes_needed) }
    };
    let own = (!status.observer).then(|| {
        let health = health::of_this_proxy(master);
        voter(
            html! { "this proxy" },
            health,
            &status.id,
            Some(true),
            &master.vote,
        )
    });
    let peers = master.peers.iter().map(|peer| {
        let address = html! { code { (peer.address) } };
        voter(
            address,
            health::of_peer(peer),
            &peer.id,
            peer.standfast,
            &peer.vote,
        )
    });
    let labels = ["Address", "State", "Id", "Program", "Last vote"];
    table(
        "voters",
        caption,
        labels,
        own.into_iter().chain(peers).collect(),
    )
}

fn voter(
    address: Markup,
    health: Badge,
    id: &str,
    standfast: Option<bool>,
    vote: &Vote,
) -> [Markup; 5] {
    [
        address,
        state(health),
        html! { code title=(id) { (units::short_id(id)) } },
        html! { @match standfast { Some(true) => "standfast", Some(false) => "Sentinel", None => "–" } },
        html! {
            @if let Some(leader) = &vote.leader {
                code { (units::short_id(leader)) } " in epoch " (vote.epoch)
            } @else { "–" }
        },
    ]
}

pub(super) fn proxies(status: &Status, master: &MasterStatus) -> Markup {
    let fleet = &master.fleet;
    let caption = html! {
        "Proxies "
        span.muted {
            @if status.observer { "a voter's page lists the others" } @else { (fleet.count()) " in all" }
            @if !fleet.groups.is_empty() { " · " a href="proxies" { "each of them, as JSON" } }
        }
    };
    let listed = fleet.proxies.iter().map(|it| {
        let name = html! { (it.name()) " " span.muted { (it.role()) } };
        proxy(name, it.presence.clients, &it.presence.condition)
    });
    let groups = (fleet.groups.iter()).map(|it| {
        proxy(
            html! { (it.count) " observers alike" },
            it.clients,
            &it.condition,
        )
    });
    let labels = ["Proxy", "State", "Version", "Clients", "Master"];
    table("fleet", caption, labels, listed.chain(groups).collect())
}

fn proxy(name: Markup, clients: u64, condition: &Condition) -> [Markup; 5] {
    [
        name,
        html! { span.dot.(health::of_condition(condition)) { (condition.trouble().as_deref().unwrap_or("serving")) } },
        html! { (condition.version) },
        html! { (units::count(clients as f64)) },
        html! { code { (condition.serves) } },
    ]
}

fn state(health: Badge) -> Markup {
    html! { span.dot.(health.tone) { (health.word) } }
}

fn table(class: &str, caption: Markup, labels: [&str; 5], rows: Vec<[Markup; 5]>) -> Markup {
    html! {
        table.(class) {
            caption { (caption) }
            thead { tr { @for label in labels { th { (label) } } } }
            tbody {
                @for row in &rows {
                    tr { @for (label, cell) in labels.iter().zip(row) { td data-label=(label) { span { (cell) } } } }
                }
                @if rows.is_empty() { tr { td.muted colspan="5" { "None are known." } } }
            }
        }
    }
}
