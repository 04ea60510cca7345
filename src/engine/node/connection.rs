//! The command link to a node, and the `PING` and `INFO` that are repeated on it.

use std::collections::VecDeque;
use std::time::Duration;

use crate::config::Address;
use crate::engine::command::{Command, Loss, Sections};
use crate::engine::context::{Context, FarEnd};
use crate::engine::health::{Liveness, Word};
use crate::engine::info::Pulse;
use crate::engine::link::{Link, Probe, Upkeep};
use crate::engine::time::Time;

/// How often the full INFO is renewed for `SENTINEL INFO-CACHE`.
pub(in crate::engine) const FULL_INFO_PERIOD: Duration = Duration::from_secs(10);
const ROUND_TRIPS_KEPT: usize = 8;

#[derive(Clone, Copy)]
pub(in crate::engine) struct Periods {
    pub ping: Duration,
    pub info: Duration,
    pub full_info: Duration,
    /// Only for a master.
    pub pulse: Option<Duration>,
}

#[derive(Default)]
pub(in crate::engine) struct CommandLink {
    link: Link,
    health: Liveness,
    ping: Probe,
    poll: Probe,
    pulse: Probe,
    /// The last pulse, and when it was asked for. It is kept after the process has exited.
    last_pulse: Option<(Pulse, Time)>,
    /// When the run id was last read on the present connection.
    identified_at: Option<Time>,
    /// How long the latest PINGs took, oldest first.
    round_trips: VecDeque<Duration>,
    script_killed: bool,
    muteness: Muteness,
    /// It has refused a connection since it last answered, so whatever listens now is a new process.
    has_exited: bool,
}

/// Whether a node accepts connections and answers nothing on them but `LOADING`. Redis does that
/// while it loads an AOF of slow commands, and while it is frozen.
#[derive(Clone, Copy, Default, PartialEq)]
enum Muteness {
    #[default]
    None,
    OnThisAttempt,
    OnLastAttempt,
}

impl CommandLink {
    pub fn link(&self) -> &Link {
        &self.link
    }

    pub fn health(&self) -> &Liveness {
        &self.health
    }

    /// When the present connection was made, once we know which process is behind it.
    pub fn opened_at(&self) -> Option<Time> {
        self.identified_at.and(self.link.opened_at())
    }

    pub fn is_identified(&self) -> bool {
        self.opened_at().is_some()
    }

    /// The shortest recent round trip. Load only ever adds to one, so this shows the distance.
    pub fn round_trip(&self) -> Option<Duration> {
        self.round_trips.iter().min().copied()
    }

    pub fn is_mute(&self) -> bool {
        self.muteness != Muteness::None
    }

    pub fn has_exited(&self) -> bool {
        self.has_exited
    }

    /// Whether the latest full INFO is from `moment` or later.
    pub fn is_identified_since(&self, moment: Time) -> bool {
        self.identified_at >= Some(moment)
    }

    pub fn last_pulse(&self) -> Option<(&Pulse, Time)> {
        let (pulse, asked_at) = self.last_pulse.as_ref()?;
        Some((pulse, *asked_at))
    }

    /// Counts a master that is stopping as down, until a pulse says otherwise.
    pub fn give_up(&mut self) {
        self.health.set_given_up(true);
    }

    /// Only the master is asked for its pulse, so any other node has to fail in the usual way.
    fn forget_pulse(&mut self) {
        self.last_pulse = None;
        self.health.set_given_up(false);
    }

    /// Asks for INFO as soon as possible, unless that has been done since `moment`.
    pub fn ask_since(&mut self, moment: Time) {
        self.poll.ask_since(moment);
    }

    pub fn ask_soon(&mut self) {
        self.poll.nudge();
    }

    pub fn ping_soon(&mut self) {
        self.ping.nudge();
    }

    pub fn retry_soon(&mut self) {
        self.link.retry_soon();
    }

    pub fn pause(&mut self, context: &mut Context, length: Duration) {
        self.send(context, Command::Pause(length));
    }

    /// Ends a pause of writes. That harms nothing, so it needs no authority.
    pub fn unpause(&mut self, context: &mut Context) {
        self.send(context, Command::Unpause);
    }

    /// Returns whether it is down, if that has changed.
    pub fn detect(
        &mut self,
        context: &mut Context,
        down_after: Duration,
        crash_after: Duration,
    ) -> Option<bool> {
        self.health.detect(context, down_after, crash_after)
    }

    /// It drops new connections, and is known to be alive.
    pub fn explain_drops(&mut self, now: Time, cause: &str) {
        self.health
            .handle_loss(now, &Loss::Denied(cause.to_owned().into()));
    }

    pub(super) fn send(&mut self, context: &mut Context, command: Command) {
        self.link.send(context, command);
    }

    pub(super) fn probe(
        &mut self,
        context: &mut Context,
        upkeep: Upkeep,
        address: &Address,
        periods: Periods,
    ) {
        self.link.dial(context, upkeep, address, FarEnd::Node);
        if self.link.is_connecting() {
            self.health.expect_reply(context.now);
        }
        if !self.link.is_open() {
            return;
        }
        // INFO goes first. A restarted node that answered a PING before it had shown its new run
        // id would pass for the old process, back in good health.
        if self.poll.fire(context, periods.info) {
            let sections = self.sections_to_ask(context, periods.full_info);
            self.link.send(context, Command::Info(sections));
        }
        if self.ping.fire(context, periods.ping) {
            self.health.expect_reply(context.now);
            self.link.send(context, Command::Ping);
        }
        match periods.pulse {
            Some(period) if self.pulse.fire(context, period) => {
                self.link.send(context, Command::Pulse);
            }
            Some(_) => {}
            None => self.forget_pulse(),
        }
    }

    fn sections_to_ask(&self, context: &Context, full_info_period: Duration) -> Sections {
        match self.identified_at {
            None => Sections::All,
            // There may be thousands of observers, and they choose no master.
            Some(_) if context.membership.observer => Sections::Replication,
            Some(at) if context.now > at + full_info_period => Sections::All,
            Some(_) => Sections::ReplicationAndContents,
        }
    }

    pub(super) fn handle_accepted(&mut self) {
        self.muteness = Muteness::OnThisAttempt;
    }

    pub(super) fn handle_closed_by_node(&mut self, loss: &Loss) {
        self.muteness = Muteness::None;
        self.has_exited |= *loss == Loss::Refused;
    }

    pub(super) fn handle_opened(&mut self, now: Time, local: Address) {
        self.link.handle_opened(now, local);
        self.health.handle_opened();
    }

    /// The command that a reply answers, and when it was sent.
    pub(super) fn handle_reply(&mut self, now: Time) -> Option<(Command, Time)> {
        let (command, sent_at) = self.link.handle_reply(now)?;
        match command {
            Command::Ping => {
                self.ping.handle_answer();
                if self.round_trips.len() == ROUND_TRIPS_KEPT {
                    self.round_trips.pop_front();
                }
                self.round_trips.push_back(now - sent_at);
            }
            Command::Info(_) => self.poll.handle_answer(),
            Command::Pulse => self.pulse.handle_answer(),
            _ => {}
        }
        Some((command, sent_at))
    }

    pub(super) fn handle_pong(&mut self, context: &mut Context, error_code: Option<&str>) {
        // One that loads may answer now and then, and fall silent again.
        if error_code != Some("LOADING") {
            (self.muteness, self.has_exited) = (Muteness::None, false);
        }
        // A node that turns us away is misconfigured, not dead.
        let word = match error_code {
            None | Some("LOADING" | "MASTERDOWN" | "NOAUTH" | "NOPERM") => Word::Valid,
            Some("MISCONF") => Word::DiskError,
            Some(_) => Word::Error,
        };
        self.health.handle_reply(context.now, word);
        let is_stuck = error_code == Some("BUSY") && self.health.is_down();
        let kills = is_stuck && !context.membership.observer;
        if kills && !self.script_killed {
            self.link.send(context, Command::KillScript);
        }
        self.script_killed = kills;
    }

    pub(super) fn handle_pulse(&mut self, asked_at: Time, pulse: Pulse) {
        if !pulse.is_stopping {
            self.health.set_given_up(false);
        }
        self.last_pulse = Some((pulse, asked_at));
    }

    pub(super) fn handle_info(&mut self, now: Time, has_run_id: bool) {
        if has_run_id {
            self.identified_at = Some(now);
        }
        self.health.withdraw_complaint();
    }

    pub(super) fn identify_again(&mut self, now: Time) {
        self.identified_at = None;
        self.poll.ask_since(now);
    }

    pub(super) fn complain(&mut self, reason: String) {
        self.health.complain(reason);
    }

    pub(super) fn excuse(&mut self, stall: Duration) {
        self.link.excuse(stall);
        self.health.excuse(stall);
        self.ping.nudge();
        self.poll.nudge();
    }

    pub(super) fn close(&mut self, context: &mut Context) {
        self.link.close(context);
        self.muteness = match self.muteness {
            Muteness::OnThisAttempt => Muteness::OnLastAttempt,
            Muteness::OnLastAttempt | Muteness::None => Muteness::None,
        };
    }

    pub(super) fn handle_loss(&mut self, now: Time, loss: &Loss) {
        self.link.handle_closed(loss);
        self.health.handle_loss(now, loss);
        (self.ping, self.poll, self.pulse) = Default::default();
        self.identified_at = None;
    }
}
