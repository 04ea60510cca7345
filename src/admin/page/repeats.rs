//! Folds what happens again and again, which would push its cause off the page.

use std::sync::Arc;

use crate::status::Event;

/// A failover or two says some things this often by itself.
const REPEATS_MAX: usize = 3;
/// A repeat that comes later than this is news.
const GAP_MAX_MS: u64 = 10 * 60 * 1000;

/// An event, and how often it has happened since `first`.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub first: &'a Event,
    pub last: &'a Event,
    pub count: usize,
}

/// Oldest first. Repeats stand where the last of them happened.
pub(super) fn fold(events: &[Arc<Event>]) -> Vec<Entry<'_>> {
    let mut runs: Vec<Vec<&Event>> = Vec::new();
    for event in events {
        let continues =
            |last: &&Event| last.repeats(event) && event.unix_ms <= last.unix_ms + GAP_MAX_MS;
        match runs
            .iter_mut()
            .rfind(|run| run.last().is_some_and(continues))
        {
            Some(run) => run.push(event),
            None => runs.push(vec![event]),
        }
    }
    let mut entries = Vec::new();
    for run in &runs {
        let count = if run.len() > REPEATS_MAX {
            run.len()
        } else {
            1
        };
        entries.extend(run.chunks(count).map(|it| Entry {
            first: it[0],
            last: it[count - 1],
            count,
        }));
    }
    entries.sort_by_key(|entry| entry.last.sequence);
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The events come `gap_ms` apart.
    fn folded(names: &str, gap_ms: u64) -> String {
        let event = |(sequence, name): (u64, &str)| {
            Arc::new(Event {
                sequence,
                unix_ms: sequence * gap_ms,
                name: name.to_owned(),
                ..Event::default()
            })
        };
        let events: Vec<_> = (1..).zip(names.split_whitespace()).map(event).collect();
        let describe = |entry: Entry| match entry.count {
            1 => entry.last.name.clone(),
            count => format!("{count}x{}", entry.last.name),
        };
        Vec::from_iter(fold(&events).into_iter().map(describe)).join(" ")
    }

    #[test]
    fn only_many_repeats_in_a_short_time_are_folded() {
        let flaps = format!("+switch-master {} +pause", "+sdown -sdown ".repeat(50));
        assert_eq!(
            folded(&flaps, 1000),
            "+switch-master 50x+sdown 50x-sdown +pause"
        );
        assert_eq!(folded("a b a b a", 1000), "a b a b a");
        assert_eq!(folded("a a a a", 2 * GAP_MAX_MS), "a a a a");
    }
}
