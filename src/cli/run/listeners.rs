//! The listening sockets, which outlive a reload so that it refuses no connection.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use crate::config::{Listen, MasterConfig, PortSocket, SocketMode};
use crate::net::{Connector, Listener, ServerCertificates, SocketOwner};
use crate::proxy::Service;

pub(super) struct Listeners {
    open: HashMap<Listen, Arc<Listener>>,
    /// The Sentinel port and the admin port, which no reload changes.
    fixed: Vec<Arc<Listener>>,
}

pub(super) struct Prepared(Vec<(Service, Option<Arc<ServerCertificates>>)>);

impl Listeners {
    pub fn new(inherited: Vec<Listener>) -> Self {
        let entry = |listener: Listener| (listener.address().clone(), Arc::new(listener));
        let open = inherited.into_iter().map(entry).collect();
        Self {
            open,
            fixed: Vec::new(),
        }
    }

    /// A listener for the life of the process.
    pub fn take(&mut self, listen: &Listen, mode: SocketMode) -> io::Result<Arc<Listener>> {
        let bind = || Listener::bind(listen, mode).map(Arc::new);
        let listener = self.open.remove(listen).map_or_else(bind, Ok)?;
        listener.set_mode(mode)?;
        self.fixed.push(Arc::clone(&listener));
        Ok(listener)
    }

    /// The same, for a further address of the Sentinel port.
    pub fn take_beside(&mut self, socket: PortSocket) -> io::Result<Option<Arc<Listener>>> {
        let listener = match self.open.remove(&Listen::Tcp(socket.address)) {
            None => Listener::bind_beside(socket)?.map(Arc::new),
            inherited => inherited,
        };
        self.fixed.extend(listener.clone());
        Ok(listener)
    }

    pub fn all(&self) -> impl Iterator<Item = &Listener> {
        self.open.values().chain(&self.fixed).map(Arc::as_ref)
    }

    /// Fails if the service manager has passed a socket that none of `masters` will accept from.
    pub fn require_use_by(&self, masters: &[MasterConfig]) -> io::Result<()> {
        let is_used = |listen| {
            masters
                .iter()
                .flat_map(MasterConfig::listeners)
                .any(|used| used == listen)
        };
        let passed = self
            .open
            .values()
            .filter(|it| it.owner() == SocketOwner::ServiceManager);
        match passed
            .map(|it| it.address())
            .find(|listen| !is_used(*listen))
        {
            Some(listen) => Err(io::Error::other(format!(
                "the service manager passed a socket on {listen}, but no `listen` has that address"
            ))),
            None => Ok(()),
        }
    }

    /// Opens what `masters` need. Dropping the result undoes it.
    pub fn prepare(&self, masters: &[MasterConfig]) -> io::Result<Prepared> {
        let mut prepared = Vec::new();
        for master in masters {
            let certificates = master.listen_tls.as_ref().map(ServerCertificates::load);
            prepared.push((self.service(master)?, certificates.transpose()?));
        }
        Ok(Prepared(prepared))
    }

    /// Puts the new certificates and modes in use, and lets go of the sockets no longer needed.
    pub fn commit(&mut self, Prepared(prepared): Prepared) -> Vec<Service> {
        self.open.clear();
        for (service, certificates) in &prepared {
            for listener in std::iter::once(&service.listener).chain(&service.replica_listener) {
                listener.set_tls(certificates.clone());
                if let Err(error) = listener.set_mode(service.config.socket_mode) {
                    tracing::error!("cannot set the mode of {}: {error}", listener.address());
                }
                self.open
                    .insert(listener.address().clone(), Arc::clone(listener));
            }
        }
        prepared.into_iter().map(|(service, _)| service).collect()
    }

    fn service(&self, master: &MasterConfig) -> io::Result<Service> {
        let share = |listen| match self.open.get(listen) {
            Some(listener) => Ok(Arc::clone(listener)),
            None => Listener::bind(listen, master.socket_mode).map(Arc::new),
        };
        Ok(Service {
            config: master.clone(),
            listener: share(&master.listen)?,
            replica_listener: master.replica_listen.as_ref().map(share).transpose()?,
            connector: Connector::for_nodes(master)?,
        })
    }
}
