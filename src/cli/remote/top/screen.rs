//! Lays out what `top` has seen.

use std::time::Duration;

use crate::cli::remote::table;
use crate::findings::units::{bytes, duration};
use crate::top::{Load, Measure, Outlier, Ranking, Survey};

/// What one master's apps have sent in a stretch of time.
pub(super) struct Observation {
    pub master: String,
    pub length: Duration,
    pub survey: Survey,
}

/// With as many rows in each table as leave the whole within `height` lines.
pub(super) fn fit(
    seen: &[Observation],
    measure: Measure,
    rows_max: usize,
    height: usize,
) -> String {
    let mut layouts = (2..=rows_max)
        .rev()
        .map(|rows| describe(seen, measure, rows));
    let text = layouts.find(|text| text.lines().count() <= height);
    let text = text.unwrap_or_else(|| describe(seen, measure, 1));
    Vec::from_iter(text.lines().take(height)).join("\n")
}

pub(super) fn describe(seen: &[Observation], measure: Measure, rows: usize) -> String {
    Vec::from_iter(seen.iter().flat_map(|it| sections(it, measure, rows))).join("\n\n")
}

pub(super) fn cache_advice(load: &Load) -> Option<&'static str> {
    match load.would_gain_from_cache() {
        true => Some("would gain"),
        false => (load.cached >= load.requests).then_some("cached"),
    }
}

fn sections(seen: &Observation, measure: Measure, rows: usize) -> Vec<String> {
    let (report, seconds) = (&seen.survey.report, seen.length.as_secs_f64().max(0.001));
    let rate = |count: u64| match count as f64 / seconds {
        rate @ ..10.0 => format!("{rate:.1}"),
        rate => format!("{rate:.0}"),
    };
    let bytes_rate = |count: u64| bytes((count as f64 / seconds) as u64);
    let ranking = |title: &str, ranking: &Ranking, are_keys: bool| {
        let row = |(name, load): (&str, &Load)| {
            let share = |measure| {
                format!(
                    "{:.0}%",
                    100.0 * load.by(measure) as f64 / report.total.by(measure).max(1) as f64
                )
            };
            [
                plain(name),
                rate(load.requests),
                share(Measure::Requests),
                bytes_rate(load.bytes),
                duration(Duration::from_micros(load.waited_us / load.requests.max(1))),
                share(Measure::Time),
                cache_advice(load)
                    .filter(|_| are_keys)
                    .unwrap_or_default()
                    .to_owned(),
            ]
        };
        let header = [
            title,
            "REQUESTS/S",
            "SHARE",
            "BYTES/S",
            "WAIT",
            "OF ALL WAITS",
            if are_keys { "CACHE" } else { "" },
        ];
        let leaders = ranking.leaders(measure, rows);
        (!leaders.is_empty()).then(|| table(header, leaders.into_iter().map(row)))
    };
    let outliers = |title: &str, list: &[Outlier]| {
        let row = |it: &Outlier| {
            let wait = duration(Duration::from_micros(it.waited_us));
            [
                plain(&it.command),
                plain(&it.key),
                plain(&it.app),
                wait,
                bytes(it.bytes),
            ]
        };
        (!list.is_empty()).then(|| {
            table(
                [title, "KEY", "APP", "WAIT", "BYTES"],
                list.iter().take(rows).map(row),
            )
        })
    };
    let proxies = match (seen.survey.answered, seen.survey.asked) {
        (1, 1) => "this proxy".to_owned(),
        (answered, asked) if answered == asked => format!("{asked} proxies"),
        (answered, asked) => format!("only {answered} of {asked} proxies"),
    };
    let heading = format!(
        "{}: {} requests and {} a second through {proxies}, over {seconds:.1} s",
        seen.master,
        rate(report.total.requests),
        bytes_rate(report.total.bytes),
    );
    let tables = [
        ranking("COMMAND", &report.commands, false),
        ranking("KEY", &report.keys, true),
        ranking("PREFIX", &report.prefixes, true),
        ranking("APP", &report.apps, false),
        outliers("SLOWEST", &report.slowest),
        outliers("LARGEST", &report.largest),
    ];
    [heading]
        .into_iter()
        .chain(tables.into_iter().flatten())
        .collect()
}

/// A proxy escapes its names, but another's share is only a claim.
fn plain(name: &str) -> String {
    name.replace(
        |letter: char| !letter.is_ascii() || letter.is_control(),
        "?",
    )
}
