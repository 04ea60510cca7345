//! Group commit for one node. One round runs at a time, so its cost is spread over all the writes
//! that have gathered meanwhile.

use std::time::Duration;

use super::exchanges::Exchanges;
use super::outcome::{Event, Waiter};
use super::round::{Contact, Context, Round, Standing};
use crate::proxy::backend::BackendId;
use crate::proxy::session::Time;

#[derive(Default)]
pub(super) struct Barrier {
    /// They wait for the next round, since the running one may have begun before their writes ran.
    gathered: Vec<Waiter>,
    gathered_since: Option<Time>,
    running: Option<(Round, Vec<Waiter>)>,
    contact: Contact,
}

impl Barrier {
    /// Returns whether it must be advanced for their sake.
    pub fn join(&mut self, waiters: impl IntoIterator<Item = Waiter>) -> bool {
        self.gathered.extend(waiters);
        self.gathered_since.is_none() && !self.gathered.is_empty()
    }

    pub fn handle_route(&mut self) {
        if let Some((round, _)) = &mut self.running {
            round.handle_route();
        }
    }

    /// Returns when to advance it again, unless it is idle.
    pub fn advance(
        &mut self,
        backend: BackendId,
        ack_timeout: Duration,
        cx: &mut Context,
    ) -> Option<Time> {
        if !self.gathered.is_empty() {
            self.gathered_since.get_or_insert(cx.now);
        }
        loop {
            let (round, waiters) = match &mut self.running {
                Some(running) => running,
                idle => {
                    let round = Round::new(backend, self.gathered_since.take()? + ack_timeout);
                    idle.insert((round, std::mem::take(&mut self.gathered)))
                }
            };
            let verdict = match round.advance(&mut self.contact, cx) {
                Standing::WaitsUntil(time) => return Some(time),
                Standing::Confirmed => Event::Confirmed,
                Standing::Unconfirmed => Event::Unconfirmed,
            };
            cx.events.extend(waiters.drain(..).map(verdict));
            self.running = None;
        }
    }

    pub fn close(&mut self, exchanges: &mut Exchanges) {
        self.contact.close(exchanges);
    }
}
