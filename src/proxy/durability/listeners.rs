//! A subscription to this worker's marks on each replica. It outlasts a change of master.
//!
//! A full copy brings a node writes whose marks are never heard, and takes away others whose marks
//! were. So for receipts a listener also turns tracking on. It reads no key, and the only
//! invalidation that it gets is the one for a flush, which is part of every full copy.

use super::complaints::{Complaints, SWEEPS_AFTER_REFUSAL};
use crate::config::Address;
use crate::findings::rights;
use crate::proxy::backend::Backend;
use crate::proxy::command::heading;
use crate::proxy::exchanges::{ExchangeId, Exchanges, run_id_in};
use crate::proxy::receipts::{HeardMarks, Mark, MarkChannel};
use crate::resp::{codec, view};

/// A replica may leave the route shortly before it comes back as the master.
const SWEEPS_UNWANTED_MAX: u8 = 10;

/// How far a listener has been opened. Up to `Subscribing`, each names the reply that is next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ListenerPhase {
    Closed,
    Greeting,
    Hello,
    Tracking,
    Subscribing,
    Listening,
    /// It is listening, and has been asked for `INFO replication`.
    Reporting,
}

struct MarkListener {
    address: Address,
    phase: ListenerPhase,
    exchange: Option<ExchangeId>,
    /// The run id of the process that it has reached.
    run_id: Option<String>,
    heard: HeardMarks,
    sees_copies: bool,
    /// While its node is an acknowledger, the first mark that was sent since it became one.
    counts_from: Option<u64>,
    /// After how many more sweeps it is opened anew.
    reopens_in: Option<u8>,
    /// For how many sweeps the route has not named its node.
    unwanted_for: Option<u8>,
}

pub(super) enum News {
    Mark(Mark),
    /// The reply to `ask_for_report`. It follows all marks that the node had by then.
    Report,
}

#[derive(Default)]
pub(super) struct MarkListeners {
    all: Vec<MarkListener>,
    /// The master hears its own marks, whether or not any replica has them.
    master_run_id: String,
    are_for_receipts: bool,
}

impl MarkListeners {
    /// Listens on the replicas of `master`. `next_mark` is the number of the next that is sent.
    pub fn follow(&mut self, master: &Backend, next_mark: u64, exchanges: &mut Exchanges) {
        if self.master_run_id != master.node().run_id {
            self.master_run_id.clone_from(&master.node().run_id);
            self.all.iter_mut().for_each(|it| it.counts_from = None);
        }
        let acknowledgers = || master.acknowledgers().iter().filter_map(|it| it.first());
        let successors = master.replicas().iter().filter(|_| self.are_for_receipts);
        let wanted: Vec<_> = acknowledgers().chain(successors).collect();
        for address in &wanted {
            if self.all.iter().all(|it| it.address != **address) {
                self.all.push(MarkListener::new(address));
            }
        }
        for listener in &mut self.all {
            let counts = acknowledgers().any(|address| *address == listener.address)
                && !listener.is_on(&self.master_run_id);
            listener.counts_from = counts.then(|| listener.counts_from.unwrap_or(next_mark));
            if !wanted.contains(&&listener.address) {
                listener.unwanted_for.get_or_insert(0);
            } else if listener.unwanted_for.take().is_some()
                && listener.phase == ListenerPhase::Closed
            {
                listener.open(exchanges);
            }
        }
    }

    /// A listener for receipts is opened with tracking, so a change closes those that are open.
    pub fn set_for_receipts(&mut self, are_for_receipts: bool, exchanges: &mut Exchanges) {
        if std::mem::replace(&mut self.are_for_receipts, are_for_receipts) != are_for_receipts {
            self.close_all(exchanges);
        }
    }

    /// Whether there are any, and they are for receipts.
    pub fn are_for_receipts(&self) -> bool {
        self.are_for_receipts && !self.all.is_empty()
    }

    #[inline]
    pub fn is_any_listening(&self) -> bool {
        self.all.iter().any(MarkListener::is_listening)
    }

    /// On how many acknowledgers a mark would be heard.
    #[inline]
    pub fn count_listening(&self) -> usize {
        let counts = |it: &&MarkListener| it.is_listening() && it.counts_from.is_some();
        self.all.iter().filter(counts).count()
    }

    /// How many acknowledgers have all that came before `mark` on its connection.
    #[inline]
    pub fn count_holders(&self, mark: Mark) -> usize {
        let holds = |listener: &&MarkListener| {
            listener.counts_from.is_some_and(|first| {
                let number = mark.number.max(first);
                listener.heard.has(Mark { number, ..mark })
            })
        };
        self.all.iter().filter(holds).count()
    }

    /// What has been heard on each node other than the master.
    pub fn heard(&self) -> impl Iterator<Item = &HeardMarks> {
        let replicas = (self.all.iter()).filter(|it| !it.is_on(&self.master_run_id));
        replicas.map(|it| &it.heard)
    }

    /// Asks the listener on the master, from when that was a replica. Returns false if there is
    /// none that would have noticed a full copy.
    pub fn ask_for_report(&mut self, exchanges: &mut Exchanges) -> bool {
        let witness = self
            .on_master()
            .filter(|it| it.is_listening() && it.sees_copies);
        let Some(listener) = witness else {
            return false;
        };
        if let (ListenerPhase::Listening, Some(id)) = (listener.phase, listener.exchange) {
            exchanges.send(id, [codec::command(&["INFO", "replication"])]);
            listener.phase = ListenerPhase::Reporting;
        }
        true
    }

    /// Closes the listener on the master, and returns what it has heard.
    pub fn leave_master(&mut self, exchanges: &mut Exchanges) -> HeardMarks {
        let listener = self.on_master();
        listener.map_or_else(HeardMarks::incomplete, |it| it.close(0, exchanges))
    }

    /// The listener that has this exchange.
    #[inline]
    pub fn find(&self, id: ExchangeId) -> Option<usize> {
        self.all.iter().position(|it| it.exchange == Some(id))
    }

    #[inline]
    pub fn handle_reply(
        &mut self,
        index: usize,
        reply: &[u8],
        channel: &MarkChannel,
        exchanges: &mut Exchanges,
        complaints: &mut Complaints,
    ) -> Option<News> {
        let listener = &mut self.all[index];
        if let Some(mark) = channel.mark_in(reply) {
            listener.heard.note(mark);
            return Some(News::Mark(mark));
        }
        match listener.phase {
            _ if reply[0] == b'>' && heading(reply) == b"invalidate" => {
                listener.start_hearing(channel);
            }
            ListenerPhase::Reporting if reply[0] != b'>' => {
                listener.phase = ListenerPhase::Listening;
                return listener.is_on(&self.master_run_id).then_some(News::Report);
            }
            ListenerPhase::Closed | ListenerPhase::Listening | ListenerPhase::Reporting => {}
            ListenerPhase::Greeting => self.handle_greeting(index, reply, channel, exchanges),
            _ => listener.advance(reply, channel, exchanges, complaints),
        }
        None
    }

    /// A replica closes its subscribers when it is pointed at a new master, so one that was
    /// listening tries again at once.
    pub fn handle_loss(&mut self, index: usize, exchanges: &mut Exchanges) {
        let listener = &mut self.all[index];
        let tries_again = listener.is_listening() && listener.unwanted_for.is_none();
        listener.close(0, exchanges);
        if tries_again {
            listener.open(exchanges);
        }
    }

    /// Call it about once a second, while the master is served.
    pub fn sweep(&mut self, exchanges: &mut Exchanges) {
        self.all.retain_mut(|listener| {
            match (&mut listener.unwanted_for, &mut listener.reopens_in) {
                (Some(SWEEPS_UNWANTED_MAX), _) => {
                    listener.close(0, exchanges);
                    return false;
                }
                (Some(sweeps), _) => *sweeps += 1,
                (None, Some(0)) => listener.open(exchanges),
                (None, Some(sweeps)) => *sweeps -= 1,
                (None, None) => {}
            }
            true
        });
    }

    pub fn close_all(&mut self, exchanges: &mut Exchanges) {
        for mut listener in self.all.drain(..) {
            listener.close(0, exchanges);
        }
    }

    fn on_master(&mut self) -> Option<&mut MarkListener> {
        self.all.iter_mut().find(|it| it.is_on(&self.master_run_id))
    }

    /// Two addresses can lead to one process, which must count once.
    #[cold]
    fn handle_greeting(
        &mut self,
        index: usize,
        reply: &[u8],
        channel: &MarkChannel,
        exchanges: &mut Exchanges,
    ) {
        let is_new =
            |id: &&str| *id != self.master_run_id && !self.all.iter().any(|it| it.is_on(id));
        let run_id = run_id_in(reply).filter(is_new);
        let listener = &mut self.all[index];
        let (Some(run_id), Some(id)) = (run_id, listener.exchange) else {
            let is_refusal = reply.starts_with(b"-NOPERM") || reply.starts_with(b"-NOAUTH");
            listener.close(if is_refusal { SWEEPS_UNWANTED_MAX } else { 0 }, exchanges);
            return;
        };
        (listener.run_id, listener.phase) = (Some(run_id.to_owned()), ListenerPhase::Subscribing);
        if self.are_for_receipts {
            let commands = [&["HELLO", "3"][..], &["CLIENT", "TRACKING", "on"]];
            exchanges.send(id, commands.map(codec::command));
            listener.phase = ListenerPhase::Hello;
        }
        exchanges.send(id, [channel.subscribe_command()]);
    }
}

impl MarkListener {
    fn new(address: &Address) -> Self {
        Self {
            address: address.clone(),
            phase: ListenerPhase::Closed,
            exchange: None,
            run_id: None,
            heard: HeardMarks::incomplete(),
            sees_copies: false,
            counts_from: None,
            reopens_in: None,
            unwanted_for: Some(0),
        }
    }

    #[inline]
    fn is_listening(&self) -> bool {
        matches!(
            self.phase,
            ListenerPhase::Listening | ListenerPhase::Reporting
        )
    }

    fn is_on(&self, run_id: &str) -> bool {
        self.run_id.as_deref() == Some(run_id)
    }

    fn open(&mut self, exchanges: &mut Exchanges) {
        self.close(0, exchanges);
        self.exchange = Some(exchanges.open(&self.address));
        (self.phase, self.reopens_in) = (ListenerPhase::Greeting, None);
    }

    /// Takes the reply to one of the commands that follow the greeting.
    #[cold]
    fn advance(
        &mut self,
        reply: &[u8],
        channel: &MarkChannel,
        exchanges: &mut Exchanges,
        complaints: &mut Complaints,
    ) {
        let (is_accepted, is_forbidden) = (!view::is_error(reply), reply.starts_with(b"-NOPERM"));
        match self.phase {
            _ if view::is_temporary_error(reply) => _ = self.close(0, exchanges),
            ListenerPhase::Hello => {
                (self.sees_copies, self.phase) = (is_accepted, ListenerPhase::Tracking)
            }
            ListenerPhase::Tracking => {
                self.sees_copies &= is_accepted;
                self.phase = ListenerPhase::Subscribing;
                if is_forbidden {
                    complaints.note_own_rule(rights::TRACKING);
                    self.reopens_in = Some(SWEEPS_AFTER_REFUSAL);
                }
            }
            _ if is_accepted => {
                self.phase = ListenerPhase::Listening;
                self.start_hearing(channel);
            }
            _ => {
                if is_forbidden {
                    complaints.note_own_rule(rights::HEAR_MARKS);
                }
                self.close(SWEEPS_AFTER_REFUSAL, exchanges);
            }
        }
    }

    /// A mark that has not been sent yet cannot be in a copy that the node has begun to load.
    fn start_hearing(&mut self, channel: &MarkChannel) {
        self.heard = match self.sees_copies && self.is_listening() {
            true => HeardMarks::complete_from(channel.next_number()),
            false => HeardMarks::incomplete(),
        };
    }

    fn close(&mut self, sweeps: u8, exchanges: &mut Exchanges) -> HeardMarks {
        if let Some(id) = self.exchange.take() {
            exchanges.close(id);
        }
        (self.phase, self.run_id, self.sees_copies) = (ListenerPhase::Closed, None, false);
        self.reopens_in = Some(sweeps);
        std::mem::replace(&mut self.heard, HeardMarks::incomplete())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OPENING: [&str; 3] = ["%0\r\n", "+OK\r\n", ">1\r\n+subscribe\r\n"];

    fn hear(listeners: &mut MarkListeners, index: usize, channel: &MarkChannel, replies: &[&str]) {
        let (mut exchanges, mut complaints) = (
            Exchanges::new(crate::proxy::exchanges::ExchangeOwner::Confirmer),
            Complaints::default(),
        );
        listeners.all[index].exchange = Some(exchanges.open(&Address::new("a", 1)));
        for reply in replies.iter().map(|reply| reply.as_bytes()) {
            listeners.handle_reply(index, reply, channel, &mut exchanges, &mut complaints);
        }
    }

    fn listening_on(run_ids: &[&str], opening: [&str; 3], channel: &MarkChannel) -> MarkListeners {
        let mut listeners = MarkListeners {
            all: Vec::new(),
            master_run_id: "m".into(),
            are_for_receipts: true,
        };
        for (index, run_id) in run_ids.iter().enumerate() {
            listeners.all.push(MarkListener {
                phase: ListenerPhase::Greeting,
                counts_from: Some(0),
                ..MarkListener::new(&Address::new("a", 1))
            });
            let greeting = format!("$8\r\nrun_id:{run_id}\r\n");
            let replies = [&[&*greeting][..], &opening].concat();
            hear(&mut listeners, index, channel, &replies);
        }
        listeners
    }

    #[test]
    fn neither_the_master_nor_a_second_address_of_a_replica_is_listened_to() {
        let listeners = listening_on(&["m", "r", "r", "s"], OPENING, &MarkChannel::new(0));
        assert_eq!(listeners.count_listening(), 2);
    }

    #[test]
    fn a_listener_vouches_only_for_marks_that_no_copy_can_have_hidden() {
        let lacks = |listeners: &MarkListeners, mark| listeners.heard().all(|it| it.lacks(mark));
        let mut channel = MarkChannel::new(0);
        let early = channel.new_mark(None);
        let mut listeners = listening_on(&["r"], OPENING, &channel);
        let blind = listening_on(&["r"], [OPENING[0], "-NOPERM\r\n", OPENING[2]], &channel);
        let late = channel.new_mark(None);
        assert!(!lacks(&listeners, early) && lacks(&listeners, late));
        assert!(blind.is_any_listening() && !lacks(&blind, late));

        hear(&mut listeners, 0, &channel, &[">2\r\n+invalidate\r\n_\r\n"]);
        assert!(!lacks(&listeners, late) && lacks(&listeners, channel.new_mark(None)));
    }

    #[test]
    fn a_replica_acknowledges_only_what_it_hears_while_it_counts() {
        let mut channel = MarkChannel::new(0);
        let mut listeners = listening_on(&["r"], OPENING, &channel);
        let first = channel.new_mark(None);
        listeners.all[0].heard.note(first);
        assert_eq!(listeners.count_holders(first), 1);
        for counts_from in [None, Some(channel.next_number())] {
            listeners.all[0].counts_from = counts_from;
            assert_eq!(listeners.count_holders(first), 0);
        }
        listeners.all[0].heard.note(channel.new_mark(Some(first)));
        assert_eq!(listeners.count_holders(first), 1);
    }
}
