//! Runs the engine: feeds it time and replies, and carries out what it asks.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::mpsc::{self, error::TrySendError};
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{self, Instant};

use super::bridge::Bridge;
use super::checked::CheckedConfig;
use super::control::{Requests, Responder};
use super::impact::Impact;
use super::inspector::{Inspector, NodeKey};
use super::link::{self, Endpoint, Outgoing};
use super::presence::Presences;
use super::probe::{LoginOutcome, probe};
use super::shares::Shares;
use super::state::StateFile;
use super::telemetry::Telemetry;
use crate::apps::Apps;
use crate::config::{Address, Role};
use crate::engine::{
    Action, Audit, Command, Engine, FarEnd, Input, LinkId, Loss, Notice, SavedState,
};
use crate::route::{Hint, HoldReason, Route, Routes, Served, Target};
use crate::status::{Presence, Status, unix_ms};

/// Ages and offsets in the status are at most about this old, while anything is being polled.
const STATUS_PERIOD: Duration = Duration::from_millis(200);
const INPUTS_MAX: usize = 1024;
/// The engine keeps only a few commands in flight on a link, so one with this many is broken.
const COMMANDS_MAX: usize = 64;

/// The new config, or why there is none.
pub(super) type Reload = Result<CheckedConfig, String>;

/// Asks the engine to stop, so that another process's can start.
pub(super) struct Suspension {
    /// Gets the engine's state once it has stopped, and is dropped if it cannot stop just now.
    pub stopped: oneshot::Sender<SavedState>,
    /// The other process has failed. It comes with where to say whether this engine runs again.
    pub called_off: oneshot::Receiver<oneshot::Sender<io::Result<()>>>,
}

pub(super) struct Driver {
    engine: Engine<Responder>,
    checked: CheckedConfig,
    /// `None` for an observer.
    state_file: Option<Arc<StateFile>>,
    routes: Arc<Routes>,
    bridge: Bridge,
    telemetry: Telemetry,
    inspector: Inspector,
    apps: Arc<Apps>,
    impact: Impact,
    presences: Presences,
    client_name: String,
    started_at: Instant,
    /// When the next status is due, unless there is news before.
    status_at: Instant,
    links: HashMap<LinkId, LinkTask>,
    input_sender: mpsc::Sender<(LinkId, Input)>,
    inputs: mpsc::Receiver<(LinkId, Input)>,
    chores: JoinSet<Chore>,
}

struct LinkTask {
    commands: mpsc::Sender<Outgoing>,
    task: AbortHandle,
    address: Address,
    /// What the voter at its far end knows of this proxy.
    told: Option<Presence>,
}

impl Drop for LinkTask {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// The outcome of work that ran beside the engine.
enum Chore {
    Saved(Result<(), String>),
    Probed {
        node: NodeKey,
        login: LoginOutcome,
        /// Present if the engine has asked for an audit, which may have failed.
        audit: Option<Option<Audit>>,
    },
}

impl Driver {
    /// Publishes the first status, so that the ports never show an empty one.
    pub fn new(
        state: SavedState,
        state_file: Option<StateFile>,
        checked: CheckedConfig,
        routes: Arc<Routes>,
        apps: Arc<Apps>,
        telemetry: Telemetry,
    ) -> Self {
        let client_name = format!("sentinel-{:.8}-standfast", state.id);
        let engine = start_engine(state, &checked);
        let (input_sender, inputs) = mpsc::channel(INPUTS_MAX);
        let mut driver = Self {
            engine,
            checked,
            state_file: state_file.map(Arc::new),
            routes,
            bridge: Bridge::default(),
            telemetry,
            inspector: Inspector::default(),
            impact: Impact::new(Arc::clone(&apps)),
            apps,
            presences: Presences::new(),
            client_name,
            started_at: Instant::now(),
            status_at: Instant::now(),
            links: HashMap::new(),
            input_sender,
            inputs,
            chores: JoinSet::new(),
        };
        let (status, _) = driver.status();
        driver.telemetry.publish(status);
        driver
    }

    /// Holds every master for an engine that has yet to run, in place of one that had `served` these.
    pub fn succeed(&mut self, served: Served) {
        let config = self.checked.config();
        self.bridge = Bridge::new(served, config, Instant::now());
        for master in &config.masters {
            let held = Route::new(Target::Hold(HoldReason::Unconfirmed));
            let route = self.bridge.amend(&master.name, held);
            self.routes.publish(&master.name, route);
        }
    }

    /// Runs until `reloads` is closed.
    pub async fn run(
        mut self,
        mut requests: Requests,
        mut reloads: mpsc::Receiver<Reload>,
        mut suspensions: mpsc::Receiver<Suspension>,
    ) {
        let mut inputs = Vec::new();
        let mut alarm = std::pin::pin!(time::sleep(Duration::ZERO));
        loop {
            let wake_at = self.turn();
            if alarm.deadline() != wake_at || alarm.is_elapsed() {
                alarm.as_mut().reset(wake_at);
            }
            tokio::select! {
                () = &mut alarm => {}
                _ = self.inputs.recv_many(&mut inputs, INPUTS_MAX) => {
                    inputs.drain(..).for_each(|(link, input)| self.handle_input(link, input));
                }
                Some((request, responder)) = requests.recv() => {
                    // Reloads go first, or a request sent just after one could meet the old config.
                    while let Ok(reload) = reloads.try_recv() {
                        self.reload(reload);
                    }
                    self.engine.handle_request(self.started_at.elapsed(), request, responder);
                }
                hints = self.routes.hints() => {
                    hints.iter().for_each(|(master, hint)| self.handle_hint(master, *hint));
                }
                Some(Ok(chore)) = self.chores.join_next() => self.handle_chore(chore),
                Some(suspension) = suspensions.recv() => {
                    if self.suspend(suspension).await.is_none() {
                        return;
                    }
                }
                reload = reloads.recv() => match reload {
                    Some(reload) => self.reload(reload),
                    None => return,
                },
            }
        }
    }

    /// `None` if the engine has stopped for good.
    async fn suspend(&mut self, suspension: Suspension) -> Option<()> {
        let release = |state: &_| self.state_file.iter().all(|it| it.release(state).is_ok());
        let Some(state) = self.engine.state_for_successor().filter(release) else {
            return Some(());
        };
        self.links.clear();
        self.chores.abort_all();
        suspension.stopped.send(state.clone()).ok();
        let asker = suspension.called_off.await.ok()?;
        let restarted = self.restart(state);
        let goes_on = restarted.is_ok();
        asker.send(restarted).ok();
        goes_on.then_some(())
    }

    fn restart(&mut self, remembered: SavedState) -> io::Result<()> {
        let state = match &self.state_file {
            Some(file) => file.reclaim(remembered)?,
            None => remembered,
        };
        self.succeed(self.routes.served());
        self.engine = start_engine(state, &self.checked);
        // The new engine numbers its links from the start, and must not hear from the old ones.
        (self.input_sender, self.inputs) = mpsc::channel(INPUTS_MAX);
        self.started_at = Instant::now();
        self.impact.restart();
        self.publish();
        Ok(())
    }

    /// Returns when the next turn is due.
    fn turn(&mut self) -> Instant {
        let now = Instant::now();
        let wake_at = self.engine.advance(now - self.started_at);
        if let Some(state) = self.engine.poll_save() {
            self.save(state);
        }
        if self.engine.take_news() || now >= self.status_at {
            self.status_at = now + STATUS_PERIOD;
            self.publish();
        }
        while let Some(action) = self.engine.poll_action() {
            self.perform(action);
        }
        while let Some((responder, answer)) = self.engine.poll_answer() {
            // The asker may have hung up.
            responder.send(answer).ok();
        }
        for (master, route) in self.bridge.handle_timeout(now) {
            self.routes.publish(&master, route);
        }
        let status_at = self.impact.is_watching().then_some(self.status_at);
        let others = self.bridge.poll_timeout().into_iter().chain(status_at);
        others.fold(self.started_at + wake_at, Instant::min)
    }

    fn publish(&mut self) {
        let (mut status, notices) = self.status();
        for node in self.inspector.review(&mut status, self.checked.config()) {
            self.probe(node, None);
        }
        self.telemetry.publish(status);
        for notice in notices {
            self.telemetry.announce(notice, unix_ms(SystemTime::now()));
        }
    }

    /// The engine's, with what the workers and the other proxies have to say.
    fn status(&mut self) -> (Status, Vec<Notice>) {
        let mut status = self.engine.status(unix_ms(SystemTime::now()));
        let notices = self.impact.review(&mut status, Instant::now().into());
        let presences = self
            .presences
            .review(&status, |name| self.impact.clients(name));
        for (master, presence) in status.masters.iter_mut().zip(presences) {
            master.findings.extend(self.routes.complaints(&master.name));
            (self.telemetry.board().roster(&master.name)).complete(master, presence);
        }
        (status, notices)
    }

    fn send(&mut self, link: LinkId, command: Command) {
        let Some(task) = self.links.get_mut(&link) else {
            return;
        };
        // A voter is asked for its report often enough to be kept up to date with that.
        let update = match &command {
            Command::Report { master } => {
                self.presences.update(master, &task.address, &mut task.told)
            }
            _ => None,
        };
        let mut outgoing = [Outgoing::Command(command)]
            .into_iter()
            .chain(update.map(Outgoing::Aside));
        if let Err(TrySendError::Full(_)) = outgoing.try_for_each(|it| task.commands.try_send(it)) {
            self.handle_input(link, Input::Closed(Loss::Broken));
        }
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Connect {
                link,
                master,
                address,
                remote,
            } => self.connect(link, &master, address, remote),
            Action::Send(link, command) => self.send(link, command),
            Action::Close(link) => drop(self.links.remove(&link)),
            Action::Audit { master, address } => {
                let role = self.checked.config().sentinel.role;
                self.probe((master.to_string(), address), Some(role));
            }
            Action::Route { master, route } => {
                let route = self.bridge.amend(&master, route);
                self.routes.publish(&master, route);
            }
            Action::Event(notice) => self.telemetry.announce(notice, unix_ms(SystemTime::now())),
        }
    }

    fn endpoint(&self, master: &str, address: Address, remote: FarEnd) -> Endpoint {
        let previous = &self.checked.config().sentinel.previous_credentials;
        let (connector, logins) = match remote {
            FarEnd::Node => (
                self.checked.node_connector(master),
                [self.engine.credentials(master), None],
            ),
            FarEnd::Peer | FarEnd::Applicant => (
                self.checked.peer_connector(),
                [self.engine.peer_credentials(), previous.clone()],
            ),
        };
        Endpoint {
            connector,
            address,
            logins: logins.into_iter().flatten().collect(),
            needs_proof: remote == FarEnd::Applicant,
        }
    }

    fn connect(&mut self, link: LinkId, master: &str, address: Address, remote: FarEnd) {
        let endpoint = self.endpoint(master, address.clone(), remote);
        let (commands, queue) = mpsc::channel(COMMANDS_MAX);
        let (name, inputs) = (self.client_name.clone(), self.input_sender.clone());
        let shares = (remote != FarEnd::Node).then(|| Shares::new(Arc::clone(&self.apps), master));
        let run = link::run(link, endpoint, name, queue, inputs, shares);
        let task = tokio::spawn(run).abort_handle();
        self.links.insert(
            link,
            LinkTask {
                commands,
                task,
                address,
                told: None,
            },
        );
    }

    /// On another thread, so that a slow disk delays votes but no probe.
    fn save(&mut self, state: SavedState) {
        if let Some(file) = self.state_file.clone() {
            self.chores.spawn_blocking(move || {
                Chore::Saved(file.save(&state).map_err(|error| error.to_string()))
            });
        }
    }

    fn probe(&mut self, node: NodeKey, audit_as: Option<Role>) {
        let endpoint = self.endpoint(&node.0, node.1.clone(), FarEnd::Node);
        self.chores.spawn(async move {
            let (login, audit) = probe(endpoint, audit_as).await;
            let audit = audit_as.map(|_| audit);
            Chore::Probed { node, login, audit }
        });
    }

    fn handle_input(&mut self, link: LinkId, input: Input) {
        if matches!(input, Input::Closed(_)) {
            self.links.remove(&link);
        }
        self.engine
            .handle_input(self.started_at.elapsed(), link, input);
    }

    fn handle_hint(&mut self, master: &str, hint: Hint) {
        match hint {
            Hint::Trouble => self.engine.handle_hint(master),
            Hint::TurnedAway => {
                self.inspector.hurry(master);
                self.status_at = Instant::now();
            }
        }
    }

    fn handle_chore(&mut self, chore: Chore) {
        match chore {
            Chore::Saved(outcome) => {
                if outcome.is_err() {
                    self.telemetry.note_write_error();
                }
                self.engine.handle_saved(self.started_at.elapsed(), outcome);
            }
            Chore::Probed { node, login, audit } => {
                if let Some(audit) = audit {
                    self.engine.handle_audit(&node.0, &node.1, audit);
                }
                (self.inspector).handle_login(&node, login, self.checked.config());
                self.status_at = Instant::now();
            }
        }
    }

    fn reload(&mut self, reload: Reload) {
        self.inspector.handle_reload(reload.as_ref().err().cloned());
        self.status_at = Instant::now();
        let Ok(checked) = reload else { return };
        let now = self.started_at.elapsed();
        (self.engine).handle_reload(now, checked.membership(), checked.definitions());
        self.checked = checked;
    }
}

fn start_engine(state: SavedState, checked: &CheckedConfig) -> Engine<Responder> {
    let started_at = Duration::from_millis(unix_ms(SystemTime::now()));
    Engine::new(
        state,
        checked.membership(),
        checked.definitions(),
        started_at,
        fastrand::u64(..),
    )
}
