//! A config as the control plane uses it, checked before the engine sees it.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use crate::config::{Config, Role};
use crate::engine::{Definition, Membership};
use crate::net::Connector;

pub(super) struct CheckedConfig {
    config: Arc<Config>,
    peer_connector: Connector,
    node_connectors: HashMap<String, Connector>,
    /// For masters added at run time, which have no TLS settings of their own.
    first_node_connector: Connector,
}

impl CheckedConfig {
    /// Fails if a certificate is unusable.
    pub fn new(config: &Config) -> io::Result<Self> {
        let mut node_connectors = HashMap::new();
        for master in &config.masters {
            node_connectors.insert(master.name.clone(), Connector::for_nodes(master)?);
        }
        let first_tls =
            (config.masters.first()).map_or(config.sentinel.tls_to_voters(), |it| it.tls.as_ref());
        Ok(Self {
            peer_connector: Connector::for_voters(&config.sentinel)?,
            first_node_connector: Connector::new(first_tls)?,
            node_connectors,
            config: Arc::new(config.clone()),
        })
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    pub fn membership(&self) -> Membership {
        let sentinel = &self.config.sentinel;
        Membership {
            observer: sentinel.role == Role::Observer,
            introduction: sentinel.into(),
            peers: sentinel.peers.clone(),
            ..Membership::voter_at(&sentinel.listen.into())
        }
    }

    pub fn definitions(&self) -> Vec<Definition> {
        self.config.masters.iter().map(Definition::from).collect()
    }

    pub fn peer_connector(&self) -> Connector {
        self.peer_connector.clone()
    }

    pub fn node_connector(&self, master: &str) -> Connector {
        let own = self.node_connectors.get(master);
        own.unwrap_or(&self.first_node_connector).clone()
    }
}
