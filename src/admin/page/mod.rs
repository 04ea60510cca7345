//! The status page. All of it is rendered here, where maud escapes every value; the script only
//! fetches it again.

mod figures;
mod findings;
mod health;
mod repeats;
mod tables;
mod timeline;
mod topology;
mod units;
mod wording;

use std::collections::HashMap;
use std::sync::Arc;

use maud::{DOCTYPE, Markup, html};

use super::traffic::Samples;
use crate::status::{Event, MasterStatus, Status};

pub(super) const STYLE: &str = include_str!("page.css");
pub(super) const SCRIPT: &str = include_str!("page.js");

pub(super) fn render(
    host: &str,
    status: &Status,
    events: &[Arc<Event>],
    traffic: &HashMap<String, Samples>,
) -> Markup {
    let (verdict, explanation) = health::of_proxy(status);
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (verdict.word) " · " (host) " · standfast" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="page.css";
                script type="module" src="page.js" {}
            }
            body {
                p #stale role="alert" hidden {}
                main {
                    (banner(host, status))
                    // With one master, its own verdict is on top already.
                    @if status.masters.len() != 1 {
                        div.heading.overall {
                            span.verdict.pill.(verdict.tone) { (verdict.word) }
                            p { (explanation) }
                        }
                    }
                    div.masters {
                        @for master in &status.masters {
                            (section(status, master, traffic.get(&master.name).unwrap_or(&Samples::default())))
                        }
                    }
                    (timeline::render(events, status.unix_ms))
                }
            }
        }
    }
}

fn banner(host: &str, status: &Status) -> Markup {
    html! {
        header {
            h1 { "standfast" }
            p.muted {
                code { (host) } " · "
                @if status.observer { "observer" } @else { "voter " code title=(status.id) { (units::short_id(&status.id)) } }
                " · epoch " (status.current_epoch) " · version " (env!("CARGO_PKG_VERSION"))
            }
            nav { a href="status" { "JSON" } a href="metrics" { "Metrics" } }
        }
    }
}

fn section(status: &Status, master: &MasterStatus, history: &Samples) -> Markup {
    let (verdict, explanation) = health::of_master(master);
    html! {
        section.card.master {
            div {
                div.heading {
                    h2 { (master.name) }
                    span.verdict.pill.(verdict.tone) { (verdict.word) }
                    p.muted { (explanation) }
                }
                (findings::render(master))
            }
            (topology::render(status, master, &history.latest))
            (figures::render(history))
            (tables::replicas(master))
            (tables::voters(status, master))
            (tables::proxies(status, master))
        }
    }
}
