//! One finding, and the kinds that there are.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::config::Intended;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Finding {
    /// A [`Kind`]'s name. It is text, so that a later release's kinds can be read.
    pub kind: String,
    pub level: Level,
    /// The address or the file that it is about, or nothing.
    pub subject: String,
    pub message: String,
    /// Whole sentences, with any command in backticks.
    pub remedy: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Level {
    /// Data or a failover is at risk now.
    Problem,
    /// Worth knowing, and no reason to stop a rolling upgrade.
    Warning,
}

macro_rules! kinds {
    ($($variant:ident = $name:literal, $level:ident;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Kind { $($variant,)+ }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)+ }
            }

            fn level(self) -> Level {
                match self { $(Self::$variant => Level::$level,)+ }
            }
        }
    };
}

kinds! {
    NoMaster = "no_master", Problem;
    CutOff = "cut_off", Problem;
    Stalled = "stalled", Problem;
    RequestsRefused = "requests_refused", Problem;
    NoQuorum = "no_quorum", Problem;
    NoPromotableReplica = "no_promotable_replica", Problem;
    TooFewReplicas = "too_few_replicas", Problem;
    MasterAlone = "master_alone", Problem;
    InSyncNotRecorded = "in_sync_not_recorded", Warning;
    NodeDown = "node_down", Problem;
    NodeDiskFails = "node_disk_fails", Problem;
    NodeLeftAlone = "node_left_alone", Problem;
    ClusterNode = "cluster_node", Problem;
    NoConfigFile = "no_config_file", Problem;
    RewriteFails = "rewrite_fails", Problem;
    ReplicaUnlinked = "replica_unlinked", Problem;
    ReplicaCannotSync = "replica_cannot_sync", Problem;
    ReplicaLags = "replica_lags", Problem;
    ReplicaStrays = "replica_strays", Problem;
    ChainedReplica = "chained_replica", Problem;
    UnknownReplica = "unknown_replica", Warning;
    WritableReplica = "writable_replica", Problem;
    LoginRefused = "login_refused", Problem;
    PermissionMissing = "permission_missing", Problem;
    CertificateInvalid = "certificate_invalid", Problem;
    CertificateExpires = "certificate_expires", Warning;
    Unusable = "unusable", Problem;
    VoterDown = "voter_down", Problem;
    VotersDisagree = "voters_disagree", Problem;
    SettingsDiffer = "settings_differ", Warning;
    LimitReached = "limit_reached", Problem;
    StateNotSaved = "state_not_saved", Problem;
    ReloadRefused = "reload_refused", Problem;
    Paused = "paused", Warning;
    PauseIgnored = "pause_ignored", Warning;
    MarksForbidden = "marks_forbidden", Warning;
    RollCallForbidden = "roll_call_forbidden", Warning;
    WritesWaitLong = "writes_wait_long", Warning;
    CacheUnused = "cache_unused", Warning;
}

impl Finding {
    pub fn new(kind: Kind, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            kind: kind.name().to_owned(),
            level: kind.level(),
            subject: String::new(),
            message: message.into(),
            remedy: remedy.into(),
        }
    }

    pub fn about(self, subject: impl Display) -> Self {
        let subject = subject.to_string();
        Self { subject, ..self }
    }

    pub fn is(&self, kind: Kind) -> bool {
        self.kind == kind.name()
    }

    pub fn is_problem(&self) -> bool {
        self.level == Level::Problem
    }

    /// Whether both tell of one thing, though a figure in the message may have changed.
    pub fn is_same_as(&self, other: &Self) -> bool {
        (&self.kind, &self.subject) == (&other.kind, &other.subject)
    }

    /// Whether the operator has said that the nodes are meant to be so.
    pub fn is_among(&self, intended: &[Intended]) -> bool {
        intended.iter().any(|state| {
            self.is(match state {
                Intended::ChainedReplica => Kind::ChainedReplica,
                Intended::NoConfigFile => Kind::NoConfigFile,
                Intended::WritableReplica => Kind::WritableReplica,
            })
        })
    }
}

impl Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let message = self.message.trim_end_matches('.');
        write!(formatter, "{message}. {}", self.remedy)
    }
}

/// One word of a command that an operator will paste into a shell.
pub(crate) fn shell_word(word: impl Display) -> String {
    let word = word.to_string();
    shlex::try_quote(&word).unwrap_or_default().into_owned()
}
