//! Samples one worker's requests for `standfast top`, while someone is looking.

#![deny(clippy::disallowed_types)]

use std::time::Duration;

use fastrand::Rng;

use super::command::Kind;
use super::session::Time;
use super::shared::SharedState;
use super::trace::{ReadAt, Trace, Traced};
use crate::config::CacheConfig;
use crate::metrics::proxy::Class;
use crate::top::{Load, OUTLIERS_PER_COMMAND, Outlier, Report, Viewer};

/// Sampling ends this long after the last look.
const LEASE: Duration = Duration::from_secs(3);
const VIEWERS_MAX: usize = 8;
/// After each look, about so many requests are all counted. That makes light traffic exact.
const COUNTED_FIRST: u32 = 100;
/// Of one request.
const KEYS_MAX: usize = 256;
const NAME_BYTES_MAX: usize = 100;

/// The greatest values that one command has had since the last look, the least first.
#[derive(Clone, Copy, Default)]
struct Records([u32; OUTLIERS_PER_COMMAND]);

impl Records {
    #[inline]
    fn least(&self) -> u32 {
        self.0[0]
    }

    #[inline]
    fn is_broken_by(&mut self, value: u32) -> bool {
        let is_broken = value > self.least();
        if is_broken {
            self.0[0] = value;
            self.0.sort_unstable();
        }
        is_broken
    }
}

pub(crate) struct Sampler {
    /// Each with what it has yet to see, and when it last looked.
    viewers: Vec<(Viewer, Report, Time)>,
    /// What has happened since anyone last looked.
    fresh: Report,
    exact_left: u32,
    /// By command, for time and for bytes. Every request is compared with these, so no outlier is missed.
    records: Vec<(Records, Records)>,
    random: Rng,
}

/// What a sample is described with.
pub(crate) struct Setting<'a> {
    pub shared: &'a SharedState,
    pub cache: &'a CacheConfig,
    /// Gives the name of the app that has sent it.
    pub app: &'a dyn Fn() -> Vec<u8>,
}

impl Sampler {
    pub fn new(seed: u64) -> Self {
        Self {
            viewers: Vec::new(),
            fresh: Report::default(),
            exact_left: 0,
            records: Vec::new(),
            random: Rng::with_seed(seed),
        }
    }

    #[inline]
    fn is_on(&self) -> bool {
        !self.viewers.is_empty()
    }

    /// What has happened since `viewer` last looked. `None` if too many are looking.
    pub fn look(&mut self, viewer: Viewer, now: Time) -> Option<Report> {
        let fresh = std::mem::take(&mut self.fresh);
        (self.exact_left, self.records) = (COUNTED_FIRST, Vec::new());
        self.viewers
            .iter_mut()
            .for_each(|(_, unseen, _)| unseen.merge(&fresh));
        let unseen = self
            .viewers
            .extract_if(.., |(known, ..)| *known == viewer)
            .next();
        if self.viewers.len() == VIEWERS_MAX {
            return None;
        }
        self.viewers.push((viewer, Report::default(), now));
        Some(unseen.map(|(_, report, _)| report).unwrap_or_default())
    }

    /// Housekeeping, about once a second.
    pub fn sweep(&mut self, now: Time) {
        self.viewers
            .retain(|(.., looked_at)| now < *looked_at + LEASE);
        if !self.is_on() {
            self.fresh = Report::default();
        }
    }

    /// A client has a trace only while someone is looking.
    #[inline]
    pub fn begin_turn(&mut self, trace: &mut Option<Box<Trace>>, now: impl FnOnce() -> Time) {
        if self.is_on() {
            self.advance(trace, ReadAt::new(now()));
        } else if trace.is_some() {
            *trace = None;
        }
    }

    #[inline]
    fn advance(&mut self, trace: &mut Option<Box<Trace>>, now: ReadAt) {
        let trace = trace.get_or_insert_with(|| Box::new(Trace::new(now, self.random.fork())));
        let is_exact = self.exact_left > 0;
        // The answers come later, and by then a whole crowd could have been told to count them all.
        self.exact_left -= u32::from(is_exact && !trace.is_exact());
        trace.begin_turn(now, is_exact);
    }

    /// Takes in the requests that a client has had answered.
    #[inline]
    pub fn end_turn(&mut self, trace: &mut Trace, setting: &Setting) {
        trace.take(|request, now| self.consider(request, now, setting));
    }

    #[inline]
    fn consider(&mut self, it: &Traced, now: ReadAt, setting: &Setting) {
        let read_at = it.read_at.filter(|_| it.kind.class() != Class::Blocking);
        let waited_us = read_at.map_or(0, |at| at.micros_until(now));
        if self.records.len() <= it.command.index() {
            self.records
                .resize(it.command.index() + 1, Default::default());
        }
        let (times, sizes) = &mut self.records[it.command.index()];
        // A sample could miss a rare slow request, or take it for many. So it counts as itself.
        let weight = if waited_us / 2 > times.least() {
            1
        } else {
            it.weight
        };
        let stands_out = times.is_broken_by(waited_us)
            | sizes.is_broken_by(it.bytes.try_into().unwrap_or(u32::MAX));
        if stands_out || weight > 0 {
            self.exact_left = self.exact_left.saturating_sub(it.weight);
            self.record(it, waited_us.into(), weight.into(), stands_out, setting);
        }
    }

    #[cold]
    #[inline(never)]
    fn record(
        &mut self,
        it: &Traced,
        waited_us: u64,
        weight: u64,
        stands_out: bool,
        setting: &Setting,
    ) {
        let commands = setting.shared.commands.load();
        let command = commands.find(&it.request);
        let keys = Vec::from_iter(
            command
                .iter()
                .flat_map(|found| found.keys.find(&it.request))
                .take(KEYS_MAX),
        );
        let (name, app) = (
            &setting.shared.metrics.commands.of(it.command).name,
            shown(&(setting.app)()),
        );
        let report = &mut self.fresh;
        if stands_out {
            report.add_outlier(&Outlier {
                command: name.to_string(),
                key: shown(keys.first().copied().unwrap_or_default()),
                app: app.clone(),
                bytes: it.bytes as u64,
                waited_us,
            });
        }
        if weight == 0 {
            return;
        }
        let mut load = Load {
            requests: weight,
            bytes: weight * it.bytes as u64,
            waited_us: weight * waited_us,
            pure_reads: weight * u64::from(command.is_some_and(|it| it.pure_read.is_some())),
            writes: weight * u64::from(it.kind.writes() && it.kind != Kind::Unknown),
            cached: 0,
        };
        report.total.add(&load);
        report.commands.add(name, &load);
        report.apps.add(&app, &load);
        // A request counts once for each of its keys, which share its bytes and its time.
        let count = keys.len().max(1) as u64;
        (load.bytes, load.waited_us) = (load.bytes / count, load.waited_us / count);
        for key in keys {
            load.cached = weight * u64::from(setting.cache.covers(key));
            report.keys.add(&shown(key), &load);
            if let Some(prefix) = prefix_of(key) {
                report.prefixes.add(&[&shown(prefix), "*"].concat(), &load);
            }
        }
    }
}

/// As redis-cli would show it, so that it can neither steer a terminal nor pass for another name.
fn shown(name: &[u8]) -> String {
    let mut text = name[..name.len().min(NAME_BYTES_MAX + 1)]
        .escape_ascii()
        .to_string();
    if text.len() > NAME_BYTES_MAX {
        text.replace_range(NAME_BYTES_MAX - 3.., "...");
    }
    text
}

/// The key up to a colon: the last one, or an earlier one that is followed by something like an id.
fn prefix_of(key: &[u8]) -> Option<&[u8]> {
    let mut segments = key.split_inclusive(|byte| *byte == b':');
    let first = segments.next().filter(|it| it.ends_with(b":"))?;
    let words = segments.take_while(|it| it.ends_with(b":") && !it.iter().any(u8::is_ascii_digit));
    Some(&key[..first.len() + words.map(<[u8]>::len).sum::<usize>()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_ends_before_the_id() {
        for (key, prefix) in [
            ("flag:dark", Some("flag:")),
            ("shop:user:17:cart", Some("shop:user:")),
            ("k8s:a:b", Some("k8s:a:")),
            ("plain", None),
        ] {
            assert_eq!(prefix_of(key.as_bytes()), prefix.map(str::as_bytes));
        }
    }

    #[test]
    fn a_name_is_escaped_and_cut() {
        assert_eq!(shown(b"a\x1b[2J\n\xff"), r"a\x1b[2J\n\xff");
        assert_eq!(shown(&[b'a'; 500]), "a".repeat(97) + "...");
    }

    #[test]
    fn sampling_ends_when_nobody_looks_and_takes_only_so_many_viewers() {
        let mut sampler = Sampler::new(0);
        assert!((0..8).all(|viewer| sampler.look(viewer, Time::ZERO).is_some()));
        assert!(
            sampler.look(8, Time::ZERO).is_none() && sampler.look(7, Time::from_secs(1)).is_some()
        );
        sampler.sweep(LEASE);
        assert!(sampler.is_on());
        sampler.sweep(LEASE + Time::from_secs(1));
        assert!(!sampler.is_on());
    }
}
