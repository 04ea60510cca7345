//! `STANDFAST TOP`: this proxy's report, or that of the whole fleet.
//!
//! An observer's port is seldom in reach. So a voter asks the other proxies on the connections that they
//! keep open to it, and each sends its share back with `STANDFAST SHARE`.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{broadcast, watch};
use tokio::time::timeout;

use super::clients::Profile;
use super::reply::{Error, Reply};
use crate::threads::lock;
use crate::top::{CANVASS_CHANNEL, Report, Survey, Viewer};

/// How long a voter waits for the others' shares.
const PATIENCE: Duration = Duration::from_millis(900);
const CALLS_MAX: usize = 16;

/// The shares that have come for one viewer, and how many they are.
type Tally = watch::Sender<(Report, usize)>;

pub(super) struct Canvass {
    /// Each names a master.
    calls: broadcast::Sender<(Arc<str>, Viewer)>,
    tallies: Mutex<HashMap<Viewer, Tally>>,
}

impl Default for Canvass {
    fn default() -> Self {
        Self {
            calls: broadcast::Sender::new(CALLS_MAX),
            tallies: Mutex::default(),
        }
    }
}

impl Canvass {
    /// Adds the shares of the `others` to this proxy's `own` report.
    pub async fn survey(&self, master: &str, viewer: Viewer, own: Report, others: usize) -> Survey {
        let (tally, mut progress) = watch::channel((own, 1));
        {
            let mut tallies = lock(&self.tallies);
            tallies.retain(|_, it| !it.is_closed());
            tallies.insert(viewer, tally);
        }
        self.calls.send((master.into(), viewer)).ok();
        let is_complete = progress.wait_for(|(_, answered)| *answered > others);
        timeout(PATIENCE, is_complete).await.ok();
        let (report, answered) = progress.borrow().clone();
        Survey {
            report,
            asked: answered.max(1 + others),
            answered,
        }
    }

    /// A share that comes too late is dropped.
    pub fn note_share(&self, viewer: Viewer, text: &str) -> Result<(), Error> {
        if let Some(tally) = lock(&self.tallies)
            .get(&viewer)
            .filter(|it| !it.is_closed())
        {
            let share = serde_json::from_str(text).map_err(|_| Error::new("This is no report"))?;
            tally.send_modify(|(report, answered)| {
                report.merge(&share);
                *answered += 1;
            });
        }
        Ok(())
    }
}

/// The calls for one client of the port.
#[derive(Default)]
pub(super) struct Calls(Option<broadcast::Receiver<(Arc<str>, Viewer)>>);

impl Calls {
    /// The message for a client that has said that it is a proxy. For any other it never comes. Cancel safe.
    pub async fn next(&mut self, canvass: &Canvass, client: &Profile) -> Reply {
        let Some((own_master, _)) = client.presence.as_deref() else {
            return std::future::pending().await;
        };
        let calls = self.0.get_or_insert_with(|| canvass.calls.subscribe());
        loop {
            if let Ok((master, viewer)) = calls.recv().await
                && *master == **own_master
            {
                return Reply::Push(vec![
                    Reply::bulk("message"),
                    Reply::bulk(CANVASS_CHANNEL),
                    Reply::bulk(viewer),
                ]);
            }
        }
    }
}
