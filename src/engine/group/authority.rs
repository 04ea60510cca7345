//! The right to change a node's role.
//!
//! Redis has no fencing token, so a leader that was delayed could undo its successor's work. Two
//! rules prevent that. An order needs a majority's reports that are younger than our connection to
//! the node, and every change of role closes the node's other connections. A later leader that has
//! touched the node then either shows in those reports, or has closed our connection.

use super::quorum::Quorum;
use super::view::View;
use crate::engine::context::Context;
use crate::engine::info::Info;
use crate::engine::limits::LEASE;
use crate::engine::node::{Node, NodeId};
use crate::engine::peer::Peer;
use crate::engine::time::Time;

/// Whose consent allows this voter to give an order.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Authority {
    /// An operator has forced a failover, and no majority can be reached.
    Operator,
    /// A majority has elected this voter in this epoch.
    Leader { epoch: u64 },
    /// A majority has accepted the master that this voter named.
    Reconfiguration,
    /// A majority has our master, and no voter runs a failover.
    Repair,
}

impl Authority {
    /// Whether a pause leaves a stray node to the operator. The voters then finish only what one of
    /// them has begun: they repoint a node that they detached, and in a failover one that was in
    /// place until then.
    pub fn leaves_alone(self, view: &View, node: &Node) -> bool {
        view.maintenance().is_on()
            && !node.info().is_some_and(Info::is_detached)
            && (self == Self::Repair || node.following.has_strayed_earlier())
    }

    /// Asks the voters, unless they have been asked since `since`. Returns whether their reports
    /// allow an order to this node now.
    pub fn seek(self, context: &mut Context, view: &mut View, node: NodeId, since: Time) -> bool {
        let Some(opened_at) = view[node].connection.opened_at() else {
            return false;
        };
        let since = since.max(opened_at);
        match self {
            Self::Operator => true,
            Self::Leader { epoch } => {
                Quorum::of(view).could_win(context) && seek_backing(context, view, epoch, since)
            }
            Self::Reconfiguration | Self::Repair => {
                let since = renew_lease(context, view, since);
                let quorum = Quorum::of(view);
                !(self == Self::Repair && quorum.may_be_led_elsewhere(context, since))
                    && quorum.is_at_rest_since(context, since)
            }
        }
    }
}

/// Asks for reports from `since` on. Returns whether a majority still backs the leader of `epoch`.
pub(super) fn seek_backing(context: &Context, view: &mut View, epoch: u64, since: Time) -> bool {
    let since = renew_lease(context, view, since);
    Quorum::of(view).is_backed_since(context, epoch, since)
}

/// Asks for reports from `since` on. Returns whether they confirm the master.
pub(super) fn seek_confirmation(context: &Context, view: &mut View, since: Time) -> bool {
    view.ask_voters_since(since);
    Quorum::of(view).is_confirmed_since(context, since)
}

/// Returns whether a node may be made to copy another. For a second master that we cannot explain,
/// every voter is asked and must agree, since one voter alone may have served it.
pub(super) fn seek_leave_to_overwrite(view: &mut View, node: NodeId, since: Time) -> bool {
    if view.is_unexplained_master(&view[node]) {
        view.ask_voters_since(since);
        let agrees = |peer: &Peer| {
            peer.report_since(since)
                .is_some_and(|it| view.is_named_by(it))
        };
        if !view.voters().met().all(agrees) {
            return false;
        }
    }
    !view.holds_only_copy(&view[node])
}

/// Asks for reports that are younger than both `since` and the lease. Returns that moment.
fn renew_lease(context: &Context, view: &mut View, since: Time) -> Time {
    let since = since.max(context.ago(LEASE));
    view.ask_voters_since(since);
    since
}
