//! The picture: apps, voters, the master and its replicas. It is laid out by the browser, so that
//! a long name wraps and a narrow screen gets one column.

use std::fmt::Display;

use maud::{Markup, html};

use super::health::{self, Badge, Tone};
use super::units;
use crate::admin::traffic::Totals;
use crate::status::{MasterStatus, NodeStatus, Status};

pub(super) fn render(status: &Status, master: &MasterStatus, totals: &Totals) -> Markup {
    let proxies = if status.observer {
        "Observer and voters"
    } else {
        "Voters"
    };
    let flow = if master.hold.is_some() {
        "held"
    } else {
        "flow"
    };
    let pool = format!(
        "over {} to Redis",
        units::counted(totals.connections, "connection")
    );
    html! {
        div.topology {
            div.apps {
                h3 { "Apps" }
                (labelled(units::counted(totals.clients, "client"), Tone::Plain, &pool, ""))
            }
            div.proxies {
                h3 { (proxies) }
                (node("this proxy", health::of_this_proxy(master), "flow"))
                @for peer in &master.peers { (node(&peer.address, health::of_peer(peer), "")) }
            }
            div.head {
                h3 { "Master" }
                (node(&master.node.address, health::of_master_node(master), flow))
            }
            div.followers {
                h3 { "Replicas" }
                @for replica in &master.replicas { (replica_node(replica)) }
            }
        }
    }
}

fn replica_node(replica: &NodeStatus) -> Markup {
    let health = health::of_replica(replica);
    let is_linked = replica.master_link_up && health.tone != Tone::Bad;
    let note = match units::lag(replica).filter(|_| is_linked) {
        Some(lag) => format!("{lag} behind"),
        None => health.word.to_owned(),
    };
    let edge = if is_linked { "replication" } else { "broken" };
    labelled(&replica.address, health.tone, &note, edge)
}

fn node(name: impl Display, health: Badge, edge: &str) -> Markup {
    labelled(name, health.tone, health.word, edge)
}

/// `edge` is the class of the line that leads to it, if there is one.
fn labelled(name: impl Display, tone: Tone, note: &str, edge: &str) -> Markup {
    html! { div.node.(tone).(edge) { p.name { (name) } p.note { (note) } } }
}
