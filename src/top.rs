//! What `standfast top` shows: who and what loads a master. Reports of several workers, moments or
//! proxies add up to one of the same bounded size.
//!
//! A report has key names, which are apps' data. It goes only to the Sentinel port.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde::{Deserialize, Serialize};

/// The channel on which a voter asks the other proxies for their reports.
pub(crate) const CANVASS_CHANNEL: &str = "__standfast__:top";
/// A ranking that has grown to this many names keeps only the leaders by each measure.
const NAMES_MAX: usize = 4096;
const LEADERS_KEPT: usize = NAMES_MAX / 8;
/// So that a single command does not fill a list of outliers.
pub(crate) const OUTLIERS_PER_COMMAND: usize = 3;
const OUTLIERS_MAX: usize = 10;
/// A key would gain from the near cache if it is read so many times for each write.
const READS_PER_WRITE: u64 = 10;

/// Tells apart those who look at the same time. Each gets what has happened since it last looked.
pub(crate) type Viewer = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Measure {
    Requests,
    Bytes,
    Time,
}

/// Estimates, scaled up from a sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Load {
    pub requests: u64,
    /// Of requests and replies together.
    pub bytes: u64,
    /// From reading a request to its answer. A blocking command's wait does not count.
    pub waited_us: u64,
    /// How many of the requests the near cache could answer, if it had their keys.
    pub pure_reads: u64,
    pub writes: u64,
    /// How many were for a key that `[master.cache]` names.
    pub cached: u64,
}

impl Load {
    pub fn by(&self, measure: Measure) -> u64 {
        match measure {
            Measure::Requests => self.requests,
            Measure::Bytes => self.bytes,
            Measure::Time => self.waited_us,
        }
    }

    pub fn would_gain_from_cache(&self) -> bool {
        self.cached < self.requests
            && self.pure_reads >= self.writes.max(1).saturating_mul(READS_PER_WRITE)
    }

    /// It saturates, since another proxy's figures are only claims.
    pub fn add(&mut self, other: &Self) {
        self.requests = self.requests.saturating_add(other.requests);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.waited_us = self.waited_us.saturating_add(other.waited_us);
        self.pure_reads = self.pure_reads.saturating_add(other.pure_reads);
        self.writes = self.writes.saturating_add(other.writes);
        self.cached = self.cached.saturating_add(other.cached);
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Ranking(HashMap<String, Load>);

impl Ranking {
    pub fn add(&mut self, name: &str, load: &Load) {
        if let Some(known) = self.0.get_mut(name) {
            return known.add(load);
        }
        if self.0.len() >= NAMES_MAX {
            self.keep_leaders(LEADERS_KEPT);
        }
        self.0.insert(name.to_owned(), *load);
    }

    /// The greatest first.
    pub fn leaders<'a>(&'a self, measure: Measure, count: usize) -> Vec<(&'a str, &'a Load)> {
        let mut rows = Vec::from_iter(self.0.iter().map(|(name, load)| (name.as_str(), load)));
        let order = |&(name, load): &(&'a str, &Load)| (Reverse(load.by(measure)), name);
        if count < rows.len() {
            rows.select_nth_unstable_by_key(count, order);
            rows.truncate(count);
        }
        rows.sort_unstable_by_key(order);
        rows
    }

    fn keep_leaders(&mut self, count: usize) {
        let measures = [Measure::Requests, Measure::Bytes, Measure::Time];
        let leaders = measures
            .into_iter()
            .flat_map(|measure| self.leaders(measure, count));
        self.0 = leaders
            .map(|(name, load)| (name.to_owned(), *load))
            .collect();
    }
}

/// One request that stands out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Outlier {
    pub command: String,
    /// Its first, or nothing.
    pub key: String,
    pub app: String,
    pub bytes: u64,
    pub waited_us: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub total: Load,
    pub commands: Ranking,
    pub keys: Ranking,
    pub prefixes: Ranking,
    pub apps: Ranking,
    /// The greatest first.
    pub slowest: Vec<Outlier>,
    pub largest: Vec<Outlier>,
}

impl Report {
    pub fn add_outlier(&mut self, outlier: &Outlier) {
        rank(&mut self.slowest, outlier, |it| it.waited_us);
        rank(&mut self.largest, outlier, |it| it.bytes);
    }

    pub fn merge(&mut self, other: &Self) {
        self.total.add(&other.total);
        for (own, theirs) in self.rankings().into_iter().zip([
            &other.commands,
            &other.keys,
            &other.prefixes,
            &other.apps,
        ]) {
            theirs.0.iter().for_each(|(name, load)| own.add(name, load));
        }
        (other.slowest.iter().chain(&other.largest)).for_each(|it| self.add_outlier(it));
    }

    /// With only the first `count` of each ranking by each measure.
    pub fn abridged(mut self, count: usize) -> Self {
        self.rankings()
            .into_iter()
            .for_each(|it| it.keep_leaders(count));
        self
    }

    fn rankings(&mut self) -> [&mut Ranking; 4] {
        [
            &mut self.commands,
            &mut self.keys,
            &mut self.prefixes,
            &mut self.apps,
        ]
    }
}

/// The answer to `STANDFAST TOP`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Survey {
    pub report: Report,
    /// How many proxies were asked, and how many of those are in the report.
    pub asked: usize,
    pub answered: usize,
}

/// Adds `new` to a list that is ordered by `size`, in place of a lesser one with its command and key.
fn rank(list: &mut Vec<Outlier>, new: &Outlier, size: fn(&Outlier) -> u64) {
    let place = list.partition_point(|it| size(it) >= size(new));
    let is_alike = |it: &Outlier| (&it.command, &it.key) == (&new.command, &new.key);
    if size(new) == 0 || place == OUTLIERS_MAX || list[..place].iter().any(is_alike) {
        return;
    }
    list.retain(|it| !is_alike(it));
    list.insert(place, new.clone());
    let mut count = 0;
    list.retain(|it| {
        count += usize::from(it.command == new.command);
        it.command != new.command || count <= OUTLIERS_PER_COMMAND
    });
    list.truncate(OUTLIERS_MAX);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(requests: u64, bytes: u64) -> Load {
        Load {
            requests,
            bytes,
            ..Load::default()
        }
    }

    #[test]
    fn the_leaders_by_each_measure_outlast_any_number_of_other_names() {
        let mut ranking = Ranking::default();
        ranking.add("large", &load(1, 1_000_000));
        for number in 0..50_000 {
            ranking.add(&number.to_string(), &load(1, 10));
            if number % 100 == 0 {
                ranking.add("frequent", &load(1, 1));
            }
            assert!(ranking.0.len() <= NAMES_MAX);
        }
        assert_eq!(
            ranking.leaders(Measure::Requests, 1),
            [("frequent", &load(500, 500))]
        );
        assert_eq!(ranking.leaders(Measure::Bytes, 1)[0].0, "large");
    }

    #[test]
    fn outliers_are_ordered_and_of_many_kinds() {
        let mut report = Report::default();
        for (command, key, bytes) in [
            ("get", "a", 1),
            ("set", "a", 2),
            ("get", "a", 9),
            ("get", "a", 8),
            ("get", "b", 7),
            ("get", "c", 5),
            ("get", "d", 6),
        ] {
            let (command, key, app) = (command.into(), key.into(), String::new());
            report.add_outlier(&Outlier {
                command,
                key,
                app,
                bytes,
                waited_us: 0,
            });
        }
        assert!(report.largest.iter().map(|it| it.bytes).eq([9, 7, 6, 2]));
        assert!(report.slowest.is_empty());
    }
}
