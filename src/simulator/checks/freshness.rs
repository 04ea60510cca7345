//! Checks that no read which a near cache has answered is staler than the rules allow.

use std::collections::BTreeMap;

use crate::engine::Time;
use crate::proxy::simulated::CACHE_LEASE;
use crate::simulator::command::{CACHED_KEYS, CallerState, Key};
use crate::simulator::layout::ms;

pub const MAX_AGE: Time = ms(1500);
/// Key 0 expires at each multiple of this, and no node announces that.
const LIFETIME: Time = ms(700);

/// When a key that is read at `now` expires.
pub fn expiry(key: Key, now: Time) -> Option<Time> {
    let periods = (now.as_nanos() / LIFETIME.as_nanos()) as u32;
    (key == 0).then(|| LIFETIME * (periods + 1))
}

/// One run of a read that a cache could keep. Its number is the node's reply.
pub struct Reading {
    pub key: Key,
    pub state: CallerState,
    pub node: usize,
    pub at: Time,
    /// How many requests with a tag had run by then.
    pub runs_before: usize,
}

/// An app's read, as it was when the app sent it.
pub struct Asked {
    pub key: Key,
    pub state: CallerState,
    pub proxy: usize,
    pub at: Time,
}

#[derive(Default)]
pub struct Freshness {
    readings: Vec<Reading>,
    /// For each wire, the readings that its proxy has taken from it and may keep.
    kept: BTreeMap<usize, Vec<usize>>,
    /// Since when a proxy has known better than to keep each reading, and why.
    revoked: BTreeMap<usize, (Time, &'static str)>,
    /// For each key, its writes: the run, the node and the time.
    writes: [Vec<(usize, usize, Time)>; CACHED_KEYS],
    /// For each key, the writes that an app was told of: the run, the proxy and the time.
    acknowledged: [Vec<(usize, usize, Time)>; CACHED_KEYS],
    /// When each proxy last lost its master.
    losses: Vec<(usize, Time)>,
    hits: usize,
}

impl Freshness {
    pub fn hits(&self) -> usize {
        self.hits
    }

    pub fn note_reading(&mut self, reading: Reading) -> usize {
        self.readings.push(reading);
        self.readings.len() - 1
    }

    pub fn note_write(&mut self, key: Key, run: usize, node: usize, now: Time) {
        self.writes[key].push((run, node, now));
    }

    pub fn note_acknowledged(&mut self, key: Key, run: usize, proxy: usize, now: Time) {
        self.acknowledged[key].push((run, proxy, now));
    }

    /// The proxy's route holds, or names another master.
    pub fn note_master_lost(&mut self, proxy: usize, now: Time) {
        self.losses.push((proxy, now));
    }

    /// A proxy has taken these whole frames from the wire.
    pub fn note_read(&mut self, wire: usize, frames: &[u8], now: Time) {
        let mut lines = str::from_utf8(frames).unwrap().lines();
        while let Some(line) = lines.next() {
            if let Some(number) = line.strip_prefix(',') {
                self.kept
                    .entry(wire)
                    .or_default()
                    .push(number.parse().unwrap());
            } else if line == "invalidate" {
                let key = lines
                    .next()
                    .filter(|it| *it != "_")
                    .and_then(|_| lines.next()?.strip_prefix("+k")?.parse().ok());
                self.revoke(wire, key, (now, "it was invalidated"));
            }
        }
    }

    pub fn note_closed(&mut self, wire: usize, now: Time) {
        self.revoke(wire, None, (now, "its connection was lost"));
    }

    /// The app has been answered with the reading that has this `number`.
    pub fn check(&mut self, asked: &Asked, number: usize) {
        let reading = &self.readings[number];
        let rights = |state: CallerState| (state.user, state.database);
        assert_eq!(
            (reading.key, rights(reading.state)),
            (asked.key, rights(asked.state)),
            "reading {number} is another's"
        );
        if reading.at >= asked.at {
            return;
        }
        self.hits += 1;
        let (key, is_later) = (asked.key, |run| run >= reading.runs_before);
        let revocation = self.revoked.get(&number).filter(|(at, _)| *at < asked.at);
        let is_own =
            |&(run, proxy, at): &_| is_later(run) && proxy == asked.proxy && at <= asked.at;
        let is_overdue = |&(run, node, at): &_| {
            is_later(run) && node == reading.node && at + CACHE_LEASE < asked.at
        };
        let is_since =
            |&(proxy, at): &_| proxy == asked.proxy && (reading.at..asked.at).contains(&at);
        let fault = match revocation {
            Some((_, cause)) => cause,
            None if asked.state.is_tracking || asked.state.watch.is_some() => {
                "its app tracks or watches keys"
            }
            None if asked.at >= reading.at + MAX_AGE => "it is older than max_age",
            None if expiry(key, reading.at).is_some_and(|at| asked.at >= at) => {
                "its key has expired"
            }
            None if self.acknowledged[key].iter().any(is_own) => {
                "this proxy has acknowledged a later write"
            }
            None if self.writes[key].iter().any(is_overdue) => "a write is older than the lease",
            None if self.losses.iter().any(is_since) => "the proxy has lost that master",
            None => return,
        };
        panic!(
            "proxy {} answers a read of key {key} at {:?} with reading {number}, though {fault}",
            asked.proxy, asked.at
        );
    }

    fn revoke(&mut self, wire: usize, key: Option<Key>, cause: (Time, &'static str)) {
        let is_meant = |number: &mut usize| key.is_none_or(|key| self.readings[*number].key == key);
        let kept = self
            .kept
            .get_mut(&wire)
            .into_iter()
            .flat_map(|it| it.extract_if(.., is_meant));
        self.revoked.extend(kept.map(|number| (number, cause)));
    }
}
