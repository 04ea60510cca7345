//! Whose turn is due among one table's sockets: now, after the next poll, or at a time.

use std::collections::{BTreeSet, VecDeque};

use slotmap::SecondaryMap;

use crate::proxy::backend::ClientId;
use crate::proxy::multiplexer::SocketOf;
use crate::proxy::session::{LinkId, Time};

#[derive(Default)]
struct Entry {
    is_due: bool,
    /// The earliest time that it has asked for. It asks again for any other in that turn.
    alarm: Option<Time>,
}

#[derive(Default)]
pub(super) struct Agenda {
    clients: SecondaryMap<ClientId, Entry>,
    links: SecondaryMap<LinkId, Entry>,
    due: VecDeque<SocketOf>,
    postponed: Vec<SocketOf>,
    alarms: BTreeSet<(Time, SocketOf)>,
    /// The time of the latest `ring`, which stands in for a clock.
    rang_at: Time,
    /// The time that the timer was last given.
    timer_at: Option<Time>,
    is_timer_late: bool,
}

impl Agenda {
    /// A new socket has a turn at once.
    pub fn add(&mut self, socket: SocketOf) {
        match socket {
            SocketOf::Client(id) => self.clients.insert(id, Entry::default()),
            SocketOf::Link(id, ()) => self.links.insert(id, Entry::default()),
        };
        self.schedule(socket);
    }

    pub fn remove(&mut self, socket: SocketOf) {
        let entry = match socket {
            SocketOf::Client(id) => self.clients.remove(id),
            SocketOf::Link(id, ()) => self.links.remove(id),
        };
        if let Some(alarm) = entry.and_then(|entry| entry.alarm) {
            self.alarms.remove(&(alarm, socket));
        }
    }

    #[inline]
    pub fn schedule(&mut self, socket: SocketOf) {
        if (self.entry(socket)).is_some_and(|it| !std::mem::replace(&mut it.is_due, true)) {
            self.due.push_back(socket);
        }
    }

    /// Gives `socket` a turn after the loop has polled again, and those that it finds have had theirs.
    #[inline]
    pub fn postpone(&mut self, socket: SocketOf) {
        if (self.entry(socket)).is_some_and(|it| !std::mem::replace(&mut it.is_due, true)) {
            self.postponed.push(socket);
        }
    }

    /// Call after each poll.
    pub fn resume_postponed(&mut self) {
        self.due.extend(self.postponed.drain(..));
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.due.is_empty() && self.postponed.is_empty()
    }

    pub fn due(&self) -> usize {
        self.due.len()
    }

    /// It may have been removed since it became due.
    #[inline]
    pub fn next(&mut self) -> Option<SocketOf> {
        let socket = self.due.pop_front()?;
        if let Some(entry) = self.entry(socket) {
            entry.is_due = false;
        }
        Some(socket)
    }

    /// Whether `deadline` is known to have passed. If not, `socket` has a turn when it does.
    #[inline]
    pub fn has_passed(&mut self, deadline: Time, socket: SocketOf) -> bool {
        let has_passed = deadline <= self.rang_at;
        let is_earliest = |entry: &&mut Entry| entry.alarm.is_none_or(|alarm| deadline < alarm);
        if !has_passed && let Some(entry) = self.entry(socket).filter(is_earliest) {
            if let Some(later) = entry.alarm.replace(deadline) {
                self.alarms.remove(&(later, socket));
            }
            self.alarms.insert((deadline, socket));
            self.is_timer_late |= self.timer_at.is_none_or(|at| deadline < at);
        }
        has_passed
    }

    /// When to call `ring`. Ask again after that, and when `take_timer_late` says so.
    pub fn poll_timeout(&mut self) -> Option<Time> {
        // A timer whose alarm was removed runs out, or short connections would each set it anew.
        let first = self.alarms.first().map(|(alarm, _)| *alarm);
        self.timer_at = first.into_iter().chain(self.timer_at).min();
        self.timer_at
    }

    #[inline]
    pub fn take_timer_late(&mut self) -> bool {
        std::mem::take(&mut self.is_timer_late)
    }

    pub fn ring(&mut self, now: Time) {
        (self.rang_at, self.timer_at) = (now, None);
        while let Some(&(alarm, socket)) = self.alarms.first().filter(|(at, _)| *at <= now) {
            self.alarms.remove(&(alarm, socket));
            if let Some(entry) = self.entry(socket) {
                entry.alarm = None;
            }
            self.schedule(socket);
        }
    }

    #[inline]
    fn entry(&mut self, socket: SocketOf) -> Option<&mut Entry> {
        match socket {
            SocketOf::Client(id) => self.clients.get_mut(id),
            SocketOf::Link(id, ()) => self.links.get_mut(id),
        }
    }
}

#[cfg(test)]
mod tests {
    use slotmap::SlotMap;

    use super::*;

    fn agenda_of_two() -> (Agenda, [SocketOf; 2]) {
        let (mut agenda, mut ids) = (Agenda::default(), SlotMap::<ClientId, ()>::with_key());
        let sockets = [(); 2].map(|()| SocketOf::Client(ids.insert(())));
        sockets.iter().for_each(|socket| agenda.add(*socket));
        assert_eq!(turns(&mut agenda), sockets);
        (agenda, sockets)
    }

    fn turns(agenda: &mut Agenda) -> Vec<SocketOf> {
        std::iter::from_fn(|| agenda.next()).collect()
    }

    #[test]
    fn a_postponed_socket_has_one_turn_after_the_others() {
        let (mut agenda, [first, second]) = agenda_of_two();
        agenda.postpone(first);
        for socket in [first, second, second] {
            agenda.schedule(socket);
        }
        agenda.resume_postponed();
        assert_eq!(turns(&mut agenda), [second, first]);
        assert!(agenda.is_empty());
    }

    #[test]
    fn the_earliest_alarm_rings_and_only_that_moves_the_timer() {
        let ((mut agenda, [first, second]), at) = (agenda_of_two(), Time::from_secs);
        for (deadline, socket, moves) in [(5, first, true), (9, second, false), (3, first, true)] {
            assert!(!agenda.has_passed(at(deadline), socket));
            assert_eq!(agenda.take_timer_late(), moves);
            agenda.poll_timeout();
        }
        assert_eq!(agenda.poll_timeout(), Some(at(3)));
        agenda.ring(at(4));
        assert_eq!(turns(&mut agenda), [first]);
        assert!(agenda.has_passed(at(3), first));
        agenda.remove(second);
        assert_eq!(agenda.poll_timeout(), None);
    }
}
