//! The status page. All of it is rendered here, where maud escapes every value; the script only
//! fetches it again.

mod findings;
mod health;
mod repeats;
mod tables;
mod timeline;
mod topology;
mod units;

use std::sync::Arc;

use maud::{DOCTYPE, Markup, html};

use super::traffic::{SECONDS_KEPT, Samples, Traffic};
use crate::status::{Event, MasterStatus, Status};
use health::Tone;

pub(super) const STYLE: &str = include_str!("page.css");
pub(super) const SCRIPT: &str = include_str!("page.js");

pub(super) fn render(
    host: &str,
    status: &Status,
    events: &[Arc<Event>],
    traffic: &Traffic,
) -> Markup {
    let verdicts = status
        .masters
        .iter()
        .map(|master| health::of_master(master).0);
    let worst = verdicts.max_by_key(|verdict| verdict.tone);
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (worst.map_or("No masters", |it| it.word)) " · " (host) " · standfast" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="page.css";
                script type="module" src="page.js" {}
            }
            body {
                p #stale role="alert" hidden {}
                main {
                    (banner(host, status))
                    div.masters {
                        @for master in &status.masters {
                            (section(status, master, &traffic.history(&master.name)))
                        }
                    }
                    (timeline::render(events))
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
            // The script keeps this part current even while its text is selected.
            div.vital {
                div.heading {
                    h2 { (master.name) }
                    span.verdict.pill.(verdict.tone) { (verdict.word) }
                    p.muted { (explanation) }
                }
                (findings::render(master))
            }
            (topology::render(status, master, &history.latest))
            (figures(history))
            (tables::replicas(master))
            (tables::voters(status, master))
        }
    }
}

fn figures(history: &Samples) -> Markup {
    let totals = &history.latest;
    let rate = history.rates.back().copied().unwrap_or_default();
    let figure = |value: f64, label: &str, unit: &str, unless_zero: Tone| {
        let tone = if value > 0.0 {
            unless_zero
        } else {
            Tone::Plain
        };
        html! { div.(tone) { dt { (label) } dd { (units::count(value)) small { (unit) } } } }
    };
    let since_start = "requests since start";
    html! {
        div.traffic {
            dl {
                (figure(rate, "Traffic", "requests a second", Tone::Plain))
                (figure(totals.held_now, "Held", "requests now", Tone::Warn))
                (figure(totals.resent, "Sent again", since_start, Tone::Plain))
                (figure(totals.in_doubt, "In doubt", since_start, Tone::Warn))
                (figure(totals.expired, "Expired", since_start, Tone::Bad))
            }
            (chart(history))
        }
    }
}

/// One unit across for each second, with the present at the right edge.
fn chart(history: &Samples) -> Markup {
    let peak = history.rates.iter().copied().fold(0.0, f64::max);
    let first = SECONDS_KEPT + 1 - history.rates.len().max(1);
    let point = |(x, rate): (usize, &f64)| format!("{x},{:.1}", 99.0 - 94.0 * rate / peak.max(1.0));
    let points: Vec<String> = (first..).zip(&history.rates).map(point).collect();
    let line = points.join(" ");
    html! {
        figure {
            svg viewBox={ "0 0 " (SECONDS_KEPT) " 100" } preserveAspectRatio="none" aria-hidden="true" {
                polygon points={ (first) ",100 " (line) " " (SECONDS_KEPT) ",100" } {}
                polyline points=(line) {}
            }
            figcaption.muted { "Requests a second, over the last two minutes · peak " (units::count(peak)) }
        }
    }
}
