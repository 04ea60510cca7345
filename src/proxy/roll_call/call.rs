//! What one worker says on the rolls, and what its clients must wait for.

use std::time::Duration;

use bytes::Bytes;

use super::notice::Notice;
use super::presence::Presence;
use super::rolls::{Roll, Rolls};
use super::tally::Tally;
use crate::config::Address;
use crate::findings::{Finding, writes};
use crate::metrics::proxy::{Gap, ProxyMetrics};
use crate::proxy::exchanges::{ExchangeId, ExchangeOwner, Exchanges};
use crate::proxy::session::{Embargo, Time};
use crate::route::{Route, Target};

/// How long another worker gets to stop using a master that has stepped down. It must end well
/// before that master's links are closed.
const LEAVING_MAX: Duration = Duration::from_millis(500);
/// How long another worker gets to show that it knows of the new master. Its host may be dead.
const SILENCE_MAX: Duration = Duration::from_secs(1);
/// How long its subscribers then get to arrive. Ten thousand take seconds.
const MOVING_MAX: Duration = Duration::from_secs(5);
const POLL_PAUSE_MIN: Duration = Duration::from_millis(1);
const POLL_PAUSE_MAX: Duration = Duration::from_millis(20);
/// For how many sweeps a missing right is reported. It is tried again before that ends.
const SWEEPS_REPORTED: u8 = 70;

/// The move to one new master.
struct Move {
    since: Time,
    embargo: Embargo,
    tally: Tally,
    next_poll: Time,
}

/// After any call, drain `poll_due` and the `exchanges`.
pub(crate) struct RollCall {
    /// What this worker's clients are, and so its entries on every node but the master.
    own: Rolls,
    master: Option<Address>,
    presence: Presence,
    notice: Notice,
    under_way: Option<Move>,
    exchanges: Exchanges,
    /// For how many more sweeps a refusal is reported.
    refused_for: u8,
    timeout: Option<Time>,
    is_newly_due: bool,
}

impl Default for RollCall {
    fn default() -> Self {
        Self {
            own: Rolls::new(),
            master: None,
            presence: Presence::default(),
            notice: Notice::default(),
            under_way: None,
            exchanges: Exchanges::new(ExchangeOwner::RollCall),
            refused_for: 0,
            timeout: None,
            is_newly_due: false,
        }
    }
}

impl RollCall {
    /// Whether `handle_timeout` needs to be told what the clients are doing.
    pub fn is_under_way(&self) -> bool {
        self.under_way.is_some() || self.notice.is_finishing()
    }

    pub fn embargo(&self) -> Embargo {
        Embargo {
            watches: self.notice.holds_watches(),
            ..(self.under_way.as_ref()).map_or_else(Embargo::default, |it| it.embargo)
        }
    }

    /// A client belongs on this roll.
    #[inline]
    pub fn note_client(&mut self, roll: Roll) {
        let is_new = match roll {
            Roll::Watchers => self.notice.note_watcher(),
            _ => self.own.insert(roll),
        };
        if is_new {
            self.make_due();
        }
    }

    pub fn handle_route(&mut self, route: &Route) {
        if let Target::Serve(node) = &route.target {
            self.master = Some(node.address.clone());
        }
        self.note_nodes(&route.replicas);
    }

    /// The route's master has replaced another. `is_planned` says that the other still answers.
    pub fn begin(&mut self, is_planned: bool, now: Time) {
        self.end();
        self.notice.end();
        let embargo = Embargo {
            subscriptions: is_planned,
            messages: true,
            writes: true,
            watches: false,
        };
        self.under_way = self.master.clone().map(|master| Move {
            since: now,
            embargo,
            tally: Tally::new(master),
            next_poll: now,
        });
    }

    /// `unmoved` has the rolls on which this worker still belongs, while `is_under_way`.
    pub fn handle_timeout(&mut self, now: Time, mut unmoved: Rolls, metrics: &ProxyMetrics) {
        self.notice.advance(now, unmoved.remove(&Roll::Watchers));
        let news = (self.presence).read(self.master.as_ref(), &mut self.exchanges);
        if news.has_notice {
            self.notice.hear(now);
        }
        if unmoved.contains(&Roll::Subscribers) {
            unmoved.insert(Roll::Moving);
        }
        let mut is_refused = news.is_refused;
        if let Some(under_way) = &mut self.under_way {
            is_refused |= under_way.tally.read(&mut self.exchanges);
            if !under_way.advance(now, &unmoved, &mut self.exchanges, metrics) {
                self.end();
            }
        }
        if self.under_way.is_none() {
            unmoved.clear();
        }
        unmoved.extend(self.notice.is_on_roll().then_some(Roll::Watchers));
        let wanted = |address: &Address| match Some(address) == self.master.as_ref() {
            true => &unmoved,
            false => &self.own,
        };
        self.presence.enter(wanted, &mut self.exchanges);
        if is_refused {
            self.refused_for = SWEEPS_REPORTED;
        }
        let next_poll = self.under_way.as_ref().map(|it| it.next_poll);
        self.timeout = next_poll.into_iter().chain(self.notice.timeout(now)).min();
    }

    /// Housekeeping, about once a second while a master is served. `own` has the rolls on which the
    /// present clients belong.
    pub fn sweep(&mut self, own: Rolls, replicas: &[Address]) {
        // A client that comes for a moment must not cost a connection to each replica.
        self.own.retain(|roll| *roll == Roll::Clients);
        self.own.extend(own);
        self.refused_for = self.refused_for.saturating_sub(1);
        self.presence.sweep(&mut self.exchanges);
        self.note_nodes(replicas);
    }

    /// Closes every connection, because the master is no longer served.
    pub fn abandon(&mut self) {
        self.end();
        self.presence.close(&mut self.exchanges);
    }

    pub fn finding(&self) -> Option<Finding> {
        (self.refused_for > 0).then(writes::roll_call_forbidden)
    }

    fn note_nodes(&mut self, replicas: &[Address]) {
        (replicas.iter().chain(&self.master)).for_each(|it| self.presence.note_node(it));
        self.make_due();
    }

    fn end(&mut self) {
        if let Some(mut ended) = self.under_way.take() {
            ended.tally.close(&mut self.exchanges);
        }
    }
}

/// The proxy's own connections, and the driver.
impl RollCall {
    #[inline]
    pub fn exchanges(&mut self) -> &mut Exchanges {
        &mut self.exchanges
    }

    pub fn handle_reply(&mut self, id: ExchangeId, reply: Bytes) {
        self.exchanges.note_reply(id, reply);
        self.make_due();
    }

    pub fn handle_loss(&mut self, id: ExchangeId) {
        self.exchanges.note_loss(id);
        self.make_due();
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        self.timeout
    }

    /// Whether `poll_timeout` has become earlier, other than by `handle_timeout`.
    #[inline]
    pub fn poll_due(&mut self) -> bool {
        std::mem::take(&mut self.is_newly_due)
    }

    fn make_due(&mut self) {
        self.is_newly_due |= self.timeout.replace(Time::ZERO) != Some(Time::ZERO);
    }
}

impl Move {
    /// Lifts what nobody needs any more, or has waited long enough. Returns false at the move's end.
    fn advance(
        &mut self,
        now: Time,
        unmoved: &Rolls,
        exchanges: &mut Exchanges,
        metrics: &ProxyMetrics,
    ) -> bool {
        let (age, before) = (now - self.since, self.embargo);
        let is_left = |roll| unmoved.contains(&roll) || self.tally.left().contains(&roll);
        let awaits = |roll, limit| is_left(roll) && age < limit;
        let embargo = &mut self.embargo;
        embargo.subscriptions &= awaits(Roll::Clients, LEAVING_MAX);
        embargo.writes &= awaits(Roll::Keyspace, SILENCE_MAX);
        // A worker that still uses the old master may yet get its first subscriber there.
        embargo.messages &= embargo.subscriptions
            || awaits(Roll::Subscribers, SILENCE_MAX)
            || awaits(Roll::Moving, MOVING_MAX);
        let has_given_up = before.subscriptions && !embargo.subscriptions && is_left(Roll::Clients)
            || before.messages && !embargo.messages && is_left(Roll::Subscribers)
            || before.writes && !embargo.writes && is_left(Roll::Keyspace);
        if has_given_up {
            metrics.gaps(Gap::Late).inc();
        }
        let is_waiting = self.embargo != Embargo::default();
        if now >= self.next_poll {
            self.next_poll = now + (age / 8).clamp(POLL_PAUSE_MIN, POLL_PAUSE_MAX);
            if is_waiting {
                self.tally.ask(exchanges);
            }
        }
        is_waiting || !unmoved.is_empty() && age < MOVING_MAX
    }
}
