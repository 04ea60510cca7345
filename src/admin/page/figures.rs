//! What one master's apps have sent and met, in numbers.

use std::time::Duration;

use maud::{Markup, html};

use super::health::Tone;
use super::units;
use crate::admin::traffic::{SECONDS_KEPT, Samples, Totals};
use crate::findings::units::{bytes, duration};
use crate::metrics::proxy::Stage;

/// A total is coloured only if it has grown within so many seconds.
const RECENT_SECONDS: usize = 10;

pub(super) fn render(history: &Samples) -> Markup {
    let (totals, before) = (&history.latest, history.ago(RECENT_SECONDS));
    let figure = |label: &str, value: String, unit: &str, tone: Option<Tone>| {
        html! { div.(tone.unwrap_or(Tone::Plain)) { dt { (label) } dd { (value) small { (unit) } } } }
    };
    let present = |label, value: f64, unit, tone| {
        figure(
            label,
            units::count(value),
            unit,
            (value > 0.0).then_some(tone),
        )
    };
    let total = |label, field: fn(&Totals) -> f64, tone| {
        let has_grown = field(totals) > field(&before);
        figure(
            label,
            units::count(field(totals)),
            "requests since start",
            has_grown.then_some(tone),
        )
    };
    let stage = |label, stage: Stage| {
        let ((seconds, count), (earlier_seconds, earlier_count)) =
            (totals.stages[stage as usize], before.stages[stage as usize]);
        let mean =
            Duration::try_from_secs_f64((seconds - earlier_seconds) / (count - earlier_count));
        figure(
            label,
            mean.map_or("–".into(), duration),
            "a request, on average",
            None,
        )
    };
    let seconds = history.rates.len().clamp(1, RECENT_SECONDS) as f64;
    let recent = |label, field: fn(&Totals) -> f64, unit| {
        present(
            label,
            ((field(totals) - field(&before)) / seconds).ceil(),
            unit,
            Tone::Plain,
        )
    };
    let rate = history.rates.back().copied().unwrap_or_default();
    html! {
        div.traffic {
            dl {
                (present("Traffic", rate, "requests a second", Tone::Plain))
                (present("Errors", history.errors_rate.ceil(), "replies a second", Tone::Warn))
                (present("Held", totals.held_now, "requests now", Tone::Warn))
                (total("Sent again", |it| it.resent, Tone::Plain))
                (total("In doubt", |it| it.in_doubt, Tone::Warn))
                (total("Expired", |it| it.expired, Tone::Bad))
            }
            dl {
                (stage("In the proxy", Stage::Proxy))
                (stage("At Redis", Stage::Redis))
                (stage("Awaiting a replica", Stage::Replicas))
            }
            @if totals.cache_hits + totals.cache_misses > 0.0 {
                dl {
                    (recent("Cache hits", |it| it.cache_hits, "reads a second"))
                    (recent("Cache misses", |it| it.cache_misses, "reads a second"))
                    (recent("Invalidations", |it| it.cache_invalidations, "keys a second"))
                    (figure("Cached", bytes(totals.cache_bytes as u64), "of memory", None))
                }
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
