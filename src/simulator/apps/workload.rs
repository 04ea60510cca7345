//! Makes up an app's requests.

use fastrand::Rng;

use crate::simulator::checks::Ledger;
use crate::simulator::command::{CACHED_KEYS, ChannelSet, DataCommand, Tag, UNKNOWN_USER};
use crate::simulator::layout::ms;

const CHANNELS: u32 = 3;
/// Only announcers and their audience use it.
const ANNOUNCEMENTS: ChannelSet = 1 << CHANNELS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Habit {
    /// Reads and writes, which share a link.
    Plain,
    /// Transactions, blocking pops, scripts and messages too.
    Mixed,
    Subscriber,
    /// Reads and subscribes on the replicas' port.
    Reader,
    /// Only publishes, for an audience that must hear all of it.
    Announcer,
    /// Subscribes to that. In RESP3 it goes on writing.
    Audience {
        is_resp3: bool,
    },
}

impl Habit {
    pub fn choose(random: &mut Rng) -> Self {
        match random.u8(..8) {
            0 => Self::Reader,
            1..3 => Self::Subscriber,
            _ => Self::Mixed,
        }
    }
}

pub(super) struct Workload {
    habit: Habit,
    is_new: bool,
    /// What it has sent since MULTI.
    transaction: Option<Vec<Tag>>,
}

impl Workload {
    pub fn new(habit: Habit) -> Self {
        Self {
            habit,
            is_new: true,
            transaction: None,
        }
    }

    /// One pipeline. A transaction may span several.
    pub fn next_batch(&mut self, random: &mut Rng, ledger: &mut Ledger) -> Vec<DataCommand> {
        let mut batch = match (std::mem::take(&mut self.is_new), self.habit) {
            (true, Habit::Audience { is_resp3 }) => {
                return vec![
                    DataCommand::Hello(Some(is_resp3)),
                    DataCommand::Subscribe(ANNOUNCEMENTS),
                ];
            }
            (false, _) | (_, Habit::Plain | Habit::Announcer) => Vec::new(),
            (true, _) => (0..random.u8(..4)).map(|_| setting(random)).collect(),
        };
        // The cache answers only what comes first in a pipeline.
        if matches!(self.habit, Habit::Plain | Habit::Mixed)
            && self.transaction.is_none()
            && random.bool()
        {
            batch.extend(
                (0..random.u8(1..3)).map(|_| DataCommand::Score(random.usize(..CACHED_KEYS))),
            );
            if random.u8(..3) == 0 {
                return batch;
            }
        }
        let longest = if self.habit == Habit::Plain { 2 } else { 5 };
        for _ in 0..random.u8(1..=longest) {
            match self.habit {
                Habit::Plain if random.u8(..5) == 0 => {
                    batch.push(DataCommand::Get(ledger.new_tag(false)));
                }
                Habit::Plain => batch.push(DataCommand::Incr(ledger.new_tag(false))),
                Habit::Mixed if self.transaction.is_some() => {
                    batch.push(self.continue_transaction(random, ledger));
                }
                Habit::Mixed if random.u8(..5) == 0 => {
                    if random.u8(..4) == 0 {
                        batch.push(DataCommand::Watch(ledger.new_tag(false)));
                        batch.push(DataCommand::Score(random.usize(..CACHED_KEYS)));
                    }
                    batch.push(DataCommand::Multi);
                    self.transaction = Some(Vec::new());
                }
                Habit::Mixed => batch.push(any_command(random, ledger)),
                Habit::Announcer => {
                    batch.push(DataCommand::Publish(ledger.new_tag(false), ANNOUNCEMENTS))
                }
                Habit::Audience { is_resp3: true } => {
                    batch.push(DataCommand::Incr(ledger.new_tag(false)))
                }
                Habit::Audience { .. } => {
                    batch.push(DataCommand::Ping(Some(ledger.new_tag(false))))
                }
                Habit::Subscriber | Habit::Reader => batch.push(self.listen(random, ledger)),
            }
        }
        batch
    }

    fn continue_transaction(&mut self, random: &mut Rng, ledger: &mut Ledger) -> DataCommand {
        let queued = self.transaction.as_mut().expect("MULTI was sent");
        if !queued.is_empty() && random.bool() {
            let queued = self.transaction.take().expect("just seen");
            if random.u8(..8) == 0 {
                return DataCommand::Discard;
            }
            ledger.note_exec_sent(queued);
            return DataCommand::Exec;
        }
        let tag = ledger.new_tag(true);
        queued.push(tag);
        match random.u8(..8) {
            0..2 => DataCommand::Get(tag),
            2 => DataCommand::Eval(tag),
            3 => DataCommand::Pop(tag, ms(0)),
            _ => DataCommand::Incr(tag),
        }
    }

    fn listen(&self, random: &mut Rng, ledger: &mut Ledger) -> DataCommand {
        let channels = random.u8(1..1 << CHANNELS);
        match random.u8(..12) {
            0..3 => DataCommand::Subscribe(channels),
            3..5 => DataCommand::Unsubscribe(channels),
            5 => setting(random),
            6..9 => DataCommand::Ping(Some(ledger.new_tag(false))),
            9 if self.habit == Habit::Subscriber => DataCommand::Incr(ledger.new_tag(false)),
            _ => DataCommand::Get(ledger.new_tag(false)),
        }
    }
}

fn any_command(random: &mut Rng, ledger: &mut Ledger) -> DataCommand {
    let tag = ledger.new_tag(false);
    let channel: ChannelSet = 1 << random.u32(..CHANNELS);
    match random.u8(..20) {
        0..6 => DataCommand::Incr(tag),
        6..10 => DataCommand::Get(tag),
        10..12 => DataCommand::Publish(tag, channel),
        12..14 => DataCommand::Eval(tag),
        14 => DataCommand::EvalFailing(tag),
        15 => DataCommand::EvalSha(tag),
        16..18 => DataCommand::Pop(tag, ms([0, 50, 250][random.usize(..3)])),
        _ => setting(random),
    }
}

fn setting(random: &mut Rng) -> DataCommand {
    match random.u8(..16) {
        0..3 => DataCommand::Auth(random.usize(1..=UNKNOWN_USER)),
        3..6 => DataCommand::Hello(Some(random.u8(..4) > 0)),
        6..9 => DataCommand::Select(random.usize(..3)),
        9..12 => DataCommand::SetName(random.usize(1..1000)),
        12 => DataCommand::GetName,
        13 => DataCommand::Tracking(random.bool()),
        14 => DataCommand::NoEvict(random.bool()),
        _ => DataCommand::Reset,
    }
}
