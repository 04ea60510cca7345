//! Keeps replies in order while some are withheld until replicas have the write.

use std::collections::VecDeque;

use bytes::{Buf, Bytes, BytesMut};

use super::action::Ticket;
use crate::proxy::buffer::Outbox;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    Awaits(Ticket),
    /// It only waits for its turn.
    Cleared,
    Unconfirmed,
}

struct Withheld {
    reply: Bytes,
    fate: Fate,
    /// It is delivered even if unconfirmed, since an item that comes again is better than a lost one.
    is_item: bool,
}

impl Withheld {
    fn weight(&self) -> usize {
        self.reply.len() + size_of::<Self>()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Delivery {
    #[default]
    Open,
    /// The client cannot be written to. What it has sent still runs, as it would on Redis.
    Discarding,
}

/// Too few replicas have the write that the next reply would acknowledge.
pub(super) struct Unconfirmed;

#[derive(Default)]
pub(super) struct Output {
    withheld: VecDeque<Withheld>,
    withheld_weight: usize,
    /// The newest ticket that a reply awaits, and the newest that the driver was given.
    issued: Ticket,
    handed_over: Ticket,
    delivery: Delivery,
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
        self.delivery == Delivery::Discarding
    }

    #[inline]
    pub fn push(&mut self, reply: &Bytes, outbox: &mut Outbox) {
        if self.is_withholding() {
            self.keep(reply, Fate::Cleared, false);
        } else if !self.is_discarding() {
            outbox.push(reply);
        }
    }

    /// Moves replies from the front of `input`.
    #[inline]
    pub fn take_from(&mut self, input: &mut BytesMut, length: usize, outbox: &mut Outbox) {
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

    /// Keeps a write's reply back. It never joins a ticket that the driver already has, because
    /// that confirmation may have begun before this write ran.
    pub fn withhold(&mut self, reply: &Bytes, is_item: bool) -> Option<Ticket> {
        (!self.is_discarding()).then(|| {
            self.issued = Ticket(self.handed_over.0 + 1);
            self.keep(reply, Fate::Awaits(self.issued), is_item);
            self.issued
        })
    }

    /// The ticket of the replies withheld since the last call.
    #[inline]
    pub fn poll_ticket(&mut self) -> Option<Ticket> {
        (self.issued > self.handed_over).then(|| {
            self.handed_over = self.issued;
            self.issued
        })
    }

    pub fn decide(&mut self, ticket: Ticket, confirmed: bool) {
        for withheld in &mut self.withheld {
            match withheld.fate {
                Fate::Awaits(later) if later > ticket => return,
                Fate::Awaits(own) if own == ticket && confirmed => withheld.fate = Fate::Cleared,
                Fate::Awaits(own) if own == ticket => withheld.fate = Fate::Unconfirmed,
                _ => {}
            }
        }
    }

    /// Decides against every reply that still awaits a confirmation, whatever that will say.
    pub fn doubt_all(&mut self) {
        for withheld in &mut self.withheld {
            if let Fate::Awaits(_) = withheld.fate {
                withheld.fate = Fate::Unconfirmed;
            }
        }
    }

    /// Takes the oldest withheld reply, once its fate is known.
    #[inline]
    pub fn pop_decided(&mut self) -> Option<Result<Bytes, Unconfirmed>> {
        let is_decided = |next: &mut Withheld| !matches!(next.fate, Fate::Awaits(_));
        let next = self.withheld.pop_front_if(is_decided)?;
        self.withheld_weight -= next.weight();
        Some(match next.fate {
            Fate::Unconfirmed if !next.is_item => Err(Unconfirmed),
            _ => Ok(next.reply),
        })
    }

    pub fn drop_withheld(&mut self) {
        self.withheld = VecDeque::new();
        self.withheld_weight = 0;
    }

    /// Drops this and all later output.
    pub fn discard(&mut self, outbox: &mut Outbox) {
        self.drop_withheld();
        self.delivery = Delivery::Discarding;
        outbox.clear();
    }

    pub fn trim(&mut self) {
        self.withheld.shrink_to_fit();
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

    #[test]
    fn replies_leave_in_order_whichever_confirmation_comes_first() {
        let (mut output, mut outbox) = (Output::default(), Outbox::default());
        output.withhold(&"first".into(), false);
        let first = output.poll_ticket().unwrap();
        output.push(&"read".into(), &mut outbox);
        output.withhold(&"second".into(), false);
        let second = output.poll_ticket().unwrap();
        assert_eq!((output.poll_ticket(), outbox.len()), (None, 0));

        output.decide(second, true);
        assert!(output.pop_decided().is_none());
        output.decide(first, false);
        let released: Vec<_> =
            std::iter::from_fn(|| output.pop_decided().map(Result::ok)).collect();
        assert_eq!(released, [None, Some("read".into()), Some("second".into())]);
        assert_eq!(output.withheld_weight(), 0);
    }

    #[test]
    fn a_later_confirmation_does_not_lift_a_doubt() {
        let mut output = Output::default();
        output.withhold(&"lost".into(), false);
        output.doubt_all();
        let ticket = output.poll_ticket().unwrap();
        output.decide(ticket, true);
        assert!(output.pop_decided().unwrap().is_err());
    }
}
