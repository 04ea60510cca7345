//! Notices when the file of `--members` has changed.

use std::path::Path;
use std::time::Duration;

use tokio::time::{Interval, MissedTickBehavior, interval};

use crate::config::Members;

const PERIOD: Duration = Duration::from_millis(500);

pub(super) struct MembersWatch<'a> {
    path: Option<&'a Path>,
    looks: Interval,
    /// What the file had at the last reload, and at the last look. `None` where it could not be read.
    applied: Option<Members>,
    seen: Option<Members>,
}

impl<'a> MembersWatch<'a> {
    /// Make it before the configuration is first read, so that no change falls in between.
    pub fn new(path: Option<&'a Path>) -> Self {
        let (mut looks, applied) = (interval(PERIOD), path.and_then(|it| Members::read(it).ok()));
        looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            path,
            looks,
            seen: applied.clone(),
            applied,
        }
    }

    /// A change must last for two looks, since half a file would make for a smaller majority. Cancel safe.
    pub async fn changed(&mut self) {
        let Some(path) = self.path else {
            return std::future::pending().await;
        };
        loop {
            self.looks.tick().await;
            let previous = std::mem::replace(&mut self.seen, Members::read(path).ok());
            if previous == self.seen && previous != self.applied {
                self.applied = previous;
                return;
            }
        }
    }
}
