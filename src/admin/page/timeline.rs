//! Recent events, newest first.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use maud::{Markup, html};

use super::health::Tone;
use super::units;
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
    // A voter's id would fill a line.
    let words: Vec<&str> = event.payload.split(' ').map(units::short_id).collect();
    html! {
        li.(tone(&event.name)) {
            strong { (event.name) }
            time.muted datetime=(time) { (time.replace('T', " ").trim_end_matches('Z')) }
            p.muted { (words.join(" ")) }
            @if let Some(detail) = &event.detail { p { (detail) } }
        }
    }
}

fn tone(name: &str) -> Tone {
    match name {
        "+sdown" | "+odown" => Tone::Bad,
        "-sdown" | "-odown" | "+switch-master" | "+failover-end" => Tone::Good,
        "+try-failover" | "+elected-leader" | "+promoted-slave" | "+reboot" => Tone::Warn,
        _ if name.starts_with("-failover-abort") => Tone::Bad,
        _ => Tone::Plain,
    }
}
