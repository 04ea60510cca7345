//! The control plane's I/O: links to nodes and peers, the state file and the Sentinel port.

mod bridge;
mod checked;
mod control;
mod driver;
mod impact;
mod inspector;
mod link;
mod port;
mod presence;
mod probe;
mod process;
mod proof;
mod scripts;
mod shares;
mod state;
mod telemetry;
mod wire;

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use prometheus::Registry;
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;
use tokio::sync::{mpsc, oneshot, watch};

pub(crate) use port::EVENTS_CHANNEL;
#[cfg(any(test, fuzzing))]
pub(crate) use port::offline::converse;
pub(crate) use probe::{denied, denied_to_control_plane};
pub(crate) use process::{ProcessHandle, ProcessRequest, Upgraded};
pub(crate) use proof::demand as demand_proof;

use crate::config::{Config, Role};
use crate::engine::SavedState;
use crate::metrics::control::ControlMetrics;
use crate::metrics::port::PortMetrics;
use crate::net::Listener;
use crate::route::{Routes, Served};
use crate::status::StatusBoard;
use crate::threads::runtime;
use checked::CheckedConfig;
use control::Control;
use driver::{Driver, Reload, Suspension};
use state::StateFile;
use telemetry::Telemetry;

const RELOADS_MAX: usize = 16;

/// The engine and the Sentinel port, each on a thread of its own, so that neither apps' load nor
/// a flood on the port can delay a probe and cause a failover.
pub(crate) struct ControlPlane {
    config: watch::Sender<Arc<Config>>,
    reloads: mpsc::Sender<Reload>,
    suspensions: mpsc::Sender<Suspension>,
    /// While it is true, the port takes no request.
    is_suspended: watch::Sender<bool>,
    threads: [JoinHandle<()>; 2],
}

/// An engine that has stopped for an upgrade. Dropping it ends the engine for good.
pub(crate) struct StoppedEngine {
    state: SavedState,
    call_off: oneshot::Sender<oneshot::Sender<io::Result<()>>>,
}

/// What an engine leaves to the one in the next process.
#[derive(Serialize, Deserialize)]
pub(crate) struct Legacy {
    /// It counts where there is no state file: for an observer, and in a new `state_dir`.
    state: SavedState,
    is_observer: bool,
    pub served: Served,
}

impl StoppedEngine {
    pub fn legacy(&self, role: Role, routes: &Routes) -> Legacy {
        Legacy {
            state: self.state.clone(),
            is_observer: role == Role::Observer,
            served: routes.served(),
        }
    }
}

impl ControlPlane {
    /// Fails if the state file or a certificate is unusable.
    pub fn start(
        config: &Config,
        legacy: Option<Legacy>,
        listeners: &[Arc<Listener>],
        routes: Arc<Routes>,
        board: Arc<StatusBoard>,
        process: ProcessHandle,
        registry: &Registry,
    ) -> io::Result<Self> {
        let has_role = |it: &&Legacy| it.is_observer == (config.sentinel.role == Role::Observer);
        let remembered = legacy.as_ref().filter(has_role).map(|it| it.state.clone());
        let (state, state_file) = load_state(config, remembered)?;
        let metrics = ControlMetrics::register(registry, Arc::clone(&board), Arc::clone(&routes));
        let telemetry = Telemetry::new(Arc::clone(&board), metrics.map_err(io::Error::other)?);
        let checked = CheckedConfig::new(config)?;
        let config = watch::Sender::new(Arc::clone(checked.config()));
        let apps = Arc::clone(&process.apps);
        let mut driver = Driver::new(state, state_file, checked, routes, apps, telemetry);
        if let Some(legacy) = legacy {
            driver.succeed(legacy.served);
        }
        let (control, requests) = Control::new();
        let (reloads, reload_inbox) = mpsc::channel(RELOADS_MAX);
        // The port comes first, so that scripts hear the engine's first event.
        let watched = config.subscribe();
        let is_suspended = process.is_suspended.clone();
        let port = start_port(listeners, board, control, process, watched, registry)?;
        let (suspensions, suspension_inbox) = mpsc::channel(1);
        let engine = spawn(
            "engine",
            runtime()?,
            driver.run(requests, reload_inbox, suspension_inbox),
        )?;
        Ok(Self {
            config,
            reloads,
            suspensions,
            is_suspended,
            threads: [port, engine],
        })
    }

    /// On an error nothing changes. The role, `state_dir` and the port's address must be the same.
    pub fn reload(&self, config: &Config) -> io::Result<()> {
        let checked = CheckedConfig::new(config)?;
        let config = Arc::clone(checked.config());
        let sent = self.reloads.try_send(Ok(checked));
        sent.map_err(|_| io::Error::other("earlier reloads are still being applied"))?;
        self.config.send_replace(config);
        Ok(())
    }

    /// Has the status show that a reload was refused, until a reload succeeds.
    pub fn note_refused_reload(&self, cause: String) {
        // If the queue is full, the log and the metric still show the refusal.
        self.reloads.try_send(Err(cause)).ok();
    }

    /// Blocks until the engine has stopped and the state file is free. `None` if that would disturb
    /// a failover or a save. The port then closes its clients, who must not be told what is outdated.
    pub fn suspend(&self) -> Option<StoppedEngine> {
        let ((stopped, state), (call_off, called_off)) = (oneshot::channel(), oneshot::channel());
        self.suspensions
            .blocking_send(Suspension {
                stopped,
                called_off,
            })
            .ok()?;
        let state = state.blocking_recv().ok()?;
        self.is_suspended.send_replace(true);
        Some(StoppedEngine { state, call_off })
    }

    /// Blocks until an engine runs again. The other process must have ended.
    pub fn resume(&self, engine: StoppedEngine) -> io::Result<()> {
        let (asker, outcome) = oneshot::channel();
        engine.call_off.send(asker).ok();
        outcome.blocking_recv().map_err(io::Error::other)??;
        self.is_suspended.send_replace(false);
        Ok(())
    }

    /// Everything that was promised is already on disk. Only after an upgrade does this wait, for the
    /// scripts that are under way.
    pub fn shutdown(self) {
        drop((self.config, self.reloads));
        for thread in self.threads {
            // A panic has been reported where it happened.
            thread.join().ok();
        }
    }
}

fn load_state(
    config: &Config,
    remembered: Option<SavedState>,
) -> io::Result<(SavedState, Option<StateFile>)> {
    if config.sentinel.role == Role::Observer {
        let new = || SavedState::new(state::new_id().into());
        return Ok((remembered.unwrap_or_else(new), None));
    }
    let file = StateFile::open(&config.state_dir)?;
    let saved = file.load()?;
    let is_first_start = saved.is_none();
    let inherited_id = config.inherited.as_ref().and_then(|it| it.id.clone());
    let mut state = (saved.or(remembered))
        .unwrap_or_else(|| SavedState::new(inherited_id.unwrap_or_else(state::new_id).into()));
    if let Some(inherited) = &config.inherited {
        state::inherit(&mut state, inherited);
    }
    // Peers count an id as a voter for good, so they must not hear one that could be lost.
    if is_first_start {
        let shown = config.state_dir.display();
        file.save(&state).map_err(|error| {
            io::Error::other(format!("cannot write to state_dir {shown}: {error}"))
        })?;
    }
    Ok((state, Some(file)))
}

fn start_port(
    listeners: &[Arc<Listener>],
    board: Arc<StatusBoard>,
    control: Control,
    process: ProcessHandle,
    config: watch::Receiver<Arc<Config>>,
    registry: &Registry,
) -> io::Result<JoinHandle<()>> {
    let runtime = runtime()?;
    let scripts = scripts::ScriptQueue::default();
    runtime.spawn(scripts.clone().run(&board, control.clone(), config.clone()));
    let metrics = PortMetrics::register(registry).map_err(io::Error::other)?;
    let (is_replaced, queue) = (process.is_suspended.subscribe(), scripts.clone());
    let port = port::Port::new(board, control, scripts, process, config.clone(), metrics);
    let acceptors = {
        let _inside = runtime.enter();
        (listeners.iter().map(|it| it.acceptor())).collect::<io::Result<_>>()?
    };
    spawn("sentinel-port", runtime, async move {
        port::serve(port, acceptors).await;
        if *is_replaced.borrow() {
            queue.finish().await;
        }
    })
}

fn spawn(
    name: &str,
    runtime: Runtime,
    work: impl Future<Output = ()> + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name(name.to_owned()).spawn(move || {
        runtime.block_on(work);
        // A name look-up or a disk may hang.
        runtime.shutdown_background();
    })
}
