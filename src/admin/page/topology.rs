//! The picture: apps, voters, the master and its replicas, in four columns.

use maud::{Markup, html};

use super::health::{self, Health, Tone};
use super::units;
use crate::admin::traffic::Totals;
use crate::status::{MasterStatus, NodeStatus, Status};

const BOX_WIDTH: usize = 180;
const BOX_HEIGHT: usize = 52;
const COLUMN_STEP: usize = 236;
const ROW_STEP: usize = 66;
const HEADINGS_HEIGHT: usize = 26;
/// What fits in a box. The tables and the tooltip have the whole name.
const TITLE_CHARS_MAX: usize = 20;

/// A column and a row.
#[derive(Clone, Copy)]
struct Place(usize, usize);

const APPS: Place = Place(0, 0);
const THIS_PROXY: Place = Place(1, 0);
const MASTER: Place = Place(2, 0);

impl Place {
    fn left(self) -> usize {
        1 + self.0 * COLUMN_STEP
    }

    fn top(self) -> usize {
        HEADINGS_HEIGHT + self.1 * ROW_STEP
    }
}

pub(super) fn render(status: &Status, master: &MasterStatus, totals: &Totals) -> Markup {
    let rows = master.replicas.len().max(1 + master.peers.len());
    let corner = Place(3, rows - 1);
    let (width, height) = (corner.left() + BOX_WIDTH + 1, corner.top() + BOX_HEIGHT + 1);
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
    let pool = format!("over {}", units::counted(totals.connections, "connection"));
    html! {
        svg.topology viewBox={ "0 0 " (width) " " (height) } role="img" aria-label="Topology" {
            @for (column, heading) in ["Apps", proxies, "Master", "Replicas"].into_iter().enumerate() {
                text.column x=(Place(column, 0).left()) y="13" { (heading) }
            }
            @for (row, peer) in (1..).zip(&master.peers) {
                (edge(Place(1, row), MASTER, "watch"))
                (node(Place(1, row), &peer.address.to_string(), health::of_peer(peer)))
            }
            @for (row, replica) in master.replicas.iter().enumerate() {
                (replica_node(Place(3, row), replica))
            }
            (edge(APPS, THIS_PROXY, "flow"))
            (edge(THIS_PROXY, MASTER, flow))
            (labelled(APPS, &units::counted(totals.clients, "client"), Tone::Plain, &pool))
            (node(THIS_PROXY, "this proxy", health::of_this_proxy(master)))
            (node(MASTER, &master.node.address.to_string(), health::of_master_node(master)))
        }
    }
}

fn replica_node(place: Place, replica: &NodeStatus) -> Markup {
    let health = health::of_replica(replica);
    let in_sync = health.tone == Tone::Good;
    let note = match replica.lag_bytes.filter(|_| in_sync) {
        Some(lag) => format!("{} behind", units::bytes(lag)),
        None => health.word.to_owned(),
    };
    html! {
        (edge(MASTER, place, if in_sync { "replication" } else { "broken" }))
        (labelled(place, &replica.address.to_string(), health.tone, &note))
    }
}

fn node(place: Place, title: &str, health: Health) -> Markup {
    labelled(place, title, health.tone, health.word)
}

fn labelled(place: Place, title: &str, tone: Tone, note: &str) -> Markup {
    html! {
        g.(tone) transform={ "translate(" (place.left()) " " (place.top()) ")" } {
            title { (title) }
            rect width=(BOX_WIDTH) height=(BOX_HEIGHT) rx="8" {}
            text.name x="12" y="22" { (units::clipped(title, TITLE_CHARS_MAX)) }
            text.note x="12" y="40" { (note) }
        }
    }
}

fn edge(from: Place, to: Place, class: &str) -> Markup {
    let (x1, y1) = (from.left() + BOX_WIDTH, from.top() + BOX_HEIGHT / 2);
    let (x2, y2) = (to.left(), to.top() + BOX_HEIGHT / 2);
    let bend = x1.midpoint(x2);
    html! { path.(class) d=(format!("M{x1} {y1}C{bend} {y1} {bend} {y2} {x2} {y2}")) {} }
}
