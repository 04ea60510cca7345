//! The right to change a node's role.
//!
//! Redis has no fencing token, so a leader that was delayed could undo its successor's work. Two
//! rules prevent that. An order needs a majority's reports that are younger than our connection to
//! the node, and every change of role closes the node's other connections. A later leader that has
//! touched the node then either shows in those reports, or has closed our connection.

use super::quorum::Quorum;
use super::rivals;
use super::view::View;
use crate::engine::context::Context;
use crate::engine::limits::LEASE;
use crate::engine::node::NodeId;
use crate::engine::peer::Peer;
use crate::engine::time::Time;

/// On whose word this voter acts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Authority {
    /// An operator's, while no majority can be reached.
    Operator,
    /// That of the voters who have elected it in this epoch.
    Leader { epoch: u64 },
    /// That of the voters who have the master which it has named.
    Reconfiguration,
    /// That of the voters who have the master, while none of them runs a failover.
    Repair,
}

impl Authority {
    /// Asks the voters, unless they have been asked since `since`. Returns whether their reports
    /// allow an order to this node now.
    pub fn seek(self, context: &mut Context, view: &mut View, node: NodeId, since: Time) -> bool {
        let Some(opened_at) = view.nodes[node].connection.opened_at() else {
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

/// Asks the voters likewise. Returns whether a majority still backs the leader of `epoch`.
pub(super) fn seek_backing(context: &Context, view: &mut View, epoch: u64, since: Time) -> bool {
    let since = renew_lease(context, view, since);
    Quorum::of(view).is_backed_since(context, epoch, since)
}

/// Asks the voters likewise. Returns whether they confirm the master as of `since`.
pub(super) fn seek_confirmation(context: &Context, view: &mut View, since: Time) -> bool {
    view.voters.ask_since(since);
    Quorum::of(view).is_confirmed_since(context, since)
}

/// Asks the voters likewise. Returns whether a node may be made to copy another. A majority's word
/// is not enough for a master that we cannot explain, since one voter alone may have served it.
pub(super) fn seek_leave_to_overwrite(view: &mut View, node: NodeId, since: Time) -> bool {
    if view.is_unexplained_master(&view.nodes[node]) {
        view.voters.ask_since(since);
        let agrees = |peer: &Peer| {
            peer.report_since(since)
                .is_some_and(|it| view.is_named_by(it))
        };
        if !rivals::met(&view.voters).all(agrees) {
            return false;
        }
    }
    !view.holds_only_copy(&view.nodes[node])
}

/// Returns from when on a report counts.
fn renew_lease(context: &Context, view: &mut View, since: Time) -> Time {
    let since = since.max(context.ago(LEASE));
    view.voters.ask_since(since);
    since
}
