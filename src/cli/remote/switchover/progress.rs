//! Follows a switchover that a voter has accepted.

use std::time::Duration;

use tokio::time::timeout;

use crate::cli::remote::target::{RemotePort, Subscription};
use crate::cli::remote::{CliError, events, say};
use crate::status::MasterStatus;

/// After this long without an event, the voter is asked whether it has finished.
const LULL: Duration = Duration::from_millis(20);
/// The election, the handover and the other replicas each get one `failover_timeout`.
const PHASES: u32 = 3;

pub(super) enum Ending {
    /// The wanted node is the master already.
    Needless,
    /// Another failover is under way, so this one was refused.
    InProgress,
    Overdue,
    Ended {
        after: Box<MasterStatus>,
        verdict: FailoverEnd,
    },
}

/// What the voter's events say of its own failover.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FailoverEnd {
    Switched,
    TimedOut,
    Outvoted,
    Aborted,
}

impl Ending {
    pub fn has_met_another(&self) -> bool {
        match self {
            Self::InProgress => true,
            Self::Ended { verdict, .. } => *verdict == FailoverEnd::Outvoted,
            Self::Needless | Self::Overdue => false,
        }
    }
}

impl FailoverEnd {
    /// Why it is no success, even if the master has moved.
    pub fn flaw(self) -> Option<&'static str> {
        match self {
            Self::Switched => None,
            Self::TimedOut => Some(
                "failover_timeout passed before every replica followed it: see `standfast status`",
            ),
            Self::Outvoted | Self::Aborted => {
                Some("not by this switchover, so writes may have been lost: see `standfast events`")
            }
        }
    }
}

/// Prints events until the voter has finished.
pub(super) async fn follow(
    voter: &mut RemotePort,
    events: Subscription,
    before: &MasterStatus,
    is_forced: bool,
) -> Result<Ending, CliError> {
    let patience = Duration::from_millis(before.settings.failover_timeout_ms) * PHASES;
    let ending = follow_to_the_end(voter, events, &before.name, is_forced);
    timeout(patience, ending)
        .await
        .unwrap_or(Ok(Ending::Overdue))
}

async fn follow_to_the_end(
    voter: &mut RemotePort,
    mut events: Subscription,
    name: &str,
    is_forced: bool,
) -> Result<Ending, CliError> {
    let mut verdict = None;
    loop {
        // The status must be newer than the deciding event, so only that of the next round counts.
        let was_decided = verdict.is_some();
        let after = Box::new(voter.master(name).await?);
        while let Ok(event) = timeout(LULL, events.next()).await {
            let event = event?;
            if event.master.as_deref() == Some(name) {
                verdict = revise(verdict, &event.name, is_forced);
                say(events::line(&event))?;
            }
        }
        if let Some(verdict) = verdict.filter(|_| was_decided && after.failover.is_none()) {
            return Ok(Ending::Ended { after, verdict });
        }
    }
}

/// The first ending is that of our own failover. But a forced one first aborts any that is under way,
/// so then only what follows its `+try-failover` counts.
fn revise(verdict: Option<FailoverEnd>, event: &str, is_forced: bool) -> Option<FailoverEnd> {
    match (verdict, event) {
        (_, "+try-failover") if is_forced => None,
        (None, "+switch-master" | "+config-reaffirmed") => Some(FailoverEnd::Switched),
        (None, "-failover-abort-not-elected") => Some(FailoverEnd::Outvoted),
        (None, _) if event.starts_with("-failover-abort") => Some(FailoverEnd::Aborted),
        (Some(FailoverEnd::Switched), "+failover-end-for-timeout") => Some(FailoverEnd::TimedOut),
        _ => verdict,
    }
}
