//! Keeps replies in order while some are withheld until replicas have the write.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use bytes::{Buf, Bytes, BytesMut};

use crate::proxy::buffer::Outbox;
use crate::proxy::command::Kind;
use crate::proxy::limits::QUEUED_BYTES_MAX;
use crate::proxy::receipts::Receipt;
use crate::proxy::session::action::Ticket;
use crate::proxy::session::request::Request;

/// What keeps a reply from its client.
#[derive(Clone, Copy)]
pub(super) enum Gate {
    /// Only the replies before it.
    Turn,
    /// It is MULTI's. If EXEC's comes before it is written, the transaction can be taken back whole.
    Exec,
    Replicas {
        receipt: Option<Receipt>,
        is_item: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    Awaits(Ticket),
    /// It is the reply to MULTI or a queued command, and stands whatever becomes of EXEC's.
    Precedes(Ticket),
    /// It only waits for its turn.
    Cleared,
    Unconfirmed,
}

impl Fate {
    fn ticket(self) -> Option<Ticket> {
        match self {
            Self::Awaits(ticket) | Self::Precedes(ticket) => Some(ticket),
            Self::Cleared | Self::Unconfirmed => None,
        }
    }
}

struct Withheld {
    reply: Bytes,
    fate: Fate,
    /// It is delivered even if unconfirmed, since an item that comes again is better than a lost one.
    is_item: bool,
}

impl Withheld {
    fn decide(&mut self, confirmed: bool) {
        self.fate = match self.fate {
            Fate::Awaits(_) if !confirmed => Fate::Unconfirmed,
            Fate::Awaits(_) | Fate::Precedes(_) => Fate::Cleared,
            decided => decided,
        };
    }

    fn weight(&self) -> usize {
        self.reply.len() + size_of::<Self>()
    }
}

/// Too few replicas have the write that the next reply would acknowledge.
pub(super) struct Unconfirmed;

#[derive(Default)]
pub(in crate::proxy::session) struct Output {
    withheld: VecDeque<Withheld>,
    withheld_weight: usize,
    /// The requests of the newest withheld replies, as far back as each of them could run again.
    requests: VecDeque<Request>,
    requests_weight: usize,
    /// The newest ticket that a reply awaits, and those that the driver has not been given.
    issued: Ticket,
    unasked: VecDeque<(Ticket, Option<Receipt>)>,
    /// The client cannot be written to. What it has sent still runs, as it would on Redis.
    is_discarding: bool,
}

impl Output {
    #[inline]
    pub fn withheld_weight(&self) -> usize {
        self.withheld_weight
    }

    #[inline]
    pub fn is_withholding(&self) -> bool {
        !self.withheld.is_empty()
    }

    #[inline]
    pub fn is_discarding(&self) -> bool {
        self.is_discarding
    }

    #[inline]
    pub(super) fn push(&mut self, reply: &Bytes, outbox: &mut Outbox) {
        if self.is_withholding() {
            self.forget_requests();
            self.keep(reply, Fate::Cleared, false);
        } else if !self.is_discarding() {
            outbox.push(reply);
        }
    }

    /// Moves replies from the front of `input`.
    #[inline]
    pub(super) fn take_from(&mut self, input: &mut BytesMut, length: usize, outbox: &mut Outbox) {
        debug_assert!(
            !self.is_withholding(),
            "they would overtake a withheld reply"
        );
        if self.is_discarding() {
            input.advance(length);
        } else {
            outbox.take_from(input, length);
        }
    }

    /// Takes Redis's reply to a request, and the request itself if it could run again.
    #[inline]
    pub(super) fn answer(
        &mut self,
        reply: &Bytes,
        gate: Gate,
        request: Option<Request>,
        outbox: &mut Outbox,
    ) {
        match gate {
            _ if self.is_discarding() => return,
            Gate::Turn if !self.is_withholding() => return outbox.push(reply),
            Gate::Turn | Gate::Exec => self.keep(reply, Fate::Cleared, false),
            Gate::Replicas { receipt, is_item } => {
                let ticket = self.ticket_for(receipt);
                if request.as_ref().is_some_and(|it| it.kind == Kind::Exec)
                    && !self.bind_transaction(ticket)
                {
                    self.keep(reply, Fate::Awaits(ticket), is_item);
                    return self.forget_requests();
                }
                self.keep(reply, Fate::Awaits(ticket), is_item);
            }
        }
        match request {
            Some(request) => self.keep_request(request),
            None => self.forget_requests(),
        }
    }

    /// The oldest ticket that the driver has not been given.
    #[inline]
    pub(super) fn poll_ticket(&mut self) -> Option<(Ticket, Option<Receipt>)> {
        self.unasked.pop_front()
    }

    #[inline]
    pub(super) fn decide(&mut self, ticket: Ticket, confirmed: bool) {
        for withheld in &mut self.withheld {
            match withheld.fate.ticket() {
                Some(later) if later > ticket => return,
                Some(own) if own == ticket => withheld.decide(confirmed),
                _ => {}
            }
        }
    }

    /// Decides against every reply that still awaits a confirmation, whatever that will say.
    pub(super) fn doubt_all(&mut self) {
        self.withheld.iter_mut().for_each(|it| it.decide(false));
    }

    pub fn withholds_item(&self) -> bool {
        self.withheld.iter().any(|it| it.is_item)
    }

    /// The client is about to be closed. Gives up waiting as far as its last item, which would be lost.
    pub(super) fn release_items(&mut self) {
        let count = self.withheld.iter().rposition(|it| it.is_item);
        let released = self.withheld.range_mut(..count.map_or(0, |last| last + 1));
        released.for_each(|it| it.decide(false));
    }

    pub(super) fn oldest_awaited(&self) -> Option<Ticket> {
        self.withheld.iter().find_map(|it| it.fate.ticket())
    }

    pub fn awaited_tickets(&self) -> Option<RangeInclusive<u64>> {
        Some(self.oldest_awaited()?.0..=self.issued.0)
    }

    pub(super) fn requests(&self) -> impl Iterator<Item = &Request> {
        self.requests.iter()
    }

    /// Drops the replies from the ticket's first on, and returns their requests, if it has them all.
    pub(super) fn take_back(&mut self, ticket: Ticket) -> Option<Vec<Request>> {
        let first = (self.withheld.iter()).position(|it| it.fate.ticket() == Some(ticket))?;
        let kept = (self.requests.len()).checked_sub(self.withheld.len() - first)?;
        let requests: Vec<_> = self.requests.drain(kept..).collect();
        self.requests_weight -= requests.iter().map(Request::weight).sum::<usize>();
        self.withheld_weight -= (self.withheld.drain(first..))
            .map(|it| it.weight())
            .sum::<usize>();
        Some(requests)
    }

    /// Something has happened that cannot be taken back, and so neither can what came before it.
    #[inline]
    pub(super) fn forget_requests(&mut self) {
        self.requests.clear();
        self.requests_weight = 0;
    }

    /// Takes the oldest withheld reply, once its fate is known.
    #[inline]
    pub(super) fn pop_decided(&mut self) -> Option<Result<Bytes, Unconfirmed>> {
        let next = (self.withheld).pop_front_if(|next| next.fate.ticket().is_none())?;
        self.withheld_weight -= next.weight();
        if self.requests.len() > self.withheld.len() {
            self.forget_oldest_request();
        }
        Some(match next.fate {
            Fate::Unconfirmed if !next.is_item => Err(Unconfirmed),
            _ => Ok(next.reply),
        })
    }

    pub(super) fn drop_withheld(&mut self) {
        self.withheld = VecDeque::new();
        self.withheld_weight = 0;
        self.forget_requests();
    }

    /// Drops this and all later output.
    pub(super) fn discard(&mut self, outbox: &mut Outbox) {
        self.drop_withheld();
        self.is_discarding = true;
        outbox.clear();
    }

    pub(super) fn trim(&mut self) {
        self.withheld.shrink_to_fit();
        self.requests.shrink_to_fit();
        self.unasked.shrink_to_fit();
    }

    /// A reply never joins a ticket that the driver already has, because that confirmation may have
    /// begun before this write ran.
    #[inline]
    fn ticket_for(&mut self, receipt: Option<Receipt>) -> Ticket {
        if self.unasked.back().is_none_or(|(_, last)| *last != receipt) {
            self.issued = Ticket(self.issued.0 + 1);
            self.unasked.push_back((self.issued, receipt));
        }
        self.issued
    }

    /// Makes the replies since MULTI's wait with EXEC's. Returns false if some have left already.
    fn bind_transaction(&mut self, ticket: Ticket) -> bool {
        let multi = (self.requests.iter().rev()).position(|it| it.kind == Kind::Multi);
        let replies = self.withheld.iter_mut().rev();
        for withheld in replies.take(multi.map_or(0, |position| position + 1)) {
            withheld.fate = Fate::Precedes(ticket);
        }
        multi.is_some()
    }

    #[inline]
    fn keep_request(&mut self, request: Request) {
        self.requests_weight += request.weight();
        self.requests.push_back(request);
        while self.requests_weight > QUEUED_BYTES_MAX && self.requests.len() > 1 {
            self.forget_oldest_request();
        }
    }

    #[inline]
    fn forget_oldest_request(&mut self) {
        self.requests_weight -= self.requests.pop_front().map_or(0, |it| it.weight());
    }

    fn keep(&mut self, reply: &Bytes, fate: Fate, is_item: bool) {
        let reply = reply.clone();
        let withheld = Withheld {
            reply,
            fate,
            is_item,
        };
        self.withheld_weight += withheld.weight();
        self.withheld.push_back(withheld);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proxy::session::request::Form;

    const WRITE: Gate = Gate::Replicas {
        receipt: None,
        is_item: false,
    };

    fn answer(output: &mut Output, reply: &'static str, gate: Gate, kind: Option<Kind>) {
        let request = kind.map(|kind| Request::new(reply.into(), kind, Form::Whole));
        output.answer(&reply.into(), gate, request, &mut Outbox::default());
    }

    fn write(output: &mut Output, reply: &'static str, kind: Kind) -> Ticket {
        answer(output, reply, WRITE, Some(kind));
        output.poll_ticket().unwrap().0
    }

    fn released(output: &mut Output) -> Vec<Option<Bytes>> {
        std::iter::from_fn(|| output.pop_decided().map(Result::ok)).collect()
    }

    #[test]
    fn replies_leave_in_order_whichever_confirmation_comes_first() {
        let mut output = Output::default();
        let first = write(&mut output, "first", Kind::Write);
        answer(&mut output, "read", Gate::Turn, None);
        let second = write(&mut output, "second", Kind::Write);
        assert_eq!(output.poll_ticket(), None);

        output.decide(second, true);
        assert!(output.pop_decided().is_none());
        output.decide(first, false);
        let expected = [None, Some("read".into()), Some("second".into())];
        assert_eq!(released(&mut output), expected);
        assert_eq!((output.withheld_weight(), output.requests_weight), (0, 0));
    }

    #[test]
    fn a_later_confirmation_does_not_lift_a_doubt() {
        let mut output = Output::default();
        let ticket = write(&mut output, "lost", Kind::Write);
        output.doubt_all();
        output.decide(ticket, true);
        assert_eq!(released(&mut output), [None]);
    }

    #[test]
    fn a_reply_is_taken_back_only_with_all_that_follow_it() {
        let mut output = Output::default();
        let first = write(&mut output, "first", Kind::Write);
        answer(&mut output, "select", Gate::Turn, None);
        let second = write(&mut output, "second", Kind::Write);
        answer(&mut output, "read", Gate::Turn, Some(Kind::Read));
        assert!(output.take_back(first).is_none());
        let requests = output.take_back(second).unwrap();
        assert!(requests.iter().map(|it| &it.bytes).eq(["second", "read"]));
        output.decide(first, true);
        assert_eq!(released(&mut output).len(), 2);
    }

    #[test]
    fn a_transaction_is_taken_back_whole_or_not_at_all() {
        for has_multi_left in [false, true] {
            let mut output = Output::default();
            answer(&mut output, "multi", Gate::Exec, Some(Kind::Multi));
            if has_multi_left {
                released(&mut output);
            }
            answer(&mut output, "queued", Gate::Turn, Some(Kind::Write));
            let ticket = write(&mut output, "exec", Kind::Exec);
            let count = output.take_back(ticket).map(|requests| requests.len());
            assert_eq!(count, (!has_multi_left).then_some(3));
        }
    }

    #[test]
    fn an_item_is_released_with_all_that_is_ahead_of_it() {
        let mut output = Output::default();
        let item = Gate::Replicas {
            receipt: None,
            is_item: true,
        };
        for (reply, gate) in [("before", WRITE), ("item", item), ("after", WRITE)] {
            answer(&mut output, reply, gate, None);
        }
        output.release_items();
        assert_eq!(released(&mut output), [None, Some("item".into())]);
    }
}
