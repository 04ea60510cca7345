//! Which identities have a tracker, and which must go without one for now.

use std::time::Duration;

use super::tracker::{Answers, Surroundings, Tracker, Unfit};
use crate::findings::{Finding, cache};
use crate::proxy::backend::{BackendId, Links};
use crate::proxy::identity::{Identity, Protocol};
use crate::proxy::limits::{CACHE_IDENTITIES_MAX, CACHE_LEASE, IDLE_LINK_TIMEOUT};
use crate::proxy::session::{Failure, LinkId, Time};

/// How many sweeps pass before an identity is tried again. Each refusal is an entry in `ACL LOG`.
const SWEEPS_AFTER_REFUSAL: u8 = 10;

struct Pause {
    identity: Identity,
    sweeps_left: u8,
    finding: Option<Finding>,
}

/// There are few, so they are searched one by one.
#[derive(Default)]
pub(super) struct Trackers {
    open: Vec<Tracker>,
    pauses: Vec<Pause>,
}

impl Trackers {
    pub fn find_or_open(
        &mut self,
        identity: &Identity,
        master: BackendId,
        around: &mut Surroundings,
    ) -> Option<&mut Tracker> {
        if let Some(index) = self.open.iter().position(|it| it.identity() == identity) {
            return Some(&mut self.open[index]);
        }
        let is_paused = self.pauses.iter().any(|it| it.identity == *identity);
        if !is_paused && self.open.len() + self.pauses.len() < CACHE_IDENTITIES_MAX {
            // Only RESP3 has announcements on the connection that reads.
            let login = Identity {
                protocol: Protocol::Resp3,
                ..identity.clone()
            };
            let link = around.links.open_tracker(master, login);
            self.open.push(Tracker::new(identity.clone(), link, around));
        }
        None
    }

    pub fn on(&mut self, link: LinkId) -> Option<&mut Tracker> {
        self.open.iter_mut().find(|it| it.link() == link)
    }

    pub fn links(&self) -> Vec<LinkId> {
        self.open.iter().map(Tracker::link).collect()
    }

    /// Returns whether the link was a tracker's.
    pub fn close(
        &mut self,
        link: LinkId,
        cause: Option<Unfit>,
        links: &mut Links,
        answers: &mut Answers,
    ) -> bool {
        let Some(mut tracker) = self.open.extract_if(.., |it| it.link() == link).next() else {
            return false;
        };
        tracker.release_readers(answers);
        links.close(link, Failure::Lost);
        let identity = tracker.identity().clone();
        let user = String::from_utf8_lossy(identity.credentials.user());
        let (sweeps_left, finding) = match cause {
            Some(Unfit::Refused(error)) => {
                (SWEEPS_AFTER_REFUSAL, Some(cache::refused(&user, &error)))
            }
            Some(Unfit::NoLogin) => (SWEEPS_AFTER_REFUSAL, Some(cache::no_login(&user))),
            // One that never worked would be opened again with every read.
            Some(Unfit::Broken) if tracker.heard_at().is_none() => (1, None),
            _ => return true,
        };
        self.pauses.push(Pause {
            identity,
            sweeps_left,
            finding,
        });
        true
    }

    /// Returns the links of the trackers whose entries have all expired, and that nobody uses.
    pub fn sweep(&mut self, max_age: Duration, now: Time, answers: &mut Answers) -> Vec<LinkId> {
        self.pauses.iter_mut().for_each(|it| it.sweeps_left -= 1);
        self.pauses.retain(|it| it.sweeps_left > 0);
        for stuck in self.open.iter_mut().filter(|it| !it.is_responsive(now)) {
            stuck.release_readers(answers);
        }
        let lifetime = max_age.max(IDLE_LINK_TIMEOUT) + CACHE_LEASE;
        let is_idle = |it: &&Tracker| it.heard_at().is_some_and(|at| now >= at + lifetime);
        self.open
            .iter()
            .filter(is_idle)
            .map(Tracker::link)
            .collect()
    }

    pub fn findings(&self) -> impl Iterator<Item = Finding> {
        let is_full = self.open.len() + self.pauses.len() >= CACHE_IDENTITIES_MAX;
        let refusals = self.pauses.iter().filter_map(|it| it.finding.clone());
        refusals.chain(is_full.then(|| cache::too_many_identities(CACHE_IDENTITIES_MAX)))
    }
}
