//! What goes onto a link that only this client uses: first its state, then one request at a time.

use bytes::Bytes;

use super::marks;
use super::step::{Outgoing, Step};
use crate::metrics::proxy::Closure;
use crate::proxy::command::{Kind, Noop};
use crate::proxy::identity::Labels;
use crate::proxy::limits::QUEUED_BYTES_MAX;
use crate::proxy::session::action::LinkRequest;
use crate::proxy::session::binding::Restoration;
use crate::proxy::session::context::{Context, LinkPhase, LinkView};
use crate::proxy::session::cursors::untag;
use crate::proxy::session::overview::Overview;
use crate::proxy::session::pipeline::Mode;
use crate::proxy::session::request::{Form, Purpose, Request};

pub(super) fn send(it: &Overview, cx: &Context) -> Step {
    let next = it.pipeline.next_unsent();
    let noop = match next.map(|request| request.kind) {
        _ if it.pipeline.mode() == Mode::Relayed => None,
        Some(Kind::Wait) => Some(Noop::Replicas),
        Some(Kind::WaitAof) => Some(Noop::ReplicasAndDisk),
        _ => None,
    };
    // Where the client cannot send the no-op, a new link begins with it under the proxy's login.
    let may_send_noop = !it.binding.is_noop_refused() && !it.state.transaction().is_open();
    if !it.hold.may_restore() {
        return Step::Wait;
    } else if !it.binding.is_own() {
        let noop = noop.filter(|_| !may_send_noop);
        // A pooled link may have been let in before a password was set, so a newcomer gets none.
        let is_new = noop.is_some() || cx.settings.dedicated || !it.state.is_admitted();
        return Step::Acquire(match is_new {
            true => LinkRequest::New(noop),
            false => LinkRequest::Pooled,
        });
    }
    let Some(link) = cx.link.as_ref().filter(|link| link.is_connected()) else {
        return Step::Wait;
    };
    match (noop.filter(|noop| !it.binding.covers(*noop)), next) {
        _ if it.binding.is_restoration_due() => Step::Send(Outgoing::Restoration),
        (Some(_), _) if !it.is_idle() => Step::Rest,
        (Some(noop), _) if may_send_noop => Step::Send(Outgoing::Noop(noop)),
        (Some(_), _) => Step::DropLink,
        (None, Some(request)) if !is_paused(it) && !it.is_under_embargo(request, cx) => {
            send_request(request, it, link, cx)
        }
        (None, _) => Step::Rest,
    }
}

fn send_request(request: &Request, it: &Overview, link: &LinkView, cx: &Context) -> Step {
    let (kind, pipeline) = (request.kind, it.pipeline);
    let is_relayed = pipeline.mode() == Mode::Relayed;
    let is_unpaired = request.form == Form::Piece || is_relayed || pipeline.starts_relay(kind);
    // Since Redis 7.2 a failed AUTH gets no reply while another is unread.
    let goes_alone = is_unpaired || matches!(kind, Kind::Auth | Kind::Hello);
    if link.phase == LinkPhase::HalfClosed || link.is_backed_up() || goes_alone && !it.is_idle() {
        return Step::Rest;
    } else if !is_unpaired && pipeline.sent_weight() >= QUEUED_BYTES_MAX {
        // A client that writes a whole pipeline before it reads would deadlock at this limit, so
        // its requests are then counted instead of kept.
        return match it.is_congested(cx) && !it.is_listening() && pipeline.can_forget() {
            true => Step::ForgetSent,
            false => Step::Rest,
        };
    }
    debug_assert_eq!(it.binding.restoration(), Some(Restoration::Sent));
    if let Some(step) = marks::before(request, it, link, cx) {
        step
    } else if is_relayed && kind != Kind::Raw && cx.settings.replicated {
        // The reply to a relayed write could not be withheld for the replicas.
        Step::Close(Closure::StateLost)
    } else if is_unpaired {
        Step::Send(Outgoing::Unpaired)
    } else if kind == Kind::Blocking && pipeline.mode() == Mode::Plain {
        Step::Send(Outgoing::BlockingRequest)
    } else {
        Step::Send(Outgoing::Request)
    }
}

/// A blocked client that has closed its side sends on, as it would have to Redis, which then
/// decides how much of it runs.
#[inline]
pub(super) fn is_paused(it: &Overview) -> bool {
    it.pipeline.is_paused() && !(it.input.has_client_left() && it.pipeline.is_blocked())
}

/// A subscriber may never send another request, so its state is restored without one.
#[inline]
pub(super) fn awaits_restoration(it: &Overview) -> bool {
    matches!(it.binding.restoration(), None | Some(Restoration::Due))
        && it.needs_own_link()
        && !it.input.has_ended()
}

/// What a link with these `labels` lacks of the client's state. An open transaction's commands
/// follow only once its MULTI is accepted: were that refused, they would run at once.
pub(in crate::proxy::session) fn restoration(
    it: &Overview,
    labels: &Labels,
    process: u64,
) -> Vec<Request> {
    if it.binding.restoration() == Some(Restoration::TransactionDue) {
        let queue_again = |(kind, bytes): &(Kind, Bytes)| {
            let bytes = untag(*kind, bytes, process).unwrap_or_else(|| bytes.clone());
            Request::hidden(bytes, *kind, Purpose::Requeue)
        };
        return (it.state.transaction().log().iter().map(queue_again)).collect();
    }
    let labels = it.state.labels().commands_from(labels);
    let labels = labels.map(|bytes| Request::hidden(bytes, Kind::SetName, Purpose::BestEffort));
    let state = it.state.restoration(it.listening.restoration());
    (labels.chain(state.map(|(kind, bytes)| Request::hidden(bytes, kind, Purpose::Restore))))
        .collect()
}
