//! One entry of the stream of events.

use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// Something that happened, in Sentinel's words.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Event {
    /// Counts from 1 in each process.
    pub sequence: u64,
    pub unix_ms: u64,
    /// The pub/sub channel, such as `+switch-master`.
    pub name: String,
    /// The pub/sub message.
    pub payload: String,
    /// The reason, where the payload has no room for it, as for an aborted failover.
    pub detail: Option<String>,
    /// The master that it concerns.
    pub master: Option<String>,
    /// Sentinel logs it as a warning, and so passes it to the notification script.
    pub warning: bool,
}

impl Event {
    /// Whether both say the same of the same thing. An election's epoch does not count.
    pub fn repeats(&self, other: &Self) -> bool {
        let is_numbered = matches!(&*self.name, "+new-epoch" | "+vote-for-leader");
        (&self.name, &self.master) == (&other.name, &other.master)
            && (is_numbered || self.payload == other.payload)
    }

    /// In RFC 3339, with milliseconds.
    pub fn timestamp(&self) -> String {
        let time = UNIX_EPOCH + Duration::from_millis(self.unix_ms);
        humantime::format_rfc3339_millis(time).to_string()
    }
}
