//! The series for each command's name. Names come only from the server's table, so no app can add one.

use std::sync::{Mutex, OnceLock};

use prometheus::{Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Registry};

use super::family::{opts, register};
use crate::threads::lock;

/// Redis 8 with all its modules lists about 700 commands and subcommands.
const NAMES_MAX: usize = 1024;
/// Few, since every command that is used has them all.
const LATENCY_BUCKETS: [f64; 9] = [0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 10.0];
const OTHER: &str = "other";

/// Stands for a name for as long as the process runs. The default is for what the server does not list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct CommandId(u16);

impl CommandId {
    pub fn index(self) -> usize {
        self.0.into()
    }
}

#[derive(Clone)]
pub(super) struct CommandFamilies {
    requests: IntCounterVec,
    errors: IntCounterVec,
    latency: HistogramVec,
}

impl CommandFamilies {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let labels = ["master", "command"];
        let counter =
            |name, help| register(registry, IntCounterVec::new(opts(name, help), &labels)?);
        let help = "Time from reading a request to its reply, by command, on a sample.";
        let latency = HistogramOpts::from(opts("command_duration_seconds", help));
        let latency = HistogramVec::new(latency.buckets(LATENCY_BUCKETS.into()), &labels)?;
        Ok(Self {
            requests: counter("commands_total", "Requests answered, by command.")?,
            errors: counter(
                "command_errors_total",
                "Requests answered with an error, by command.",
            )?,
            latency: register(registry, latency)?,
        })
    }
}

pub(crate) struct CommandSeries {
    pub name: Box<str>,
    pub requests: IntCounter,
    pub errors: IntCounter,
    pub latency: Histogram,
}

/// One master's series. Those of a command begin when it is first used.
pub(crate) struct CommandMetrics {
    families: CommandFamilies,
    master: String,
    names: Mutex<Vec<String>>,
    series: Box<[OnceLock<CommandSeries>]>,
}

impl CommandMetrics {
    pub(super) fn new(families: &CommandFamilies, master: &str) -> Self {
        let metrics = Self {
            families: families.clone(),
            master: master.to_owned(),
            names: Mutex::new(vec![OTHER.to_owned()]),
            series: (0..NAMES_MAX).map(|_| OnceLock::new()).collect(),
        };
        // So that the families exist from the start.
        metrics.of(CommandId::default());
        metrics
    }

    pub fn id_of(&self, name: &str) -> CommandId {
        let mut names = lock(&self.names);
        let index = names.iter().position(|it| it == name).or_else(|| {
            let index = Some(names.len()).filter(|it| *it < NAMES_MAX)?;
            names.push(name.to_owned());
            Some(index)
        });
        CommandId(index.unwrap_or_default() as u16)
    }

    #[inline]
    pub fn of(&self, id: CommandId) -> &CommandSeries {
        self.series[id.index()].get_or_init(|| {
            let name = lock(&self.names)[id.index()].clone();
            let labels = [&self.master, &name];
            CommandSeries {
                requests: self.families.requests.with_label_values(&labels),
                errors: self.families.errors.with_label_values(&labels),
                latency: self.families.latency.with_label_values(&labels),
                name: name.into(),
            }
        })
    }
}
