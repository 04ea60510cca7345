//! The Sentinel algorithm, with no I/O, clock or randomness of its own. Production and the
//! simulator drive the same code, and `docs/engine.md` explains its rules.

#![deny(clippy::disallowed_types)]

mod command;
mod context;
mod diagnosis;
mod event;
mod group;
mod health;
mod hello;
mod history;
mod id;
mod in_sync;
mod info;
mod introduction;
mod lag;
mod limits;
mod link;
mod node;
mod operator;
mod overrides;
mod password;
mod peer;
mod release;
mod report;
mod request;
mod rival;
mod saved;
mod selection;
mod settings;
mod sighting;
#[cfg(test)]
pub(crate) mod simulated;
mod sync_fault;
#[cfg(test)]
mod tests;
mod time;

use std::collections::VecDeque;
use std::time::Duration;

pub(crate) use command::{Audit, Command, Input, Loss, Order, Reply, Sections};
pub(crate) use context::{Action, FarEnd, LinkId, Membership};
pub(crate) use diagnosis::ReplicaFacts;
pub(crate) use event::Notice;
pub(crate) use hello::Hello;
pub(crate) use id::parse_id;
pub(crate) use info::{Info, Pulse};
pub(crate) use introduction::GlobalSetting;
pub(crate) use lag::{Goal, Lag};
pub(crate) use password::PlainPassword;
pub(crate) use report::Report;
pub(crate) use request::{Answer, FailoverMode, Refusal, Request, Setting};
pub(crate) use saved::{SavedMaster, SavedNode, SavedState};
pub(crate) use settings::Definition;
pub(crate) use time::Time;

use crate::config::{Address, Credentials};
use crate::status::{IntroductionStatus, Status};
use context::Context;
use event::ProcessEvent;
use group::Group;
use introduction::Introduction;
use overrides::{Overridden, Override};

/// Waking this late means that the process stood still, and that replies may be waiting unread.
const STALL_MIN: Duration = Duration::from_millis(50);
/// A stall this long is announced, and suspends elections for one round of probes.
const TILT_MIN: Duration = Duration::from_secs(1);
const TILT_LENGTH: Duration = Duration::from_millis(250);
const SAVE_RETRY: Duration = Duration::from_secs(1);
/// A write that takes longer counts as failed until it ends.
const SAVE_TIMEOUT: Duration = Duration::from_secs(5);
/// Past this many answers that wait for the disk, further requests that need it are refused.
const ANSWERS_MAX: usize = 1024;
/// The engine asks to be woken at least this often.
const IDLE_MAX: Duration = Duration::from_secs(1);

/// One voter or observer, for any number of masters.
///
/// Each turn, the caller passes on what has happened through the `handle_*` methods, calls
/// [`advance`](Self::advance), and drains the `poll_*` methods. If [`take_news`](Self::take_news)
/// says so, it publishes the [`status`](Self::status) before any action or answer: peers base
/// their decisions on it. `Ticket` is whatever the caller needs to deliver an answer.
pub(crate) struct Engine<Ticket> {
    context: Context,
    introduction: Overridden<Introduction, GlobalSetting>,
    groups: Vec<Group>,
    groups_made: u32,
    answers: VecDeque<WaitingAnswer<Ticket>>,
    /// What was last saved beside each master's own state: the current epoch, the overrides and
    /// the number of masters.
    last_saved: (u64, Vec<Override<GlobalSetting>>, usize),
    /// The revision that is being written, and since when.
    saving: Option<(u64, Time)>,
    save_at: Time,
    wake_at: Time,
    stalls: u64,
}

struct WaitingAnswer<Ticket> {
    ticket: Ticket,
    answer: Result<Answer, Refusal>,
    /// It is given only once this revision is on disk. `None` until `advance` has compared the
    /// state with what was last saved.
    revision: Option<u64>,
}

impl<Ticket> Engine<Ticket> {
    /// `started_at` is Unix time.
    pub fn new(
        state: SavedState,
        membership: Membership,
        definitions: Vec<Definition>,
        started_at: Duration,
        seed: u64,
    ) -> Self {
        let mut engine = Self {
            introduction: Overridden::new(membership.introduction.clone(), state.overrides),
            context: Context::new(state.id, membership, state.current_epoch, started_at, seed),
            groups: Vec::new(),
            groups_made: 0,
            answers: VecDeque::new(),
            last_saved: Default::default(),
            saving: None,
            save_at: Time::ZERO,
            wake_at: Time::ZERO,
            stalls: 0,
        };
        engine.apply_introduction();
        let mut saved = state.masters;
        for definition in definitions {
            let saved = saved.remove(&definition.name);
            engine.add_group(definition, saved);
        }
        for (name, saved) in saved {
            if let Some(quorum) = saved.monitored {
                let definition = Definition::monitored(&name, saved.master.address.clone(), quorum);
                engine.add_group(definition, Some(saved));
            }
        }
        engine
    }

    /// Takes a reloaded config file.
    pub fn handle_reload(
        &mut self,
        now: Time,
        membership: Membership,
        definitions: Vec<Definition>,
    ) {
        self.set_time(now);
        self.introduction.reload(membership.introduction.clone());
        self.context.membership = membership;
        self.apply_introduction();
        let is_defined = |group: &Group| definitions.iter().any(|given| given.name == group.name());
        let retired = |group: &mut Group| !group.is_monitored() && !is_defined(group);
        for group in self.groups.extract_if(.., retired) {
            group.retire(&mut self.context);
        }
        for definition in definitions {
            match find(&mut self.groups, &definition.name) {
                Some(group) => group.redefine(&mut self.context, definition),
                None => self.add_group(definition, None),
            }
        }
    }

    pub fn handle_input(&mut self, now: Time, link: LinkId, input: Input) {
        self.set_time(now);
        if let Some(group) = self.groups.iter_mut().find(|group| group.owns(link)) {
            group.handle_input(&mut self.context, link, input);
        }
    }

    /// The data plane has met trouble with this master.
    pub fn handle_hint(&mut self, master: &str) {
        if let Some(group) = find(&mut self.groups, master) {
            group.handle_hint();
        }
    }

    /// `audit` is `None` if it could not be completed.
    pub fn handle_audit(&mut self, master: &str, address: &Address, audit: Option<Audit>) {
        if let Some(group) = find(&mut self.groups, master) {
            group.handle_audit(&mut self.context, address, audit);
        }
    }

    /// The answer comes through [`poll_answer`](Self::poll_answer).
    pub fn handle_request(&mut self, now: Time, request: Request, ticket: Ticket) {
        self.set_time(now);
        let must_be_saved = request.must_be_saved();
        let answer = if must_be_saved && self.answers.len() >= ANSWERS_MAX {
            Err(Refusal::NotSaved)
        } else {
            self.serve(request)
        };
        let revision = (!must_be_saved || answer.is_err()).then_some(0);
        self.answers.push_back(WaitingAnswer {
            ticket,
            answer,
            revision,
        });
    }

    /// The outcome of writing what [`poll_save`](Self::poll_save) gave.
    pub fn handle_saved(&mut self, now: Time, outcome: Result<(), String>) {
        self.set_time(now);
        let (revision, _) = self.saving.take().expect("a write was asked for");
        match outcome {
            Ok(()) => self.context.saved_revision = revision,
            Err(_) => self.save_at = self.context.now + SAVE_RETRY,
        }
        self.set_disk_error(outcome.err());
    }

    /// Acts on everything handled so far. Returns when to call it again at the latest.
    pub fn advance(&mut self, now: Time) -> Time {
        self.set_time(now);
        if self.is_disk_hung() && self.context.disk_error.is_none() {
            self.set_disk_error(Some(format!("a write has hung for {SAVE_TIMEOUT:?}")));
        }
        let context = &mut self.context;
        if context.tilt_until.is_some_and(|until| until <= context.now) {
            context.tilt_until = None;
            context.announce(ProcessEvent::TiltExited);
        }
        self.wake_at = context.tilt_until.unwrap_or(context.now + IDLE_MAX);
        for group in &mut self.groups {
            self.wake_at = self.wake_at.min(group.advance(context));
        }
        let overrides = self.introduction.overrides().to_vec();
        let current = (context.current_epoch, overrides, self.groups.len());
        if std::mem::replace(&mut self.last_saved, current) != self.last_saved {
            context.ask_for_write();
        }
        for waiting in &mut self.answers {
            waiting.revision.get_or_insert(context.revision);
        }
        self.wake_at
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.context.actions.pop_front()
    }

    /// State to write. Call it right after [`advance`](Self::advance), which finds out what has
    /// changed. No more is given until [`handle_saved`](Self::handle_saved).
    pub fn poll_save(&mut self) -> Option<SavedState> {
        let context = &mut self.context;
        if context.membership.observer {
            context.saved_revision = context.revision;
        }
        let is_stale = context.saved_revision < context.revision;
        if !is_stale || self.saving.is_some() || context.now < self.save_at {
            return None;
        }
        self.saving = Some((context.revision, context.now));
        Some(self.state())
    }

    /// The state for an engine that is to take this one's place. `None` while this one leads a
    /// failover, which would be delayed, or a write to the state file is under way.
    pub fn state_for_successor(&self) -> Option<SavedState> {
        let is_busy = self.saving.is_some() || self.groups.iter().any(Group::is_leading);
        (!is_busy).then(|| self.state())
    }

    fn state(&self) -> SavedState {
        let saved = |group: &Group| (group.name().to_owned(), group.saved(&self.context));
        SavedState {
            id: self.context.id.clone(),
            current_epoch: self.context.current_epoch,
            masters: self.groups.iter().map(saved).collect(),
            overrides: self.introduction.overrides().to_vec(),
        }
    }

    /// An answer that rests on the state file is never given before the write has succeeded.
    pub fn poll_answer(&mut self) -> Option<(Ticket, Result<Answer, Refusal>)> {
        let saved = self.context.saved_revision;
        let is_saved = |waiting: &WaitingAnswer<_>| waiting.revision.is_some_and(|at| at <= saved);
        if let Some(index) = self.answers.iter().position(is_saved) {
            return (self.answers.remove(index)).map(|ready| (ready.ticket, ready.answer));
        }
        if self.context.disk_error.is_none() || self.saving.is_some() && !self.is_disk_hung() {
            return None;
        }
        let doomed = self.answers.pop_front()?;
        Some((doomed.ticket, Err(Refusal::NotSaved)))
    }

    /// Whether the status has changed in more than its ages and offsets since the last call.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.context.news)
    }

    pub fn status(&self, unix_ms: u64) -> Status {
        let introduction = &self.context.membership.introduction;
        let masters = self.groups.iter().map(|group| group.status(&self.context));
        Status {
            introduction: IntroductionStatus {
                host: introduction.host.clone(),
                port: introduction.port,
                username: introduction.username.clone(),
            },
            id: self.context.id.to_string(),
            observer: self.context.membership.observer,
            current_epoch: self.context.current_epoch,
            unix_ms,
            stalls: self.stalls,
            masters: masters.collect(),
        }
    }

    /// For a master's nodes, `SENTINEL SET` included.
    pub fn credentials(&self, master: &str) -> Option<Credentials> {
        let group = self.groups.iter().find(|group| group.name() == master)?;
        group.settings().credentials()
    }

    /// For the other voters, `SENTINEL CONFIG SET` included.
    pub fn peer_credentials(&self) -> Option<Credentials> {
        self.context.membership.introduction.credentials()
    }

    fn apply_introduction(&mut self) {
        self.context.membership.introduction = self.introduction.in_force().clone();
        self.context.news = true;
    }

    fn is_disk_hung(&self) -> bool {
        self.saving
            .is_some_and(|(_, since)| self.context.now >= since + SAVE_TIMEOUT)
    }

    fn set_disk_error(&mut self, error: Option<String>) {
        self.context.disk_error = error;
        self.context.news = true;
        self.groups.iter_mut().for_each(Group::touch);
    }

    fn add_group(&mut self, definition: Definition, saved: Option<SavedMaster>) {
        self.groups_made += 1;
        let group = Group::new(&mut self.context, self.groups_made, definition, saved);
        self.groups.push(group);
    }

    fn set_time(&mut self, now: Time) {
        self.context.now = now.max(self.context.now + Duration::from_nanos(1));
        let stall = now.saturating_sub(self.wake_at);
        if stall < STALL_MIN {
            return;
        }
        self.wake_at = now;
        for group in &mut self.groups {
            group.handle_stall(stall);
        }
        if stall >= TILT_MIN {
            self.stalls += 1;
            self.context.tilt_until = Some(now + TILT_LENGTH);
            self.context.announce(ProcessEvent::TiltEntered);
        }
    }
}

fn find<'a>(groups: &'a mut [Group], name: &str) -> Option<&'a mut Group> {
    groups.iter_mut().find(|group| group.name() == name)
}
