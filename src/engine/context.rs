//! What all of one engine's groups share: the time, this voter's identity and the outbox.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::command::Command;
use super::event::{Event, EventMaster, Notice, ProcessEvent};
use super::id::Id;
use super::introduction::Introduction;
use super::time::Time;
use crate::config::Address;
use crate::route::Route;

/// Names one connection. A reconnection gets a new id, so a late reply cannot be mistaken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct LinkId {
    pub(super) group: u32,
    pub(super) serial: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FarEnd {
    Node,
    Peer,
    /// The address in a hello, which any app can publish. It gets the voters' password only if it
    /// first proves that it has it.
    Applicant,
}

/// What the engine wants done, in this order.
#[derive(Debug)]
pub(crate) enum Action {
    /// Answer with `Input::Opened` once the far end has replied to the handshake.
    Connect {
        link: LinkId,
        master: Arc<str>,
        address: Address,
        remote: FarEnd,
    },
    Send(LinkId, Command),
    Close(LinkId),
    /// Find out what the node's ACL denies and whether it saves, and tell `Engine::handle_audit`.
    Audit {
        master: Arc<str>,
        address: Address,
    },
    Route {
        master: Arc<str>,
        route: Route,
    },
    Event(Notice),
}

/// This process's place among the voters.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Membership {
    pub observer: bool,
    /// Where the Sentinel port listens. It has no host if that is a wildcard.
    pub bound_host: Option<String>,
    pub bound_port: u16,
    pub introduction: Introduction,
    /// If not empty, exactly these are the voters.
    pub peers: Vec<Address>,
}

impl Membership {
    pub fn voter_at(address: &Address) -> Self {
        Self {
            observer: false,
            bound_host: Some(address.host().to_owned())
                .filter(|_| address.ip().is_none_or(|ip| !ip.is_unspecified())),
            bound_port: address.port(),
            introduction: Introduction::default(),
            peers: Vec::new(),
        }
    }

    /// Where peers reach this voter. With no host set, that is the `local` end of a link to them.
    pub(super) fn address(&self, local: Option<&Address>) -> Option<Address> {
        let Introduction { host, port, .. } = &self.introduction;
        let host = Some(host.as_str()).filter(|host| !host.is_empty());
        let host = host
            .or(self.bound_host.as_deref())
            .or(local.map(Address::host))?;
        Some(Address::new(
            host,
            if *port == 0 { self.bound_port } else { *port },
        ))
    }
}

pub(super) struct Context {
    pub now: Time,
    /// Unix time when the engine started. It serves only to carry a deadline over a restart.
    pub started_at: Duration,
    pub id: Id,
    pub membership: Membership,
    pub current_epoch: u64,
    pub random: fastrand::Rng,
    pub actions: VecDeque<Action>,
    /// The earliest moment for which the group that is being advanced has asked.
    pub wake_at: Time,
    /// Counts the writes of the state file that have been asked for.
    pub revision: u64,
    pub saved_revision: u64,
    pub disk_error: Option<String>,
    /// The status has changed in a way that peers or operators must see at once.
    pub news: bool,
    /// After a stall, nothing is started until every probe has had time to come back.
    pub tilt_until: Option<Time>,
    links_made: u64,
}

impl Context {
    pub fn new(
        id: Id,
        membership: Membership,
        current_epoch: u64,
        started_at: Duration,
        seed: u64,
    ) -> Self {
        Self {
            now: Time::ZERO,
            started_at,
            id,
            membership,
            current_epoch,
            random: fastrand::Rng::with_seed(seed),
            actions: VecDeque::new(),
            wake_at: Time::MAX,
            revision: 1,
            saved_revision: 0,
            disk_error: None,
            news: true,
            tilt_until: None,
            links_made: 0,
        }
    }

    /// Whether `moment` has come. If not, the engine is woken then: this is the only timer.
    pub fn reached(&mut self, moment: Time) -> bool {
        if moment > self.now {
            self.wake_at = self.wake_at.min(moment);
        }
        moment <= self.now
    }

    /// Whether `length` has passed since `since`. False if that is `None`.
    pub fn lasted(&mut self, since: Option<Time>, length: Duration) -> bool {
        since.is_some_and(|since| self.reached(since + length))
    }

    /// The start of the last `length` of time.
    pub fn ago(&self, length: Duration) -> Time {
        self.now.saturating_sub(length)
    }

    /// Has the state file written again. Returns the revision that will have the present state.
    pub fn ask_for_write(&mut self) -> u64 {
        self.news = true;
        self.revision += 1;
        self.revision
    }

    pub fn new_link(&mut self, group: u32) -> LinkId {
        self.links_made += 1;
        let serial = self.links_made;
        LinkId { group, serial }
    }

    /// No honest voter is a trillion elections ahead, and following one could use up the epochs.
    pub fn is_plausible(&self, epoch: u64) -> bool {
        epoch.saturating_sub(self.current_epoch) <= 1 << 40
    }

    pub fn adopt_epoch(&mut self, epoch: u64) {
        if epoch > self.current_epoch {
            self.current_epoch = epoch;
            self.announce(ProcessEvent::NewEpoch(epoch));
        }
    }

    pub fn announce(&mut self, event: ProcessEvent) {
        self.publish(event.into_notice());
    }

    pub fn emit(&mut self, subject: EventMaster, event: Event) {
        self.publish(event.into_notice(subject));
    }

    fn publish(&mut self, notice: Notice) {
        self.news = true;
        self.actions.push_back(Action::Event(notice));
    }
}
