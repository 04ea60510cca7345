//! Divides the process's limit on open files, so that a crowd on one port cannot take what another
//! port, the links to nodes and peers, the state file or a reload needs.

use std::sync::Arc;

use rustix::process::{Resource, getrlimit};

use crate::config::Config;

const SENTINEL_PORT_MAX: usize = 10_000;
const ADMIN_PORT_MAX: usize = 128;
/// Beyond its clients, the Sentinel port keeps this many open that it is refusing or evicting.
const SENTINEL_PORT_LEAVING: usize = 4;

/// For logs, files, scripts, name look-ups and the control plane's threads.
const FOR_PROCESS: usize = 48;
const FOR_WORKER: usize = 8;
/// For a master's links to about eight nodes and eight peers.
const FOR_MASTER: usize = 32;

/// The limit on open files.
#[derive(Clone, Copy)]
pub(crate) struct OpenFiles(usize);

impl OpenFiles {
    pub fn allowed() -> Self {
        let limit = getrlimit(Resource::Nofile).current;
        Self(limit.map_or(usize::MAX, |it| it.try_into().unwrap_or(usize::MAX)))
    }

    pub fn sentinel_clients(self) -> usize {
        (self.0 / 8).min(SENTINEL_PORT_MAX)
    }

    /// Also those that have no slot, and are about to be closed.
    pub fn sentinel_connections(self) -> usize {
        self.sentinel_clients() + SENTINEL_PORT_LEAVING
    }

    pub fn admin_connections(self) -> usize {
        (self.0 / 32).min(ADMIN_PORT_MAX)
    }

    /// For apps and backend connections.
    pub fn data_plane(self, config: &Config) -> usize {
        let (workers, masters) = (config.workers, config.masters.len());
        // Each worker has a copy of each of a master's two listeners.
        let planned = FOR_PROCESS + workers * FOR_WORKER + masters * (FOR_MASTER + 2 * workers);
        // A reload can add masters, and discovery more nodes and peers.
        let growth = self.0 / 32;
        let ports = self.sentinel_connections() + self.admin_connections();
        self.0
            .saturating_sub((planned + growth).min(self.0 / 2) + ports)
    }
}

/// Counts the descriptors that are taken from it, until each is dropped.
#[derive(Default)]
pub(crate) struct Descriptors(Arc<()>);

pub(crate) struct Descriptor {
    _counted: Arc<()>,
}

impl Descriptors {
    pub fn take(&self) -> Descriptor {
        let _counted = Arc::clone(&self.0);
        Descriptor { _counted }
    }

    pub fn taken(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}
