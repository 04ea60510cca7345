//! What all of the port's clients share.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::watch;

use super::clients::PortClients;
use super::crash::CrashPoints;
use super::top::Canvass;
use crate::config::Config;
use crate::metrics::port::PortMetrics;
use crate::net::OpenFiles;
use crate::sentinel::control::Control;
use crate::sentinel::process::ProcessHandle;
use crate::sentinel::scripts::ScriptQueue;
use crate::status::StatusBoard;

pub(in crate::sentinel) struct Port {
    pub(super) board: Arc<StatusBoard>,
    pub(super) control: Control,
    pub(super) scripts: ScriptQueue,
    pub(super) process: ProcessHandle,
    pub(super) config: watch::Receiver<Arc<Config>>,
    pub(super) clients: Arc<PortClients>,
    pub(super) metrics: PortMetrics,
    pub(super) crash_points: CrashPoints,
    pub(super) canvass: Canvass,
    pub(super) started: Instant,
}

impl Port {
    pub fn new(
        board: Arc<StatusBoard>,
        control: Control,
        scripts: ScriptQueue,
        process: ProcessHandle,
        config: watch::Receiver<Arc<Config>>,
        metrics: PortMetrics,
    ) -> Self {
        let clients_max = OpenFiles::allowed().sentinel_clients();
        Self {
            board,
            control,
            scripts,
            process,
            config,
            clients: Arc::new(PortClients::new(clients_max, metrics.clients.clone())),
            metrics,
            crash_points: CrashPoints::default(),
            canvass: Canvass::default(),
            started: Instant::now(),
        }
    }

    pub(super) fn config(&self) -> Arc<Config> {
        Arc::clone(&self.config.borrow())
    }
}
