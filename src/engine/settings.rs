//! One master's settings, and what `SENTINEL SET` can change of them.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::overrides::Overridable;
use super::password::{PlainPassword, credentials};
use super::request::{Refusal, Setting};
use crate::config::{Address, Credentials, DURATION_MAX, Durability, MasterConfig, ReplicaChoice};

const DURATIONS: RangeInclusive<Duration> = Duration::from_millis(1)..=DURATION_MAX;

/// A master as the config file, or `SENTINEL MONITOR`, gives it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Definition {
    pub name: String,
    /// Not empty.
    pub nodes: Vec<Address>,
    pub settings: Settings,
    /// `SENTINEL MONITOR` added it, and the config file does not have it.
    pub is_monitored: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Settings {
    pub quorum: usize,
    pub down_after: Duration,
    pub crash_after: Duration,
    pub failover_on_stop: bool,
    pub failover_timeout: Duration,
    pub parallel_syncs: usize,
    pub fence: bool,
    /// A node that the configuration does not name has left for good, once it is down.
    pub lists_all_nodes: bool,
    pub replica_choice: ReplicaChoice,
    pub durability: Durability,
    /// With fewer replicas in sync, writes are refused. 0 unless durability is replicated.
    pub min_acks: usize,
    /// Empty where there is none.
    username: String,
    password: PlainPassword,
}

impl From<&MasterConfig> for Definition {
    fn from(config: &MasterConfig) -> Self {
        let credentials = config.credentials.as_ref();
        let password = credentials.map_or("", |given| given.password.expose());
        Self {
            name: config.name.clone(),
            nodes: config.nodes.clone(),
            is_monitored: false,
            settings: Settings {
                quorum: config.quorum,
                down_after: config.down_after,
                crash_after: config.crash_after,
                failover_on_stop: config.failover_on_stop,
                failover_timeout: config.failover_timeout,
                parallel_syncs: config.parallel_syncs,
                fence: config.fence,
                lists_all_nodes: config.lists_all_nodes,
                replica_choice: config.replica_choice,
                durability: config.durability,
                min_acks: match config.durability {
                    Durability::Async | Durability::InSync => 0,
                    Durability::Replicated => config.min_acks,
                },
                username: credentials
                    .and_then(|given| given.username.clone())
                    .unwrap_or_default(),
                password: PlainPassword(password.to_owned()),
            },
        }
    }
}

impl Definition {
    pub(super) fn monitored(name: &str, address: Address, quorum: usize) -> Self {
        let mut config = MasterConfig::new(name, vec![address], MasterConfig::DOWN_AFTER);
        // No app is served, and there may be a thousand such masters to ask for their pulse.
        (config.quorum, config.failover_on_stop) = (quorum, false);
        Self {
            is_monitored: true,
            ..Self::from(&config)
        }
    }
}

impl Settings {
    pub(super) fn credentials(&self) -> Option<Credentials> {
        credentials(&self.username, &self.password)
    }

    /// How many in-sync replicas acknowledge a write, while there are that many.
    pub(super) fn acks(&self) -> usize {
        self.min_acks.max(1)
    }

    pub(super) fn ping_period(&self) -> Duration {
        let usual = (self.down_after / 20).clamp(Duration::from_millis(50), Duration::from_secs(1));
        usual.min(self.poll_period())
    }

    /// Several polls fit in `down_after`, or one late reply would close the fence.
    pub(super) fn poll_period(&self) -> Duration {
        (self.down_after / 4).clamp(Duration::from_millis(10), Duration::from_secs(1))
    }

    /// The age up to which a polled answer describes the present.
    pub(super) fn freshness(&self) -> Duration {
        self.poll_period() + Duration::from_secs(1)
    }
}

impl Overridable<Setting> for Settings {
    fn overridden(&self, changes: impl Iterator<Item = Setting>) -> Self {
        let mut settings = self.clone();
        // Unless it has a value of its own, `crash_after` follows `down_after`.
        let mut crash_after = Some(self.crash_after).filter(|own| *own != self.down_after);
        for change in changes {
            match change {
                Setting::Quorum(value) => settings.quorum = value,
                Setting::DownAfter(value) => settings.down_after = value,
                Setting::CrashAfter(value) => crash_after = Some(value),
                Setting::FailoverTimeout(value) => settings.failover_timeout = value,
                Setting::ParallelSyncs(value) => settings.parallel_syncs = value,
                Setting::AuthUser(value) => settings.username = value,
                Setting::AuthPass(value) => settings.password = value,
            }
        }
        settings.crash_after = crash_after.unwrap_or(settings.down_after);
        settings
    }

    fn text_of(&self, setting: &Setting) -> String {
        match setting {
            Setting::Quorum(_) => self.quorum.to_string(),
            Setting::DownAfter(_) => self.down_after.as_millis().to_string(),
            Setting::CrashAfter(_) => self.crash_after.as_millis().to_string(),
            Setting::FailoverTimeout(_) => self.failover_timeout.as_millis().to_string(),
            Setting::ParallelSyncs(_) => self.parallel_syncs.to_string(),
            Setting::AuthUser(_) => self.username.clone(),
            Setting::AuthPass(_) => self.password.0.clone(),
        }
    }
}

impl Setting {
    /// Sentinel's name for it, and its value as events may show it.
    pub(super) fn describe(&self) -> (&'static str, String) {
        match self {
            Self::Quorum(value) => ("quorum", value.to_string()),
            Self::DownAfter(value) => ("down-after-milliseconds", value.as_millis().to_string()),
            Self::CrashAfter(value) => ("crash-after-milliseconds", value.as_millis().to_string()),
            Self::FailoverTimeout(value) => ("failover-timeout", value.as_millis().to_string()),
            Self::ParallelSyncs(value) => ("parallel-syncs", value.to_string()),
            Self::AuthUser(value) => ("auth-user", value.escape_debug().to_string()),
            Self::AuthPass(_) => ("auth-pass", "******".to_owned()),
        }
    }

    pub(super) fn validate(&self) -> Result<(), Refusal> {
        let valid = match self {
            Self::Quorum(count) | Self::ParallelSyncs(count) => (1..=65_535).contains(count),
            Self::DownAfter(length) | Self::CrashAfter(length) | Self::FailoverTimeout(length) => {
                DURATIONS.contains(length)
            }
            Self::AuthUser(_) | Self::AuthPass(_) => true,
        };
        valid.then_some(()).ok_or_else(|| {
            let (name, value) = self.describe();
            Refusal::Invalid(format!(
                "Invalid argument '{value}' for SENTINEL SET '{name}'"
            ))
        })
    }
}
