//! Answers a voter that asks for this proxy's share of `standfast top --all`.

use std::sync::Arc;

use bytes::Bytes;
use tokio::task::JoinSet;

use crate::apps::Apps;
use crate::resp::codec::{self, Frame, bytes, items, text};
use crate::top::{CANVASS_CHANNEL, Viewer};

/// Of each ranking, by each measure. That keeps a share within the Sentinel port's limit on a request.
const LEADERS_SHARED: usize = 10;
const UNDER_WAY_MAX: usize = 8;

/// For one link to a voter. The workers are asked beside that link, so a busy one delays no vote.
pub(super) struct Shares {
    apps: Arc<Apps>,
    master: String,
    under_way: JoinSet<Option<Bytes>>,
}

impl Shares {
    pub fn new(apps: Arc<Apps>, master: &str) -> Self {
        Self {
            apps,
            master: master.to_owned(),
            under_way: JoinSet::new(),
        }
    }

    /// Returns whether the frame is a voter's call.
    pub fn handle_frame(&mut self, frame: &Frame) -> bool {
        let [kind, channel, viewer] = items(frame) else {
            return false;
        };
        if bytes(kind) != Some(b"message") || bytes(channel) != Some(CANVASS_CHANNEL.as_bytes()) {
            return false;
        }
        if let (Ok(viewer), ..UNDER_WAY_MAX) =
            (text(viewer).parse::<Viewer>(), self.under_way.len())
        {
            let (apps, master) = (Arc::clone(&self.apps), self.master.clone());
            self.under_way.spawn(async move {
                let report = apps.top(&master, viewer).await?.abridged(LEADERS_SHARED);
                let report = serde_json::to_string(&report).ok()?;
                Some(codec::command(&[
                    "STANDFAST",
                    "SHARE",
                    &viewer.to_string(),
                    &report,
                ]))
            });
        }
        true
    }

    /// The next command to send. `None` if no share is under way. Cancel safe.
    pub async fn next(&mut self) -> Option<Bytes> {
        self.under_way.join_next().await?.ok()?
    }
}
