//! The rules by which `Outcomes::handle_loss` sorts the requests that were in flight on a lost link.
//!
//! If none of them can have had an effect, all are sent again. Otherwise, unless a receipt or
//! `in_doubt = "resend"` allows another attempt, every request that may have reached Redis is in
//! doubt. That includes the reads: run again, a read could see a write
//! that the client sent after it. Still sent again are blocking pops, and commands that change
//! nothing but the lost connection.

use crate::metrics::proxy::ProxyMetrics;
use crate::proxy::command::{CommandTable, Kind};
use crate::proxy::limits::{ATTEMPTS_MAX, STALLS_MAX};
use crate::proxy::session::request::{Break, Form, Request, Settlement};
use crate::proxy::session::transaction::Transaction;

/// Whether any of the requests can have had an effect. `open` is as for `settle`.
pub(super) fn may_have_effect(requests: &[Request], open: Option<bool>) -> bool {
    let mut each = requests.iter().zip(places(requests, open));
    each.any(|(request, place)| match place {
        Place::Alone => {
            !request.is_hidden() && request.kind.has_effect() && request.kind != Kind::Blocking
        }
        Place::Commits { has_effect } => has_effect,
        _ => false,
    })
}

/// Whether `in_doubt = "resend"` covers them. A `SHUTDOWN` must not follow the master around, and
/// a module's cursor would skip a page.
pub(super) fn are_repeatable(requests: &[Request], open: &Transaction) -> bool {
    let is_covered = |kind| {
        !matches!(
            kind,
            Kind::ModuleRead | Kind::Admin | Kind::Clients | Kind::Unknown
        )
    };
    open.is_movable()
        && open.log().iter().all(|(kind, _)| is_covered(*kind))
        && (requests.iter()).all(|it| it.form != Form::LastPiece && is_covered(it.kind))
}

/// Whether a node that lacks their batch has nothing of what they did.
pub(super) fn are_provable(requests: &[Request], open: &Transaction) -> bool {
    let is_provable =
        |kind: Kind| kind.is_provable() || !kind.has_effect() || kind == Kind::Blocking;
    open.is_movable()
        && open.log().iter().all(|(kind, _)| is_provable(*kind))
        && (requests.iter()).all(|it| it.form != Form::LastPiece && is_provable(it.kind))
}

/// Marks those of the requests that reached Redis which must not be sent again. `open` is `Some`
/// if they begin inside a transaction, and says whether what it has queued would have an effect.
pub(super) fn settle(requests: &mut [Request], open: Option<bool>) {
    if may_have_effect(requests, open) {
        settle_all(requests, open);
    }
}

/// Counts a master that fell silent against each request that it may have been running. Returns
/// whether one of them must not get the chance to stall the next master too. A master that is
/// busy looks the same as one that is frozen, so only a request that is known to be quick may.
pub(super) fn note_stall(
    requests: &mut [Request],
    open: &Transaction,
    is_quick: impl Fn(&[u8]) -> bool,
) -> bool {
    let places = places(requests, open.has_effect());
    let commits_open = open.is_open() && {
        let mut ends = requests
            .iter()
            .filter(|it| !it.is_hidden())
            .map(|it| it.kind);
        ends.find(|kind| matches!(kind, Kind::Exec | Kind::Discard | Kind::Reset))
            == Some(Kind::Exec)
    };
    let mut is_suspect = commits_open && !open.log().iter().all(|(_, it)| is_quick(it));
    for (request, place) in requests.iter_mut().zip(places) {
        let may_have_run = match place {
            Place::Alone => touches_data(request.kind),
            Place::Queued | Place::Commits { .. } => true,
            Place::Opens | Place::Uncommitted => false,
        };
        if may_have_run && !request.is_hidden() {
            request.stalls += 1;
            is_suspect |= request.stalls > STALLS_MAX || !is_quick(&request.bytes);
        }
    }
    is_suspect
}

/// Judges the requests whose link broke, now that their node proves to have died. One of them may
/// have used up its memory. A node that was answering until the end was more likely killed from
/// outside, so then all of them get one more chance.
pub(super) fn note_death(requests: &mut [Request], open: &Transaction, commands: &CommandTable) {
    let was_silent = (requests.iter()).any(|it| it.broken == Some(Break::AfterSilence));
    if note_stall(requests, open, |it| !was_silent || commands.is_quick(it)) {
        settle_all(requests, open.has_effect());
        for request in requests {
            request.is_doubted &= request.form == Form::Whole;
        }
    }
}

/// The requests are about to be queued again. One that has had too many attempts is in doubt
/// instead. Returns false if that may have changed the connection, so that the client must go.
pub(in crate::proxy::session) fn count_attempt(
    requests: &mut [Request],
    metrics: &ProxyMetrics,
) -> bool {
    let mut may_go_on = true;
    for request in requests.iter_mut().filter(|it| !it.is_hidden()) {
        request.held_since = None;
        // A pop may wait through any number of failovers.
        request.attempts += u8::from(!request.kind.blocks());
        match request.form {
            Form::Whole if request.attempts <= ATTEMPTS_MAX => metrics.resent.inc(),
            Form::Whole if !request.kind.is_shareable() => may_go_on = false,
            Form::Whole | Form::LastPiece => request.form = Form::Settled(Settlement::InDoubt),
            _ => {}
        }
        request.is_doubted &= request.form == Form::Whole;
    }
    may_go_on
}

/// Like `settle`, even if none of them has an effect.
pub(super) fn settle_all(requests: &mut [Request], open: Option<bool>) {
    let places = places(requests, open);
    for (request, place) in requests
        .iter_mut()
        .zip(places)
        .filter(|(request, _)| !request.is_hidden())
    {
        request.form = Form::Settled(match place {
            Place::Opens => Settlement::Ok,
            Place::Queued => Settlement::Queued,
            Place::Commits { .. } => Settlement::InDoubt,
            Place::Alone if touches_data(request.kind) => Settlement::InDoubt,
            Place::Alone | Place::Uncommitted => continue,
        });
    }
}

/// Blocking pops are left out, because they are always sent again.
fn touches_data(kind: Kind) -> bool {
    kind.is_provable() || kind.has_effect() && kind != Kind::Blocking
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
            Form::Settled(Settlement::Ok) => 'O',
            Form::Settled(Settlement::Queued) => 'Q',
            Form::Settled(Settlement::InDoubt) => '?',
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
