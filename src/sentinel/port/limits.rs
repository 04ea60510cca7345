//! What one client of the Sentinel port may cost, and the count of those who went past it.

use std::time::Duration;

use prometheus::{IntCounterVec, Opts, Registry};

use crate::net::OpenFiles;

pub(super) const REQUEST_BYTES_MAX: usize = 64 * 1024;
/// Room for `HELLO` with a user, a long password and a name.
pub(super) const UNAUTHENTICATED_BYTES_MAX: usize = 4 * 1024;
pub(super) const AUTHENTICATION_TIMEOUT: Duration = Duration::from_secs(10);
/// Once this much is waiting to be sent, no further request is run until the client has read it.
pub(super) const OUTPUT_BYTES_MAX: usize = 4 * 1024;
pub(super) const OUTPUT_TIMEOUT: Duration = Duration::from_secs(30);
pub(super) const SUBSCRIPTIONS_MAX: usize = 256;
/// For channels, patterns and client names.
pub(super) const NAME_BYTES_MAX: usize = 256;

pub(super) fn clients_max() -> usize {
    OpenFiles::allowed().sentinel_clients()
}

/// Also those that have no seat, and are about to be closed.
pub(super) fn connections_max() -> usize {
    OpenFiles::allowed().sentinel_connections()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Limit {
    Clients,
    Authentication,
    Request,
    Output,
    Subscriptions,
}

impl Limit {
    const ALL: [Self; 5] = [
        Self::Clients,
        Self::Authentication,
        Self::Request,
        Self::Output,
        Self::Subscriptions,
    ];

    fn label(self) -> &'static str {
        match self {
            Self::Clients => "clients",
            Self::Authentication => "authentication",
            Self::Request => "request",
            Self::Output => "output",
            Self::Subscriptions => "subscriptions",
        }
    }
}

pub(super) struct Refusals(IntCounterVec);

impl Refusals {
    pub fn new(registry: &Registry) -> Self {
        let options = Opts::new(
            "standfast_sentinel_port_refusals_total",
            "Clients and requests that the Sentinel port refused, by the limit that they passed.",
        );
        let counters = IntCounterVec::new(options, &["limit"]).expect("the name is valid");
        let registered = registry.register(Box::new(counters.clone()));
        registered.expect("there is one Sentinel port");
        for limit in Limit::ALL {
            counters.with_label_values(&[limit.label()]);
        }
        Self(counters)
    }

    pub fn count(&self, limit: Limit) {
        self.0.with_label_values(&[limit.label()]).inc();
    }
}
