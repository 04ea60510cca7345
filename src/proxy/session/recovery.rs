//! Decides the fate of the requests that were in flight when a connection was lost.
//!
//! If none of them can have had an effect, all are sent again. Otherwise every request that may
//! have reached Redis is in doubt, the reads too: run again, they could see a later write. The
//! exceptions change nothing but the lost connection, or are blocking pops.

use super::Session;
use super::attachment::Attachment;
use super::queue::{Form, Request, Verdict};
use super::refusal::Evidence;
use crate::metrics::proxy::Closure;
use crate::proxy::backend::{Failure, Status};
use crate::proxy::command::{BlockingCall, Kind};
use crate::proxy::limits::ATTEMPTS_MAX;
use crate::proxy::link::Link;
use crate::resp::{Arguments, codec};

impl Session {
    #[inline]
    pub(super) fn recover(&mut self) {
        if let Some(link) = self
            .attachment
            .link()
            .filter(|link| link.failure().is_some())
            .cloned()
        {
            self.recover_from(&link);
        }
    }

    #[cold]
    fn recover_from(&mut self, link: &Link) {
        let failure = link.failure().cloned().unwrap_or(Failure::Lost);
        if !matches!(failure, Failure::Lost) {
            self.attachment = Attachment::None;
            return self.accept_failure(&failure);
        }
        // Redis has dropped a blocked client that had closed its side.
        self.closing |= link.is_finished() && self.queue.in_flight() > 0;
        if self.answering.mid_reply || self.queue.has_forgotten() {
            self.close(Closure::InDoubt);
        }
        if self.closing {
            return;
        }
        let refused = self.keep_harmless_refusal(link);
        let mut requests = self.queue.recall();
        self.skip_confirmed_names(&mut requests);
        let reached = requests.partition_point(|request| link.has_written(request.end));
        let open = self
            .state
            .transaction
            .body
            .as_ref()
            .map(|body| body.has_effect);
        if !refused {
            settle(&mut requests[..reached], open);
        }
        self.resume(requests);
    }

    /// A connection could not be opened, and trying again would not help.
    pub(super) fn accept_failure(&mut self, failure: &Failure) {
        match failure {
            Failure::Credentials => self.close(Closure::Credentials),
            Failure::Rejected(error) => self.give_up_next(error),
            Failure::Lost => {}
        }
    }

    /// Whether a refusal, and the requests behind it that never got a reply, can all be resent.
    /// If not, the collected replies are delivered.
    fn keep_harmless_refusal(&mut self, link: &Link) -> bool {
        let Some(answered) = self.refusal.as_ref().map(|refusal| refusal.replies.len()) else {
            return false;
        };
        let is_harmless = |request: &Request| {
            !link.has_written(request.end)
                || !(request.kind.has_effect() || request.kind == Kind::Exec)
        };
        let harmless = self.refusal_evidence() == Evidence::NoEffect
            && self.queue.sent().skip(answered).all(is_harmless);
        if harmless {
            self.refusal = None;
        }
        self.pass_refusal();
        harmless
    }

    /// The client must not get a second confirmation for a name.
    fn skip_confirmed_names(&mut self, requests: &mut [Request]) {
        let confirmed = std::mem::take(&mut self.answering.confirmed);
        if let Some(request) = requests.first_mut().filter(|_| confirmed > 0) {
            let mut words = Arguments::new(&request.bytes);
            let rest: Vec<_> = words
                .next()
                .into_iter()
                .chain(words.skip(confirmed))
                .collect();
            request.bytes = codec::command(&rest);
        }
    }

    fn anchor_stream_read(&mut self, requests: &mut [Request]) {
        let anchors = std::mem::take(&mut self.answering.anchors);
        if let Some(read) = requests
            .iter_mut()
            .find(|request| request.kind == Kind::Blocking)
            && let Some(call) = BlockingCall::parse(&read.bytes)
        {
            read.bytes = call.replacing(&anchors);
        }
    }

    /// Puts recalled requests back at the front of the queue, and lets go of their connection.
    pub(super) fn resume(&mut self, mut requests: Vec<Request>) {
        requests.retain(|request| !request.is_hidden());
        self.anchor_stream_read(&mut requests);
        for request in &mut requests {
            request.held_since = None;
            // A pop may wait through any number of failovers.
            request.attempts += u8::from(!request.kind.parks());
            match request.form {
                Form::Whole if request.attempts <= ATTEMPTS_MAX => self.metrics().resent.inc(),
                Form::Whole if request.kind.is_shareable() => {
                    request.form = Form::Settled(Verdict::InDoubt)
                }
                Form::Whole => self.close(Closure::InDoubt),
                Form::LastPiece => request.form = Form::Settled(Verdict::InDoubt),
                _ => {}
            }
        }
        if requests
            .iter()
            .any(|request| request.form == Form::Settled(Verdict::InDoubt))
        {
            self.coverage.note_write();
        }
        self.queue.requeue(requests);
        self.lose_link();
        if let Some(Status::Held { since, .. }) =
            self.backend.as_ref().map(|backend| backend.status())
            && !self.queue.is_empty()
        {
            self.waiting.backdate(since);
        }
    }
}

/// Marks those of the requests that reached Redis which must not be sent again. `open` is `Some`
/// if they begin inside a transaction, and says whether what it has queued would have an effect.
fn settle(requests: &mut [Request], open: Option<bool>) {
    let places = places(requests, open);
    let in_doubt = requests
        .iter()
        .zip(&places)
        .any(|(request, place)| match place {
            Place::Alone => {
                !request.is_hidden() && request.kind.has_effect() && request.kind != Kind::Blocking
            }
            Place::Commits { has_effect } => *has_effect,
            _ => false,
        });
    if !in_doubt {
        return;
    }
    for (request, place) in requests
        .iter_mut()
        .zip(places)
        .filter(|(request, _)| !request.is_hidden())
    {
        let touches_data = matches!(request.kind, Kind::Read | Kind::ReadScript)
            || request.kind.has_effect() && request.kind != Kind::Blocking;
        request.form = Form::Settled(match place {
            Place::Opens => Verdict::Ok,
            Place::Queued => Verdict::Queued,
            Place::Commits { .. } => Verdict::InDoubt,
            Place::Alone if touches_data => Verdict::InDoubt,
            Place::Alone | Place::Uncommitted => continue,
        });
    }
}

/// Where a request stands in relation to transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    Alone,
    /// In a transaction whose EXEC never reached Redis.
    Uncommitted,
    Opens,
    Queued,
    Commits {
        has_effect: bool,
    },
}

fn places(requests: &[Request], open: Option<bool>) -> Vec<Place> {
    let mut places = vec![Place::Alone; requests.len()];
    // Where the open transaction's MULTI is, if among these, and whether it has an effect.
    let mut transaction = open.map(|has_effect| (None, has_effect));
    for (index, request) in requests
        .iter()
        .enumerate()
        .filter(|(_, request)| !request.is_hidden())
    {
        places[index] = match (request.kind, &mut transaction) {
            (Kind::Multi, None) => {
                transaction = Some((Some(index), false));
                Place::Uncommitted
            }
            (_, None) => Place::Alone,
            (Kind::Exec, &mut Some((multi, has_effect))) => {
                places[multi.unwrap_or(0)..index].fill(Place::Queued);
                multi.inspect(|multi| places[*multi] = Place::Opens);
                transaction = None;
                Place::Commits { has_effect }
            }
            (Kind::Discard | Kind::Reset, Some(_)) => {
                transaction = None;
                Place::Uncommitted
            }
            (kind, Some((_, has_effect))) => {
                *has_effect |= kind.has_effect();
                Place::Uncommitted
            }
        };
    }
    places
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    /// One letter a request: resent, OK, QUEUED or in doubt.
    fn fates(open: Option<bool>, kinds: &[Kind]) -> String {
        let mut requests: Vec<_> = kinds
            .iter()
            .map(|kind| Request::new(Bytes::new(), *kind, Form::Whole))
            .collect();
        settle(&mut requests, open);
        let letter = |request: &Request| match request.form {
            Form::Settled(Verdict::Ok) => 'O',
            Form::Settled(Verdict::Queued) => 'Q',
            Form::Settled(Verdict::InDoubt) => '?',
            _ => 'r',
        };
        requests.iter().map(letter).collect()
    }

    #[test]
    fn reads_are_resent_unless_a_write_is_in_doubt() {
        assert_eq!(fates(None, &[Kind::Read, Kind::Read]), "rr");
        assert_eq!(fates(None, &[Kind::Read, Kind::Write, Kind::Read]), "???");
        assert_eq!(fates(None, &[Kind::Publish]), "?");
    }

    #[test]
    fn connection_state_and_blocking_pops_are_always_resent() {
        assert_eq!(fates(None, &[Kind::Read, Kind::Blocking]), "rr");
        assert_eq!(
            fates(None, &[Kind::Script, Kind::Tracking, Kind::Blocking]),
            "?rr"
        );
    }

    #[test]
    fn a_transaction_moves_until_its_exec_is_sent() {
        assert_eq!(fates(None, &[Kind::Multi, Kind::Write]), "rr");
        assert_eq!(fates(None, &[Kind::Multi, Kind::Read, Kind::Exec]), "rrr");
        assert_eq!(
            fates(None, &[Kind::Multi, Kind::Write, Kind::Discard]),
            "rrr"
        );
        assert_eq!(
            fates(
                None,
                &[
                    Kind::Multi,
                    Kind::Blocking,
                    Kind::Exec,
                    Kind::Multi,
                    Kind::Write
                ]
            ),
            "OQ?rr"
        );
        assert_eq!(fates(Some(true), &[Kind::Read, Kind::Exec]), "Q?");
    }
}
