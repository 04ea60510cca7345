//! Folds elections that come to nothing again and again, which would push their cause off the page.

use std::sync::Arc;

use crate::status::Event;

/// What an election says before it has changed anything.
const STEPS: [&str; 8] = [
    "+new-epoch",
    "+try-failover",
    "+vote-for-leader",
    "+elected-leader",
    "+failover-state-select-slave",
    "+selected-slave",
    "+failover-state-send-slaveof-noone",
    "+failover-state-wait-promotion",
];
/// Each shows that the latest election has named a master.
const OUTCOMES: [&str; 4] = [
    "+promoted-slave",
    "+config-update-from",
    "+switch-master",
    "+config-reaffirmed",
];

pub(super) enum TimelineItem<'a> {
    Event(&'a Event),
    Elections(Elections<'a>),
}

pub(super) struct Elections<'a> {
    pub count: usize,
    pub first: &'a Event,
    pub last: &'a Event,
    /// This voter's latest abort, with its reason. Elections that others led leave no such event here.
    pub abort: Option<&'a Event>,
}

/// Oldest first. Other events do not end a run of elections, and keep their places in time.
pub(super) fn fold(events: &[Arc<Event>]) -> Vec<TimelineItem<'_>> {
    let mut entries = Vec::new();
    for outage in events.split_inclusive(|event| is_outcome(event) || event.name == "+serving") {
        let is_won = outage.last().is_some_and(|event| is_outcome(event));
        let last_start = outage.iter().rposition(|event| is_start(event));
        let (failed, won) = outage.split_at(last_start.filter(|_| is_won).unwrap_or(outage.len()));
        entries.extend(fold_failed(failed));
        entries.extend(won.iter().map(|event| TimelineItem::Event(event)));
    }
    entries
}

fn fold_failed(events: &[Arc<Event>]) -> Vec<TimelineItem<'_>> {
    let events = || events.iter().map(Arc::as_ref);
    let steps: Vec<&Event> = events().filter(|event| is_step(event)).collect();
    let count = steps.iter().filter(|event| is_start(event)).count();
    let ([first, .., last], 2..) = (&steps[..], count) else {
        return events().map(TimelineItem::Event).collect();
    };
    let abort = events().rfind(|event| is_abort(event));
    let is_last = |event: &'_ Event| event.sequence == last.sequence;
    let kept = events().filter(|event| !is_step(event) || is_last(event));
    let folded = |event| match is_last(event) {
        true => TimelineItem::Elections(Elections {
            count,
            first,
            last,
            abort,
        }),
        false => TimelineItem::Event(event),
    };
    kept.map(folded).collect()
}

fn is_start(event: &Event) -> bool {
    event.name == STEPS[0]
}

fn is_abort(event: &Event) -> bool {
    event.name.starts_with("-failover-abort")
}

fn is_step(event: &Event) -> bool {
    STEPS.contains(&event.name.as_str()) || is_abort(event)
}

fn is_outcome(event: &Event) -> bool {
    OUTCOMES.contains(&event.name.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folded(names: &str) -> String {
        let event = |(sequence, name): (u64, &str)| {
            let (payload, detail, master) = Default::default();
            let name = name.to_owned();
            Arc::new(Event {
                sequence,
                unix_ms: 0,
                name,
                payload,
                detail,
                master,
                warning: false,
            })
        };
        let events: Vec<_> = (1..).zip(names.split_whitespace()).map(event).collect();
        let describe = |entry| match entry {
            TimelineItem::Event(event) => event.name.clone(),
            TimelineItem::Elections(elections) => format!("x{}", elections.count),
        };
        Vec::from_iter(fold(&events).into_iter().map(describe)).join(" ")
    }

    #[test]
    fn only_repeated_elections_that_named_no_master_are_folded() {
        let (lost, won) = (
            "+new-epoch +try-failover -failover-abort-not-elected",
            "+new-epoch +promoted-slave",
        );
        assert_eq!(
            folded(&format!("+sdown {lost} {won}")),
            format!("+sdown {lost} {won}")
        );
        assert_eq!(
            folded(&format!("+sdown {lost} -odown {lost} {lost}")),
            "+sdown -odown x3"
        );
        assert_eq!(
            folded(&format!("{lost} {lost} {won} {lost}")),
            format!("x2 {won} {lost}")
        );
    }
}
