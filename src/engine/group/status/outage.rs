//! Tells an operator why there is no master, what each node holds, and how to end it.

use crate::engine::context::Context;
use crate::engine::group::choice::Survey;
use crate::engine::group::quorum::Quorum;
use crate::engine::group::view::View;
use crate::engine::node::Node;
use crate::findings::{Finding, Kind, shell_word};
use crate::route::HoldReason;
use crate::status::OutageStatus;

/// `None` while a master is served and answers.
pub(super) fn describe(
    context: &Context,
    view: &View,
    hold: Option<HoldReason>,
) -> Option<OutageStatus> {
    let reason = match view.is_sdown() {
        true => obstacle(context, view).unwrap_or("a failover is under way".into()),
        false => hold?.to_string(),
    };
    let survey = Survey::recent(context, view);
    Some(OutageStatus {
        reason,
        nodes: survey.holdings(),
        way_out: survey.fullest().map(|node| force_command(view, node)),
    })
}

pub(super) fn finding(context: &Context, view: &View) -> Option<Finding> {
    let message = format!(
        "the master cannot be replaced: {}",
        obstacle(context, view)?
    );
    let remedy = match Survey::recent(context, view).fullest() {
        Some(node) => format!(
            "Mend that, or go on now and lose what only other nodes hold: `{}`.",
            force_command(view, node)
        ),
        None => "Start a node.".to_owned(),
    };
    Some(Finding::new(Kind::NoMaster, message, remedy))
}

/// What keeps the voters from replacing a master that is down.
fn obstacle(context: &Context, view: &View) -> Option<String> {
    let quorum = Quorum::of(view);
    let (usable, needed) = (quorum.usable(), quorum.votes_needed(context));
    let is_overdue = context.now > view.sdown_since()? + view.settings().failover_timeout;
    let survey = Survey::recent(context, view);
    match survey.choose() {
        Err(refusal) => Some(survey.explain(refusal)),
        Ok(_) if usable < needed => Some(format!(
            "an election needs {needed} voters, and {usable} can be reached"
        )),
        Ok(plan) => plan.donor.filter(|_| is_overdue).map(|donor| {
            format!(
                "{} has not managed to copy {}, which has more and may not be promoted",
                view[plan.target].address(),
                view[donor].address()
            )
        }),
    }
}

pub(super) fn force_command(view: &View, node: &Node) -> String {
    let (name, node) = (shell_word(view.nodes().name()), shell_word(node.address()));
    format!("standfast switchover --master {name} --to {node} --force")
}
