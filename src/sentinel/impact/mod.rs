//! Adds to the status and the events what apps' requests have met, which no probe shows.

mod interruption;
mod refusals;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use self::interruption::Interruptions;
use self::refusals::Refusals;
use crate::apps::Apps;
use crate::engine::Notice;
use crate::status::{MasterStatus, Status};

pub(super) struct Impact {
    apps: Arc<Apps>,
    masters: HashMap<String, (Interruptions, Refusals)>,
}

impl Impact {
    pub fn new(apps: Arc<Apps>) -> Self {
        let masters = HashMap::new();
        Self { apps, masters }
    }

    /// Completes `status`, and returns an event for each interruption that has ended.
    pub fn review(&mut self, status: &mut Status, now: Instant) -> Vec<Notice> {
        self.masters.retain(|name, _| status.master(name).is_some());
        let mut notices = Vec::new();
        for master in &mut status.masters {
            let Some(experience) = self.apps.experience(&master.name) else {
                continue;
            };
            let (interruptions, refusals) = self.masters.entry(master.name.clone()).or_default();
            let summary = interruptions.review(master, &experience, now);
            notices.extend(summary.map(|summary| serving(master, summary)));
            master
                .findings
                .extend(refusals.review(&experience.metrics, now));
        }
        notices
    }

    /// Whether the status should be reviewed often, although the engine may have nothing to say.
    pub fn is_watching(&self) -> bool {
        self.masters.values().any(|(it, _)| it.is_watching())
    }

    /// A new engine holds every master at first, which is no outage.
    pub fn restart(&mut self) {
        self.masters.clear();
    }

    pub fn clients(&self, master: &str) -> u64 {
        let experience = self.apps.experience(master);
        experience.map_or(0, |it| it.metrics.clients.get().unsigned_abs())
    }
}

fn serving(master: &MasterStatus, summary: String) -> Notice {
    let (name, address) = (&master.name, &master.node.address);
    Notice {
        name: "+serving",
        payload: format!("master {name} {} {}", address.host(), address.port()),
        detail: Some(summary),
        master: Some(name.as_str().into()),
    }
}
