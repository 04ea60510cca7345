//! Recent events, newest first.

use std::sync::Arc;

use maud::{Markup, html};

use super::findings::with_commands;
use super::health::Tone;
use super::repeats::{self, Elections, TimelineItem};
use super::units;
use crate::config::Address;
use crate::status::Event;

const ENTRIES_SHOWN: usize = 100;

pub(super) fn render(events: &[Arc<Event>]) -> Markup {
    html! {
        aside.card {
            div.heading { h2 { "Timeline" } p.muted { "Newest first, in UTC" } }
            ol.timeline {
                @for entry in repeats::fold(events).iter().rev().take(ENTRIES_SHOWN) {
                    @match entry {
                        TimelineItem::Event(event) => (single(event)),
                        TimelineItem::Elections(elections) => (folded(elections)),
                    }
                }
            }
        }
    }
}

fn single(event: &Event) -> Markup {
    html! {
        li.(tone(&event.name)) data-key=(event.sequence) {
            strong { (event.name) }
            (time(event))
            p.muted title=(event.payload) { (condensed(event)) }
            @if let Some(detail) = &event.detail { p { (with_commands(detail)) } }
        }
    }
}

fn folded(elections: &Elections) -> Markup {
    html! {
        li.bad.folded data-key=(elections.first.sequence) {
            strong { (elections.count) " elections named no master" }
            (time(elections.last))
            p.muted { "The first was at " (timestamp(elections.first)) }
            @if let Some(abort) = elections.abort {
                p.muted { (abort.name) " " (condensed(abort)) }
                @if let Some(detail) = &abort.detail { p { (with_commands(detail)) } }
            }
        }
    }
}

fn time(event: &Event) -> Markup {
    html! { time.muted { (timestamp(event)) } }
}

fn timestamp(event: &Event) -> String {
    event.timestamp().replace('T', " ").replace('Z', "")
}

/// Sentinel's payloads repeat each address, and a voter's id would fill a line.
fn condensed(event: &Event) -> String {
    let words: Vec<&str> = event.payload.split(' ').map(units::short_id).collect();
    let address = |host, port: &str| Address::new(host, port.parse().unwrap_or_default());
    let (subject, rest) = match words[..] {
        [name, old_host, old_port, host, port] if event.name == "+switch-master" => {
            return format!(
                "{name}: {} → {}",
                address(old_host, old_port),
                address(host, port)
            );
        }
        ["master", name, host, port, ref rest @ ..] => {
            (format!("{name}: master {}", address(host, port)), rest)
        }
        [kind, _, host, port, "@", name, _, _, ref rest @ ..] => {
            let kind = if kind == "slave" { "replica" } else { "voter" };
            (format!("{name}: {kind} {}", address(host, port)), rest)
        }
        _ => return words.join(" "),
    };
    [&[subject.as_str()], rest].concat().join(" ")
}

fn tone(name: &str) -> Tone {
    match name {
        "+sdown" | "+odown" => Tone::Bad,
        "-sdown" | "-odown" | "-hold" | "+serving" | "+switch-master" | "+failover-end" => {
            Tone::Good
        }
        "+try-failover" | "+elected-leader" | "+promoted-slave" | "+reboot" | "+hold"
        | "+pause" => Tone::Warn,
        _ if name.starts_with("-failover-abort") => Tone::Bad,
        _ => Tone::Plain,
    }
}
