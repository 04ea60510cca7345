//! What an operator should mend among the voters.

use std::time::Duration;

use crate::engine::context::Context;
use crate::engine::group::quorum::Quorum;
use crate::engine::group::view::View;
use crate::engine::limits::{PEERS_MAX, SETTLING_TIME};
use crate::engine::peer::Peer;
use crate::findings::{Finding, Kind, nodes};

pub(super) fn list(context: &Context, view: &View) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(error) = &context.disk_error {
        let message =
            format!("the state file cannot be written, so this voter cannot vote: {error}");
        let remedy = "Free space in state_dir, or correct its permissions.";
        findings.push(Finding::new(Kind::StateNotSaved, message, remedy));
    }
    let has_settled = context.now > view.changed_at() + SETTLING_TIME;
    if view.is_sdown() || has_settled {
        findings.extend(quorum(context, view));
    }
    for peer in view.voters().iter() {
        let found = health(peer).into_iter().chain(disobedience(view, peer));
        findings.extend(found.map(|it| it.about(peer.address())));
    }
    if let Some((address, complaint)) = view.voters().recent_rejection(context.now) {
        let message = format!(
            "a voter at {address} says hello but cannot be used: {}",
            complaint.text
        );
        findings.push(Finding {
            message,
            ..complaint.about_voter(address)
        });
    }
    if view.voters().is_full() {
        let message = format!("{PEERS_MAX} other voters are known, which is the limit");
        let remedy = "Remove the retired ones with `standfast forget`.";
        findings.push(Finding::new(Kind::LimitReached, message, remedy));
    }
    if Quorum::of(view).is_contested(context) {
        let message = "voters name different masters under the same config epoch";
        let remedy = "Let a majority of the voters reach each other, and they elect one.";
        findings.push(Finding::new(Kind::VotersDisagree, message, remedy));
    }
    findings.extend(view.maintenance().remaining(context.now).map(paused));
    findings
}

fn health(peer: &Peer) -> Option<Finding> {
    let address = peer.address();
    if let Some(complaint) = peer.health().complaint() {
        return Some(complaint.about_voter(address));
    }
    peer.health().is_down().then(|| {
        let remedy = nodes::revive(address, peer.health().is_refusing());
        Finding::new(
            Kind::VoterDown,
            format!("voter {address} does not answer"),
            remedy,
        )
    })
}

fn disobedience(view: &View, peer: &Peer) -> Option<Finding> {
    if !view.maintenance().is_on() || !peer.is_stock() {
        return None;
    }
    let message = format!(
        "voter {} is a stock Sentinel, which cannot obey the pause: it repairs roles, and fails over if a \
         quorum of such voters agrees",
        peer.address()
    );
    let remedy = "Stop it for as long as the pause lasts, or replace it.";
    Some(Finding::new(Kind::PauseIgnored, message, remedy))
}

fn paused(remaining: Duration) -> Finding {
    let remaining = humantime::format_duration(Duration::from_secs(remaining.as_secs() + 1));
    let message = format!("automatic failovers and repairs are paused for another {remaining}");
    Finding::new(
        Kind::Paused,
        message,
        "End that early with `standfast resume`.",
    )
}

fn quorum(context: &Context, view: &View) -> Option<Finding> {
    let (quorum, is_learner) = (Quorum::of(view), view.is_learner(context));
    let usable = quorum.usable() + usize::from(is_learner);
    let needed = quorum.votes_needed(context);
    let message = if usable < needed {
        format!("no failover is possible: it needs {needed} voters, and has {usable}")
    } else if is_learner {
        "this voter has no saved state, and votes only once it has heard from more of the others"
            .into()
    } else {
        return None;
    };
    let remedy = match view.voters().count(context) < view.settings().quorum {
        true => "Start more voters, or lower quorum.",
        false => {
            "Start the missing voters with `systemctl start standfast` or your supervisor's \
                  command, and check with `standfast status --wait 1m`."
        }
    };
    Some(Finding::new(Kind::NoQuorum, message, remedy))
}
