//! Addresses get reused: tells another deployment's node from one of ours that has lost its data.

use std::time::Duration;

use super::Group;
use crate::config::Address;
use crate::engine::info::Info;

/// How long a master may keep a new replica waiting for its first copy. Redis takes 5 s by default,
/// and longer while it is saving.
const FIRST_COPY_WAIT: Duration = Duration::from_secs(60);

impl Group {
    /// A new process with none of our history is a stranger if it has company that we do not know,
    /// or data that no master of ours left there.
    pub(super) fn looks_foreign(&self, index: usize, info: &Info) -> bool {
        if self.standing.history.reach(info).is_some() || self.is_copying_master(index) {
            return false;
        }
        let node = &self.nodes[index];
        let has_own_data = node.has_keys && !node.saved.was_master;
        match info.points_at() {
            // A master that never gives it anything is taken for a stale line in its config.
            Some(upstream) => {
                let waits_until = node.met_at.max(node.role_since) + FIRST_COPY_WAIT;
                self.is_unknown(upstream)
                    && (info.has_been_fed() || has_own_data || node.info_asked_at < waits_until)
            }
            // A stranger stays one when its own voters park or promote it.
            None => {
                let mut replicas = info.replicas.iter();
                node.foreign
                    || info.is_master() && has_own_data
                    || replicas.any(|replica| self.is_unknown(&replica.address))
            }
        }
    }

    fn is_unknown(&self, address: &Address) -> bool {
        self.find_node(address, None)
            .is_none_or(|index| self.nodes[index].foreign)
    }
}
