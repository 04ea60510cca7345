//! Another voter: its links and what it last said.

use std::sync::Arc;
use std::time::Duration;

use super::command::{Command, Input, Loss, Reply};
use super::context::{Context, FarEnd, LinkId};
use super::event::Instance;
use super::health::{Liveness, Word};
use super::hello::Hello;
use super::id::Id;
use super::limits::{HELLO_PERIOD, LEASE};
use super::link::{HelloTimer, Link, Probe, Upkeep};
use super::report::{Activity, Report, VoterState};
use super::time::Time;
use crate::config::Address;
use crate::status::Vote;

pub(super) struct Peer {
    address: Address,
    /// `None` for a voter that `peers` lists and that has never answered.
    id: Option<Id>,
    /// Who answers on the present connection, which need not be the voter that we know.
    speaker: Option<Id>,
    link: Link,
    /// An observer's subscription to this voter's events.
    listener: Link,
    health: Liveness,
    poll: Probe,
    hello_timer: HelloTimer,
    heard_at: Time,
    /// The current epoch in its last hello.
    announced_epoch: u64,
    /// Its last report, and when we asked for that.
    report: Option<(Report, Time)>,
    /// How long its last report took, any write to its disk included.
    round_trip: Duration,
    stance: Stance,
}

/// What a voter has said about the master. Another voter at its address inherits none of it.
#[derive(Default)]
struct Stance {
    /// When it last named our master and config epoch.
    confirmed_at: Option<Time>,
    /// When it last said that the master is down, if that was its latest opinion.
    down_at: Option<Time>,
    vote: Vote,
    /// When we asked the question that first showed us this vote.
    vote_asked_at: Time,
    /// When it was last known to be a candidate or a leader.
    busy_at: Option<Time>,
}

impl Peer {
    pub fn new(now: Time, address: Address, id: Option<Id>) -> Self {
        Self {
            address,
            id,
            speaker: None,
            link: Link::default(),
            listener: Link::default(),
            health: Liveness::default(),
            poll: Probe::default(),
            hello_timer: HelloTimer::default(),
            heard_at: now,
            announced_epoch: 0,
            report: None,
            round_trip: Duration::ZERO,
            stance: Stance::default(),
        }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    pub fn id(&self) -> Option<&Id> {
        self.id.as_ref()
    }

    pub fn speaker(&self) -> Option<&Id> {
        self.speaker.as_ref()
    }

    pub fn instance(&self) -> Instance {
        Instance::Voter(self.id.clone(), self.address.clone())
    }

    pub fn link(&self) -> &Link {
        &self.link
    }

    pub fn health(&self) -> &Liveness {
        &self.health
    }

    /// When its last hello arrived.
    pub fn heard_at(&self) -> Time {
        self.heard_at
    }

    pub fn announced_epoch(&self) -> u64 {
        self.announced_epoch
    }

    pub fn round_trip(&self) -> Duration {
        self.round_trip
    }

    pub fn report(&self) -> Option<&Report> {
        self.report_since(Time::ZERO)
    }

    /// Its report, if that was asked for at `moment` or later.
    pub fn report_since(&self, moment: Time) -> Option<&Report> {
        let (report, asked_at) = self.report.as_ref()?;
        (*asked_at >= moment).then_some(report)
    }

    pub fn state(&self) -> Option<&VoterState> {
        self.report()?.voter_state.as_ref()
    }

    pub fn vote(&self) -> &Vote {
        &self.stance.vote
    }

    pub fn confirmed_at(&self) -> Option<Time> {
        self.stance.confirmed_at
    }

    pub fn holds_master_down_since(&self, moment: Time) -> bool {
        self.stance.down_at >= Some(moment)
    }

    /// Whether it has voted in `epoch`, and its report shows what it knew after that.
    pub fn has_reported_since_voting_in(&self, epoch: u64) -> bool {
        self.stance.vote.epoch == epoch && self.report_since(self.stance.vote_asked_at).is_some()
    }

    /// Whether it is a candidate or a leader, whom another election would only disturb.
    pub fn is_busy(&self) -> bool {
        self.stance.busy_at.is_some()
    }

    /// Whether it is a Redis Sentinel.
    pub fn is_stock(&self) -> bool {
        self.report().is_some() && self.state().is_none()
    }

    /// It answers, and would vote if asked.
    pub fn is_usable(&self, context: &mut Context) -> bool {
        self.report().is_some_and(Report::is_voting) && self.health.is_responsive(context)
    }

    /// Whether the voter that we know answers on the present connection.
    pub fn is_identified(&self) -> bool {
        self.speaker == self.id
    }

    /// Asks for its report as soon as possible, unless that has been done since `moment`.
    pub fn ask_since(&mut self, moment: Time) {
        self.poll.ask_since(moment);
    }

    pub fn ask_soon(&mut self) {
        self.poll.nudge();
    }

    /// Returns whether it is down, if that has changed.
    pub fn detect(&mut self, context: &mut Context, down_after: Duration) -> Option<bool> {
        self.health.detect(context, down_after, down_after)
    }

    pub fn complain(&mut self, reason: &str) {
        self.health.complain(reason.to_owned());
    }

    /// Takes `id` for the voter at this address from now on.
    pub fn rename(&mut self, id: Option<Id>) {
        self.id = id;
        self.stance = Stance::default();
    }

    pub fn note_busy(&mut self, now: Time) {
        self.stance.busy_at = Some(now);
    }

    /// A leader that has fallen silent is waited for only so long.
    pub fn expire_busy(&mut self, context: &mut Context) {
        let busy_at = &mut self.stance.busy_at;
        busy_at.take_if(|busy_at| context.reached(*busy_at + LEASE));
    }

    pub fn forget_confirmation(&mut self) {
        self.stance.confirmed_at = None;
    }

    pub fn handle_new_config(&mut self, now: Time) {
        self.stance.down_at = None;
        self.poll.ask_since(now);
        self.hello_timer.expire();
    }

    pub fn handle_hello(&mut self, now: Time, hello: &Hello) {
        (self.heard_at, self.announced_epoch) = (now, hello.current_epoch);
        self.link.retry_soon();
        if self.report().map(|report| report.config_epoch) != Some(hello.config_epoch) {
            self.poll.nudge();
        }
    }

    /// Keeps a report, once it is known to come from this voter.
    pub fn file_report(&mut self, now: Time, asked_at: Time, report: Report, confirms: bool) {
        self.health.handle_reply(now, Word::Valid);
        self.health.withdraw_complaint();
        let stance = &mut self.stance;
        if confirms {
            stance.confirmed_at = Some(asked_at);
        }
        match report.activity {
            // A stock Sentinel that has lost its election remains a candidate for many seconds.
            Activity::Candidate if report.voter_state.is_none() => {}
            Activity::Candidate | Activity::Leading => {
                stance.busy_at = stance.busy_at.max(Some(asked_at));
            }
            Activity::Idle | Activity::Reconfiguring => {
                stance.busy_at.take_if(|busy_at| *busy_at <= asked_at);
            }
        }
        self.report = Some((report, asked_at));
    }

    /// Keeps the link open, says a hello when that is due, and asks for a report every `period`.
    /// The `question` goes first, so that the report shows the voter as it is after voting.
    pub fn probe(
        &mut self,
        context: &mut Context,
        upkeep: Upkeep,
        period: Duration,
        question: Option<Command>,
    ) {
        if self.link.is_overdue(context, upkeep) {
            self.close(context);
        }
        self.link.dial(context, upkeep, &self.address, FarEnd::Peer);
        if self.link.is_connecting() {
            self.health.expect_reply(context.now);
        }
        if !self.link.is_open() {
            return;
        }
        if context.membership.observer {
            self.listener
                .dial(context, upkeep, &self.address, FarEnd::Peer);
        } else if self.hello_timer.fire(context)
            && let Some(hello) = self.link.hello(context, upkeep)
        {
            self.link.send(context, Command::Hello(hello));
        }
        if self.poll.fire(context, period) {
            self.health.expect_reply(context.now);
            let master = Arc::clone(upkeep.master);
            for command in question.into_iter().chain([Command::Report { master }]) {
                self.link.send(context, command);
            }
        }
    }

    /// Has it lead a switchover from the master that it last named.
    pub fn delegate(&mut self, context: &mut Context, master: &Arc<str>, to: Option<Address>) {
        if let Some(from) = self.report().map(|report| report.address.clone()) {
            let master = Arc::clone(master);
            (self.link).send(context, Command::Switchover { master, from, to });
        }
    }

    /// Asks the sender of a hello for the report that would bear it out.
    pub fn interview(&mut self, context: &mut Context, upkeep: Upkeep, remote: FarEnd) {
        self.link.dial(context, upkeep, &self.address, remote);
        if self.link.is_open() && self.poll.fire(context, HELLO_PERIOD) {
            let master = Arc::clone(upkeep.master);
            self.link.send(context, Command::Report { master });
        }
    }

    pub fn listens_on(&self, link: LinkId) -> bool {
        self.listener.is(link)
    }

    pub fn handle_listener_input(&mut self, context: &mut Context, input: Input) {
        match input {
            Input::Opened { local, .. } => {
                self.listener.handle_opened(context.now, local);
                self.listener.send(context, Command::SubscribeToSwitches);
            }
            Input::Closed(loss) => self.listener.handle_closed(&loss),
            Input::Reply(_) => drop(self.listener.handle_reply(context.now)),
            Input::Switch => self.poll.ask_since(context.now),
            Input::Accepted | Input::Hello(_) => {}
        }
    }

    /// Returns the reply to a request for its report, and when that was sent. Files all else.
    pub fn handle_input(&mut self, context: &mut Context, input: Input) -> Option<(Reply, Time)> {
        match input {
            Input::Opened { local, .. } => {
                self.link.handle_opened(context.now, local);
                self.health.handle_opened();
                self.link.send(context, Command::MyId);
                self.hello_timer.expire();
            }
            Input::Closed(loss) => self.handle_loss(context.now, &loss),
            Input::Reply(reply) => return self.handle_reply(context, reply),
            Input::Accepted | Input::Hello(_) | Input::Switch => {}
        }
        None
    }

    fn handle_reply(&mut self, context: &mut Context, reply: Reply) -> Option<(Reply, Time)> {
        let (command, asked_at) = self.link.handle_reply(context.now)?;
        if let (Command::MyId | Command::Report { .. }, Reply::Error(reason)) = (&command, &reply) {
            self.health.handle_reply(context.now, Word::Error);
            self.complain(reason);
        }
        match (command, reply) {
            (Command::Report { .. }, reply) => {
                self.poll.handle_answer();
                self.round_trip = context.now - asked_at;
                return Some((reply, asked_at));
            }
            (Command::MyId, Reply::Id(id)) => self.speaker = Some(id),
            (Command::IsMasterDown { candidate, .. }, Reply::Opinion { down, vote })
                if self.is_identified() =>
            {
                self.stance.down_at = down.then_some(asked_at);
                let is_new = candidate.is_some() && vote.epoch > self.stance.vote.epoch;
                if is_new && context.is_plausible(vote.epoch) {
                    context.adopt_epoch(vote.epoch);
                    (self.stance.vote, self.stance.vote_asked_at) = (vote, asked_at);
                }
            }
            _ => {}
        }
        None
    }

    /// Time in which this process stood still is not held against the voter.
    pub fn excuse(&mut self, stall: Duration) {
        self.link.excuse(stall);
        self.health.excuse(stall);
        self.poll.nudge();
    }

    pub fn close(&mut self, context: &mut Context) {
        self.link.close(context);
        self.listener.close(context);
        self.handle_loss(context.now, &Loss::Broken);
    }

    fn handle_loss(&mut self, now: Time, loss: &Loss) {
        self.link.handle_closed(loss);
        self.health.handle_loss(now, loss);
        self.poll = Probe::default();
        self.speaker = None;
    }
}
