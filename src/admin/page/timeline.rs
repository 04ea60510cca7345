//! Recent events, newest first.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use maud::{Markup, html};

use super::health::Tone;
use super::units;
use crate::config::Address;
use crate::status::Event;

const EVENTS_SHOWN: usize = 100;

pub(super) fn render(events: &[Arc<Event>]) -> Markup {
    html! {
        aside.card {
            div.heading { h2 { "Timeline" } p.muted { "Newest first, in UTC" } }
            ol.timeline {
                @for event in events.iter().rev().take(EVENTS_SHOWN) { (entry(event)) }
            }
        }
    }
}

fn entry(event: &Event) -> Markup {
    let time = UNIX_EPOCH + Duration::from_millis(event.unix_ms);
    let time = humantime::format_rfc3339_millis(time).to_string();
    html! {
        li.(tone(&event.name)) {
            strong { (event.name) }
            time.muted datetime=(time) { (time.replace('T', " ").trim_end_matches('Z')) }
            p.muted title=(event.payload) { (condensed(event)) }
            @if let Some(detail) = &event.detail { p { (detail) } }
        }
    }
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
        "-sdown" | "-odown" | "-hold" | "+switch-master" | "+failover-end" => Tone::Good,
        "+try-failover" | "+elected-leader" | "+promoted-slave" | "+reboot" | "+hold" => Tone::Warn,
        _ if name.starts_with("-failover-abort") => Tone::Bad,
        _ => Tone::Plain,
    }
}
