//! What is wrong with a master, and what to do about it.

use maud::{Markup, html};

use super::health;
use crate::findings::{Finding, Kind};
use crate::status::{MasterStatus, OutageStatus, concerns};

pub(super) fn render(master: &MasterStatus) -> Markup {
    let mut findings = concerns(master);
    // The outage says the same, and what each node holds.
    let is_told = |finding: &Finding| finding.is(Kind::NoMaster) || finding.is(Kind::CutOff);
    findings.retain(|finding| master.outage.is_none() || !is_told(finding));
    html! {
        div.findings {
            @if let Some(outage) = &master.outage { (holdings(outage)) }
            @for finding in &findings { (entry(finding)) }
            @if let Some(line) = master.outage.as_ref().and_then(|it| it.way_out.as_ref()) {
                div.finding.plain.last-resort { p.remedy { (OutageStatus::WARNING) ": " (command(line)) } }
            }
        }
    }
}

fn entry(finding: &Finding) -> Markup {
    let tone = health::of_finding(finding).tone;
    html! {
        div.finding.(tone) data-kind=(finding.kind) {
            p.message { (with_commands(&finding.message)) }
            p.remedy { (with_commands(&finding.remedy)) }
        }
    }
}

fn holdings(outage: &OutageStatus) -> Markup {
    let kind = if outage.is_local {
        Kind::CutOff
    } else {
        Kind::NoMaster
    };
    html! {
        div.finding.bad data-kind=(kind.name()) {
            p.message { (with_commands(&outage.headline())) }
            p.remedy { (with_commands(&outage.remedy)) }
            @for holding in &outage.nodes { p { code { (holding.node) } ": " (holding.holds) } }
        }
    }
}

/// Shows what is between backticks as code.
pub(super) fn with_commands(text: &str) -> Markup {
    html! {
        @for (position, part) in text.split('`').enumerate() {
            @if position % 2 == 1 { (command(part)) } @else { (part) }
        }
    }
}

/// A browser would break a line after a hyphen, so each word is a box of its own.
fn command(line: &str) -> Markup {
    html! {
        code.command {
            @for (position, word) in line.split(' ').enumerate() {
                @if position > 0 { " " }
                span { (word) }
            }
        }
    }
}
