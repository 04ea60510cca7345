//! Tells an operator why there is no master, what each node holds, and how to end it.

use super::isolation;
use crate::engine::context::Context;
use crate::engine::group::choice::Survey;
use crate::engine::group::quorum::Quorum;
use crate::engine::group::view::View;
use crate::engine::limits::SETTLING_TIME;
use crate::engine::node::Node;
use crate::engine::selection::NoMaster;
use crate::findings::{Finding, Kind, shell_word};
use crate::route::HoldReason;
use crate::status::OutageStatus;

const START_VOTERS: &str = "Start or reconnect the missing voters.";

/// A reason, and how to end it without loss.
type Cause = (String, String);

/// `None` while a master is served and answers.
pub(super) fn describe(
    context: &Context,
    view: &View,
    hold: Option<HoldReason>,
) -> Option<OutageStatus> {
    if hold.is_none() && !view.is_sdown() {
        return None;
    }
    let (local, obstacle) = (local_cause(context, view, hold), obstacle(context, view));
    let (is_local, is_stuck) = (local.is_some(), obstacle.is_some() || !view.is_sdown());
    let (reason, remedy) = local.or(obstacle).unwrap_or_else(|| {
        let held = hold.filter(|_| !view.is_sdown()).map(|it| it.to_string());
        (
            held.unwrap_or("a failover is under way".into()),
            String::new(),
        )
    });
    // An observer that reaches no voter has nobody to give the command to.
    let may_force =
        is_stuck && has_lasted(context, view) && !(is_local && context.membership.observer);
    let survey = Survey::recent(context, view);
    Some(OutageStatus {
        is_local,
        reason,
        remedy,
        nodes: survey.holdings(),
        way_out: (survey.fullest().filter(|_| may_force)).map(|node| force_command(view, node)),
    })
}

pub(super) fn finding(context: &Context, view: &View) -> Option<Finding> {
    let (reason, mut remedy) = obstacle(context, view)?;
    if let Some(node) = Survey::recent(context, view)
        .fullest()
        .filter(|_| has_lasted(context, view))
    {
        remedy += &format!(
            " {}: `{}`.",
            OutageStatus::WARNING,
            force_command(view, node)
        );
    }
    Some(Finding::new(
        Kind::NoMaster,
        format!("the master cannot be replaced: {reason}"),
        remedy,
    ))
}

/// Every failover meets obstacles for a moment, and nobody should be told to force it then. A master that is
/// not down is held by every switchover.
fn has_lasted(context: &Context, view: &View) -> bool {
    let since = view.sdown_since().unwrap_or(view.changed_at());
    let is_handing_over = !view.is_sdown() && (view.is_demoted() || view.is_restarted());
    context.now >= since + SETTLING_TIME && !is_handing_over
}

fn local_cause(context: &Context, view: &View, hold: Option<HoldReason>) -> Option<Cause> {
    let master = view.master();
    let refusal = (master.health().complaint()).filter(|_| hold == Some(HoldReason::Refused));
    if let Some(refusal) = refusal {
        return Some((
            hold?.to_string(),
            refusal.about_node(master.address()).remedy,
        ));
    } else if let Some(cut_off) = isolation::finding(context, view) {
        return Some((cut_off.message, cut_off.remedy));
    }
    let remedy = "Run `standfast status` on another voter. If that has a master, repair this host's \
                  network. If not, start the missing voters.";
    let fenced = hold.filter(|it| *it == HoldReason::Fenced && !view.is_sdown())?;
    Some((fenced.to_string(), remedy.to_owned()))
}

/// What keeps the voters from replacing a master that is down.
fn obstacle(context: &Context, view: &View) -> Option<Cause> {
    let quorum = Quorum::of(view);
    let (usable, needed) = (quorum.usable(), quorum.votes_needed(context));
    let is_overdue = context.now > view.sdown_since()? + view.settings().failover_timeout;
    let survey = Survey::recent(context, view);
    match survey.choose() {
        Err(refusal) if usable < needed => Some((survey.explain(refusal), format!("{START_VOTERS} {}", remedy_for(refusal)))),
        Err(refusal) => Some((survey.explain(refusal), remedy_for(refusal).to_owned())),
        Ok(_) if usable < needed => Some((
            format!("an election needs {needed} voters, and {usable} can be reached"),
            START_VOTERS.to_owned(),
        )),
        Ok(plan) => plan.donor.filter(|_| is_overdue).map(|donor| {
            let (target, donor) = (view[plan.target].address(), view[donor].address());
            (
                format!("{target} has not managed to copy {donor}, which has more and may not be promoted"),
                format!("Check masterauth and the log on {target}."),
            )
        }),
    }
}

fn remedy_for(refusal: NoMaster) -> &'static str {
    match refusal {
        NoMaster::NoCandidate => "Bring the master back, or mend a replica.",
        NoMaster::Paused => "Bring the master back, or run `standfast resume`.",
        NoMaster::Loading(_) => "Wait. `INFO persistence` there says for how long.",
        NoMaster::Awaited(_) | NoMaster::MemberAway(_) => "Bring that node back with its data.",
        NoMaster::TooFewWitnesses { .. } => "Bring back the nodes that do not answer.",
        NoMaster::Incomparable { .. } => "Start the last master from its own disk.",
    }
}

pub(super) fn force_command(view: &View, node: &Node) -> String {
    let (name, node) = (shell_word(view.nodes().name()), shell_word(node.address()));
    format!("standfast switchover --master {name} --to {node} --force")
}
