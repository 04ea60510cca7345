//! Wires the data plane, the control plane and the admin port together.

use std::io;
use std::sync::Arc;

use prometheus::Registry;
use tokio::sync::mpsc;

use super::listeners::Listeners;
use crate::admin::{self, Readiness};
use crate::apps::Apps;
use crate::config::{Config, Listen, LoadError, SocketMode};
use crate::metrics::process::ProcessMetrics;
use crate::net::{Listener, OpenFiles, ServerCertificates};
use crate::proxy::{Capacity, Proxy};
use crate::route::Routes;
use crate::sentinel::{ControlPlane, ProcessHandle, ReloadRequest};
use crate::status::StatusBoard;

pub(super) struct Server {
    /// From `standfast reload`.
    pub reload_requests: mpsc::Receiver<ReloadRequest>,
    metrics: ProcessMetrics,
    config: Config,
    listeners: Listeners,
    proxy: Proxy,
    control: ControlPlane,
    readiness: Arc<Readiness>,
}

impl Server {
    /// The admin port runs on the caller's runtime, and each plane on threads of its own.
    pub fn start(config: Config, inherited: Vec<Listener>) -> io::Result<Self> {
        // Every socket comes first, so that a second copy stops before it touches the state file.
        let mut listeners = Listeners::new(inherited);
        let sentinel_port = sentinel_port(&config, &mut listeners)?;
        let admin_port = listeners.take(&config.admin.listen, config.admin.socket_mode)?;
        listeners.require_use_by(&config.masters)?;
        let services = listeners.commit(listeners.prepare(&config.masters)?);
        announce(&config);

        let registry = Registry::new();
        let metrics = ProcessMetrics::register(&registry).map_err(io::Error::other)?;
        let routes = Arc::new(Routes::default());
        let board = Arc::new(StatusBoard::default());
        let readiness = Arc::new(Readiness::new(Arc::clone(&routes), &config.masters));
        let apps = Arc::new(Apps::default());
        let (process, reload_requests) = ProcessHandle::new(Arc::clone(&apps));
        let control = ControlPlane::start(
            &config,
            sentinel_port,
            Arc::clone(&routes),
            Arc::clone(&board),
            process,
            &registry,
        )?;
        let mut proxy = Proxy::start(config.workers, capacity(&config), routes, &apps, &registry)?;
        proxy.serve(services);
        admin::spawn(admin_port, board, readiness.clone(), registry, &metrics)?;
        Ok(Self {
            reload_requests,
            metrics,
            config,
            listeners,
            proxy,
            control,
            readiness,
        })
    }

    /// Applies all of `config` or, on failure, none of it.
    pub fn reload(&mut self, config: Result<Config, LoadError>) -> Result<(), String> {
        let outcome = match config {
            Ok(config) => self.apply(config).map_err(|error| error.to_string()),
            Err(error) => Err(error.to_string()),
        };
        self.metrics
            .last_reload_successful
            .set(outcome.is_ok().into());
        match &outcome {
            Ok(()) => tracing::info!("configuration reloaded"),
            Err(cause) => {
                tracing::error!("reload refused, the old configuration stays: {cause}");
                self.control.note_refused_reload(cause.clone());
            }
        }
        outcome
    }

    fn apply(&mut self, config: Config) -> io::Result<()> {
        if let Some(key) = needs_restart(&self.config, &config) {
            return Err(io::Error::other(format!("changing {key} takes a restart")));
        }
        let prepared = self.listeners.prepare(&config.masters)?;
        self.control.reload(&config)?;
        self.proxy.serve(self.listeners.commit(prepared));
        self.readiness.reload(&config.masters);
        self.config = config;
        Ok(())
    }

    /// The control plane stops last, because requests in flight may be waiting for a failover.
    pub async fn shutdown(self) -> io::Result<()> {
        let limit = self.config.shutdown_timeout;
        tracing::info!("shutting down: requests in flight have {limit:?} to finish");
        self.readiness.stop();
        drop((self.listeners, self.reload_requests));
        let (proxy, control) = (self.proxy, self.control);
        let stop = move || {
            proxy.shutdown(limit);
            control.shutdown();
        };
        tokio::task::spawn_blocking(stop).await?;
        tracing::info!("stopped");
        Ok(())
    }
}

fn sentinel_port(config: &Config, listeners: &mut Listeners) -> io::Result<Listener> {
    let listen = Listen::Tcp(config.sentinel.listen);
    let listener = listeners.take(&listen, SocketMode::OWNER_AND_GROUP)?;
    let tls = config.sentinel.tls.as_ref();
    listener.set_tls(
        tls.map(|tls| ServerCertificates::load(&tls.server))
            .transpose()?,
    );
    Ok(listener)
}

fn capacity(config: &Config) -> Capacity {
    let capacity = Capacity::new(config.clients_max, OpenFiles::allowed().data_plane(config));
    let assured = capacity.clients_assured();
    if assured < config.clients_max {
        tracing::info!(
            "the limit on open files assures room for {assured} clients, fewer than clients_max"
        );
    }
    capacity
}

fn announce(config: &Config) {
    tracing::info!(
        sentinel = %config.sentinel.listen,
        admin = %config.admin.listen,
        "standfast {} is starting",
        env!("CARGO_PKG_VERSION"),
    );
    for master in &config.masters {
        tracing::info!("apps reach {} at {}", master.name, master.listen);
    }
}

fn needs_restart(old: &Config, new: &Config) -> Option<&'static str> {
    [
        ("state_dir", old.state_dir != new.state_dir),
        ("workers", old.workers != new.workers),
        ("clients_max", old.clients_max != new.clients_max),
        ("sentinel.role", old.sentinel.role != new.sentinel.role),
        (
            "sentinel.listen",
            old.sentinel.listen != new.sentinel.listen,
        ),
        ("sentinel.tls", old.sentinel.tls != new.sentinel.tls),
        ("admin.listen", old.admin.listen != new.admin.listen),
        (
            "admin.socket_mode",
            old.admin.socket_mode != new.admin.socket_mode,
        ),
    ]
    .into_iter()
    .find_map(|(key, changed)| changed.then_some(key))
}
