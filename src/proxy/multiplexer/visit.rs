//! Who a client is and how long it has been here, for an operator's list.

use std::cell::OnceCell;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::apps::App;
use crate::config::Listen;
use crate::proxy::backend::ClientId;
use crate::proxy::identity::{Credentials, Protocol};
use crate::proxy::session::{Context, Session, Time};

/// Redis takes a name of any length, and a list must stay small.
const LABEL_BYTES_MAX: usize = 256;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Arrival {
    pub id: u64,
    /// `None` on a Unix socket.
    pub from: Option<SocketAddr>,
    pub at: Time,
}

/// A request reads no clock. Each sweep notes whether there has been one since the last.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Visit {
    arrival: Arrival,
    active_at: Time,
    requests_seen: u64,
    /// As text, which takes longer to make than all else in a sample for `standfast top`.
    #[serde(skip)]
    host: OnceCell<Box<str>>,
}

/// Where and when a list is made.
pub(crate) struct Listing<'a> {
    pub master: &'a str,
    pub listen: &'a Listen,
    pub replica_listen: &'a Listen,
    /// Which address a client of a wildcard has connected to.
    pub local_address: &'a dyn Fn(ClientId) -> Option<SocketAddr>,
    pub now: Time,
}

impl Visit {
    pub fn new(arrival: Arrival) -> Self {
        Self {
            arrival,
            active_at: arrival.at,
            requests_seen: 0,
            host: OnceCell::new(),
        }
    }

    pub fn id(&self) -> u64 {
        self.arrival.id
    }

    /// What `standfast top` calls the app: its name, or else its user and its host.
    pub fn app_name(&self, session: &Session) -> Vec<u8> {
        match &session.overview().labels().name[..] {
            [] => {
                let host = self.host.get_or_init(|| match self.arrival.from {
                    Some(from) => from.ip().to_canonical().to_string().into(),
                    None => "unix".into(),
                });
                [session.identity().credentials.user(), b"@", host.as_bytes()].concat()
            }
            name => name[..name.len().min(LABEL_BYTES_MAX)].to_vec(),
        }
    }

    pub fn sweep(&mut self, requests: u64, now: Time) {
        if std::mem::replace(&mut self.requests_seen, requests) != requests {
            self.active_at = now;
        }
    }

    pub fn describe(
        &mut self,
        session: &Session,
        cx: &Context,
        listen: &Listen,
        listing: &Listing,
    ) -> App {
        self.sweep(session.overview().requests_received(), listing.now);
        let Arrival { id, from, at } = self.arrival;
        let (identity, session) = (session.identity(), session.overview());
        let labels = session.labels();
        let text = |bytes: &[u8]| {
            String::from_utf8_lossy(&bytes[..bytes.len().min(LABEL_BYTES_MAX)]).into_owned()
        };
        App {
            id,
            master: listing.master.to_owned(),
            // The id makes up for a port, so that the client of a Unix socket can be named too.
            address: from.map_or_else(|| format!("unix:{id}"), |from| from.to_string()),
            listen: listen.to_string(),
            name: text(&labels.name),
            library: text(&labels.library),
            library_version: text(&labels.version),
            user: match &identity.credentials {
                Credentials::Unproven => String::new(),
                Credentials::Anonymous => "default".to_owned(),
                Credentials::Password { user, .. } => text(user),
            },
            database: identity.database,
            protocol: if identity.protocol == Protocol::Resp3 {
                3
            } else {
                2
            },
            connection: session.connection(),
            subscriber: session.is_subscriber(),
            age_seconds: listing.now.saturating_sub(at).as_secs(),
            idle_seconds: listing.now.saturating_sub(self.active_at).as_secs(),
            requests: self.requests_seen,
            last_command: session.last_command(cx),
            waiting_for: session.waiting_for(cx),
        }
    }
}
