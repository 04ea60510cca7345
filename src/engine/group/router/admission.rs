//! When a proxy may begin to serve a master.

use crate::engine::context::Context;
use crate::engine::group::authority;
use crate::engine::group::quorum::Quorum;
use crate::engine::group::view::View;
use crate::engine::node::Node;
use crate::engine::time::Time;

/// What allows this proxy to serve the master. The fence can still hold it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::engine::group) enum Admission {
    Pending,
    /// Every replica that we know follows it, so a write is durable only if they all have it.
    ByReplicas,
    ByVoters,
    /// An operator has forced it while too few voters could be reached.
    ByOperator,
}

impl Admission {
    /// The admission by the latest answers. The voters' word replaces any other.
    pub(super) fn reviewed(self, context: &mut Context, view: &mut View) -> Self {
        match self {
            Self::Pending | Self::ByReplicas => self.max(seek_admission(context, view)),
            Self::ByOperator if is_confirmed(context, view) => Self::ByVoters,
            Self::ByVoters | Self::ByOperator => self,
        }
    }
}

fn is_confirmed(context: &Context, view: &View) -> bool {
    let since = view.current_since(context.now);
    Quorum::of(view).is_confirmed_since(context, since)
}

/// A master is first served once the voters confirm it, or every replica follows it: either shows
/// that it has not been replaced.
fn seek_admission(context: &mut Context, view: &mut View) -> Admission {
    if view.config().run_id().is_none() || view.master().run_id() != view.config().run_id() {
        return Admission::Pending;
    }
    let changed_at = view.changed_at();
    let since = view.current_since(context.now);
    if authority::seek_confirmation(context, view, since) {
        return Admission::ByVoters;
    }
    let settings = view.settings();
    let is_strict = settings.min_acks > 0;
    let overdue_at = changed_at + settings.down_after;
    let is_unfenced = !is_strict && !settings.fence && context.reached(overdue_at);
    // A master whose writes cannot be confirmed yet is better held for a moment than served.
    let is_early = is_strict && !context.reached(overdue_at);
    let is_disputed = view.voters().reports_since(since).any(|report| {
        report.is_voting() && report.config_epoch == view.epoch() && !view.is_confirmed_by(report)
    });
    let Some(since) = seek_end_of_discovery(context, view).map(|at| at.max(since)) else {
        return Admission::Pending;
    };
    let must_wait = is_early || is_disputed;
    match !must_wait && (is_unfenced || is_followed_by_all(context, view, since)) {
        true => Admission::ByReplicas,
        false => Admission::Pending,
    }
}

/// The master may have just restarted without its data, and its replicas may have copied that. A
/// process without state cannot tell, so it first gives the voters time to be heard. Returns from
/// when on the replicas' word counts: a partition that hid the voters would hide them too.
fn seek_end_of_discovery(context: &mut Context, view: &mut View) -> Option<Time> {
    if !view.is_newcomer() {
        return Some(Time::ZERO);
    }
    let ended_at = view.found_everyone_at(context)?;
    view.ask_nodes_since(ended_at);
    Some(ended_at)
}

fn is_followed_by_all(context: &mut Context, view: &View, since: Time) -> bool {
    let matters = |node: &&Node| node.is_counted() || !view.config().settled;
    let mut replicas = view.replicas().filter(matters).peekable();
    if replicas.peek().is_none() {
        // It may be an old master that has come back alone. The voters would know, and an
        // observer always has some.
        return !context.membership.observer && view.found_everyone_at(context).is_some();
    }
    replicas.all(|node| view.is_followed_by(node, since))
}
