//! Recent events, newest first.

use std::sync::Arc;

use maud::{Markup, html};

use super::findings::with_commands;
use super::health::Tone;
use super::repeats::{self, Entry};
use super::wording;
use crate::status::Event;

const ENTRIES_SHOWN: usize = 100;
/// Older entries lose their colour, so that the page is red only while something is wrong.
const COLOURED_MS: u64 = 60_000;

pub(super) fn render(events: &[Arc<Event>], now_ms: u64) -> Markup {
    html! {
        aside.card {
            div.heading { h2 { "Timeline" } p.muted { "Newest first, in UTC" } }
            ol.timeline {
                @for it in repeats::fold(events).iter().rev().take(ENTRIES_SHOWN) { (entry(*it, now_ms)) }
            }
        }
    }
}

fn entry(Entry { first, last, count }: Entry, now_ms: u64) -> Markup {
    let (tone, title) = wording::title(&last.name);
    let tone = if now_ms < last.unix_ms + COLOURED_MS {
        tone
    } else {
        Tone::Plain
    };
    html! {
        li.(tone).folded[count > 1] data-key=(first.sequence) data-event=(last.name) title={ (last.name) " " (last.payload) } {
            strong { (title) }
            time.muted { (timestamp(last)) }
            p.muted { (wording::subject(last)) }
            @if count > 1 { p { (count) " times since " (timestamp(first)) } }
            @if let Some(detail) = &last.detail { p.detail { (with_commands(detail)) } }
        }
    }
}

fn timestamp(event: &Event) -> String {
    event.timestamp().replace('T', " ").replace('Z', "")
}
