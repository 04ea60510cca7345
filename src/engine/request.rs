//! What peers and operators ask of the engine, and how it answers.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::introduction::GlobalSetting;
use super::password::PlainPassword;
use crate::config::{Address, Secret};
use crate::status::Vote;

#[derive(Clone, Debug)]
pub(crate) enum Request {
    /// `SENTINEL is-master-down-by-addr`. Without a candidate it asks for no vote.
    IsMasterDown {
        address: Address,
        epoch: u64,
        candidate: Option<String>,
    },
    /// The message of a `PUBLISH __sentinel__:hello`.
    Hello {
        message: Vec<u8>,
        /// The password hashes of the user that the sender is logged in as.
        password_hashes: Vec<Secret>,
        /// If that user may not publish, only the voters' own password makes the hello count.
        is_permitted: bool,
    },
    /// `SENTINEL FAILOVER`: a switchover if the master answers, else a forced failover. It is
    /// answered at once, and ends with `+switch-master` or a `-failover-abort-*` event.
    Failover {
        master: String,
        /// Only while this node is the master.
        from: Option<Address>,
        to: Option<Address>,
        mode: FailoverMode,
    },
    Monitor {
        master: String,
        address: Address,
        quorum: usize,
    },
    /// All of the settings take effect, or none.
    Set {
        master: String,
        settings: Vec<Setting>,
    },
    /// `SENTINEL CONFIG SET`.
    Configure(Vec<GlobalSetting>),
    /// Pauses automatic failovers and repairs for this long. Zero resumes them.
    Pause {
        master: String,
        length: Duration,
    },
    Remove {
        master: String,
    },
    /// `SENTINEL RESET`, for one of the masters that its pattern matches.
    Reset {
        master: String,
    },
    /// Drops a voter or a node from every master. `name` is its address, or a voter's id.
    Forget {
        name: String,
    },
    /// Asks every node and voter now, for an operator who must not act on an old answer.
    Probe,
    /// `SENTINEL FLUSHCONFIG`: writes the state file again.
    Flush,
    /// Puts an event that arose outside the engine, such as `-script-error`, on the stream.
    Announce {
        name: &'static str,
        payload: String,
    },
}

/// How much an operator's failover may give up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailoverMode {
    /// Nothing: it fails unless the master hands over.
    Coordinated,
    /// What a failover would: it goes on without a master that does not answer.
    Plain,
    /// Whatever the named node lacks. This is the way out when the voters name no master.
    Forced,
}

/// What `SENTINEL SET` can change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Setting {
    Quorum(usize),
    DownAfter(Duration),
    CrashAfter(Duration),
    FailoverTimeout(Duration),
    ParallelSyncs(usize),
    AuthUser(String),
    AuthPass(PlainPassword),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Done,
    /// To `IsMasterDown`.
    Opinion {
        down: bool,
        vote: Vote,
    },
}

/// Each message is a complete Redis error, code included.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("ERR No such master with that name")]
    NoSuchMaster,
    #[error("ERR Duplicate master name.")]
    DuplicateMaster,
    #[error("ERR No such voter or node")]
    NothingToForget,
    #[error("INPROG Failover already in progress")]
    InProgress,
    #[error("NOGOODSLAVE No suitable replica to promote")]
    NoGoodReplica,
    /// The replica that the operator named cannot take over.
    #[error("NOGOODSLAVE {0}")]
    BadTarget(String),
    #[error("NOQUORUM Not enough voters answer to authorize a switchover")]
    NoQuorum,
    #[error("ERR This is an observer: ask a voter")]
    Observer,
    #[error("ERR The state file cannot be written")]
    NotSaved,
    #[error("ERR Shutting down")]
    ShuttingDown,
    #[error("ERR {0}")]
    Invalid(String),
}
