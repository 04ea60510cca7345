//! The listening sockets, which outlive a reload so that it refuses no connection.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use crate::config::{Listen, MasterConfig, SocketMode};
use crate::net::{Connector, Listener, ServerCertificates};
use crate::proxy::Service;

pub(super) struct Listeners {
    open: HashMap<Listen, Arc<Listener>>,
}

pub(super) struct Prepared(Vec<(Service, Option<Arc<ServerCertificates>>)>);

impl Listeners {
    pub fn new(inherited: Vec<Listener>) -> Self {
        let entry = |listener: Listener| (listener.address().clone(), Arc::new(listener));
        let open = inherited.into_iter().map(entry).collect();
        Self { open }
    }

    /// A listener for one owner, for the life of the process.
    pub fn take(&mut self, listen: &Listen, mode: SocketMode) -> io::Result<Listener> {
        let inherited = self.open.remove(listen).and_then(Arc::into_inner);
        inherited.map_or_else(|| Listener::bind(listen, mode), Ok)
    }

    /// Fails if a socket was inherited that none of `masters` will accept from.
    pub fn require_use_by(&self, masters: &[MasterConfig]) -> io::Result<()> {
        let is_used = |listen| {
            masters
                .iter()
                .flat_map(MasterConfig::listeners)
                .any(|used| used == listen)
        };
        match self.open.keys().find(|listen| !is_used(*listen)) {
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
