//! Wires the data plane, the control plane and the admin port together.

use std::io;
use std::sync::Arc;

use prometheus::Registry;
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinHandle, spawn_blocking};

use super::listeners::Listeners;
use crate::admin::{self, Readiness};
use crate::apps::Apps;
use crate::config::{Config, Listen, LoadError, SocketMode};
use crate::metrics::process::ProcessMetrics;
use crate::net::{Listener, OpenFiles, ServerCertificates};
use crate::proxy::{Capacity, Proxy, Service};
use crate::route::Routes;
use crate::sentinel::{ControlPlane, Legacy, ProcessHandle, ProcessRequest};
use crate::status::StatusBoard;

pub(super) struct Server {
    /// From `standfast reload` and `standfast upgrade`.
    pub requests: mpsc::Receiver<ProcessRequest>,
    pub config: Config,
    pub listeners: Listeners,
    pub proxy: Proxy,
    pub control: ControlPlane,
    pub routes: Arc<Routes>,
    metrics: ProcessMetrics,
    readiness: Arc<Readiness>,
    admin: AbortHandle,
}

/// A server that has its sockets and its workers, and has not yet touched the state file.
pub(super) struct PreparedServer {
    pub proxy: Proxy,
    config: Config,
    listeners: Listeners,
    sentinel_port: Vec<Arc<Listener>>,
    admin_port: Arc<Listener>,
    registry: Registry,
    routes: Arc<Routes>,
    apps: Arc<Apps>,
}

impl PreparedServer {
    /// Every socket comes first, so that a second copy stops before it touches the state file.
    pub fn new(config: Config, inherited: Vec<Listener>) -> io::Result<(Self, Vec<Service>)> {
        let mut listeners = Listeners::new(inherited);
        let sentinel_port = sentinel_port(&config, &mut listeners)?;
        let admin_port = listeners.take(&config.admin.listen, config.admin.socket_mode)?;
        listeners.require_use_by(&config.masters)?;
        let services = listeners.commit(listeners.prepare(&config.masters)?);
        announce(&config);
        let (registry, routes, apps) = (Registry::new(), Arc::<Routes>::default(), Arc::default());
        let proxy = Proxy::start(
            config.workers,
            capacity(&config),
            Arc::clone(&routes),
            &apps,
            &registry,
        )?;
        let prepared = Self {
            proxy,
            config,
            listeners,
            sentinel_port,
            admin_port,
            registry,
            routes,
            apps,
        };
        Ok((prepared, services))
    }

    /// The admin port runs on the caller's runtime, and each plane on threads of its own.
    pub fn start(self, legacy: Option<Legacy>) -> io::Result<Server> {
        let Self {
            config,
            registry,
            routes,
            ..
        } = self;
        let metrics = ProcessMetrics::register(&registry).map_err(io::Error::other)?;
        let board = Arc::new(StatusBoard::default());
        let readiness = Arc::new(Readiness::new(Arc::clone(&routes), &config.masters));
        let (process, requests) = ProcessHandle::new(self.apps);
        let control = ControlPlane::start(
            &config,
            legacy,
            &self.sentinel_port,
            Arc::clone(&routes),
            Arc::clone(&board),
            process,
            &registry,
        )?;
        Ok(Server {
            admin: admin::spawn(
                self.admin_port,
                board,
                readiness.clone(),
                registry,
                &metrics,
            )?,
            listeners: self.listeners,
            proxy: self.proxy,
            requests,
            config,
            control,
            routes,
            metrics,
            readiness,
        })
    }
}

impl Server {
    pub fn start(config: Config, inherited: Vec<Listener>) -> io::Result<Self> {
        let (prepared, services) = PreparedServer::new(config, inherited)?;
        let mut server = prepared.start(None)?;
        server.proxy.serve(services);
        Ok(server)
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
            return Err(io::Error::other(format!(
                "changing {key} takes a restart, or `standfast upgrade`"
            )));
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
        drop((self.listeners, self.requests));
        let (proxy, control) = (self.proxy, self.control);
        let stop = move || {
            proxy.shutdown(limit);
            control.shutdown();
        };
        spawn_blocking(stop).await?;
        tracing::info!("stopped");
        Ok(())
    }

    /// Another process serves.
    pub fn retire(self) -> Retirement {
        self.admin.abort();
        drop((self.listeners, self.requests));
        let (proxy, control) = (self.proxy, self.control);
        Retirement {
            scripts: spawn_blocking(move || control.shutdown()),
            relays: spawn_blocking(move || proxy.retire()),
        }
    }
}

/// What a process that has been replaced still sees through.
pub(super) struct Retirement {
    pub scripts: JoinHandle<()>,
    pub relays: JoinHandle<()>,
}

fn sentinel_port(config: &Config, listeners: &mut Listeners) -> io::Result<Vec<Arc<Listener>>> {
    let port = &config.sentinel;
    let certificates = port
        .tls
        .as_ref()
        .map(|tls| ServerCertificates::load(&tls.server));
    let certificates = certificates.transpose()?;
    let first = listeners.take(&Listen::Tcp(port.listen), SocketMode::OWNER_AND_GROUP)?;
    first.set_tls(port.tls_to_own_port().and(certificates.clone()));
    let mut all = vec![first];
    for socket in &port.also_listen {
        let listener = listeners.take_beside(*socket)?;
        all.extend(
            listener.inspect(|it| it.set_tls(certificates.clone().filter(|_| socket.has_tls))),
        );
    }
    Ok(all)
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
            (old.sentinel.listen, &old.sentinel.also_listen)
                != (new.sentinel.listen, &new.sentinel.also_listen),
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
