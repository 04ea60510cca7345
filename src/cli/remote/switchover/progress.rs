//! Follows a switchover that a voter has accepted.

use std::time::Duration;

use tokio::time::timeout;

use crate::cli::remote::target::{Remote, Subscription};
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
        verdict: Verdict,
    },
}

/// What the voter's events say of its own failover.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Switched,
    TimedOut,
    Outvoted,
    Aborted,
}

impl Ending {
    pub fn has_met_another(&self) -> bool {
        match self {
            Self::InProgress => true,
            Self::Ended { verdict, .. } => *verdict == Verdict::Outvoted,
            Self::Needless | Self::Overdue => false,
        }
    }
}

impl Verdict {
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
    voter: &mut Remote,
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
    voter: &mut Remote,
    mut events: Subscription,
    name: &str,
    is_forced: bool,
) -> Result<Ending, CliError> {
    let mut verdict = None;
    loop {
        // The status must be newer than the event that decided, so it counts a round later.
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

/// The first decision is that of our own failover, unless force has ended another to begin it.
fn revise(verdict: Option<Verdict>, event: &str, is_forced: bool) -> Option<Verdict> {
    match (verdict, event) {
        (_, "+try-failover") if is_forced => None,
        (None, "+switch-master" | "+config-reaffirmed") => Some(Verdict::Switched),
        (None, "-failover-abort-not-elected") => Some(Verdict::Outvoted),
        (None, _) if event.starts_with("-failover-abort") => Some(Verdict::Aborted),
        (Some(Verdict::Switched), "+failover-end-for-timeout") => Some(Verdict::TimedOut),
        _ => verdict,
    }
}
