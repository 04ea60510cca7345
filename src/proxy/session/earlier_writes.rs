//! What a client's WAIT may vouch for. WAIT speaks of all the client's earlier writes. A new master
//! may lack some of them and would still answer that its replicas are level, so it is not asked.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum EarlierWrites {
    #[default]
    None,
    Written,
    /// A WAIT has answered for the writes so far.
    Waited,
    /// Some write went to an earlier master and no WAIT has answered for it.
    OnOldMaster,
    /// The latest writes went to an earlier master, and the client has had an answer for them.
    WaitedOnOldMaster,
}

impl EarlierWrites {
    #[inline]
    pub fn note_write(&mut self) {
        if *self != Self::OnOldMaster {
            *self = Self::Written;
        }
    }

    pub fn note_wait(&mut self) {
        *self = match *self {
            Self::Written => Self::Waited,
            Self::OnOldMaster => Self::WaitedOnOldMaster,
            unchanged => unchanged,
        };
    }

    pub fn note_new_master(&mut self) {
        *self = match *self {
            Self::Written => Self::OnOldMaster,
            Self::Waited => Self::WaitedOnOldMaster,
            unchanged => unchanged,
        };
    }

    /// Whether a WAIT on a new connection has writes on other connections to answer for.
    pub fn need_noop(self) -> bool {
        !matches!(self, Self::None | Self::WaitedOnOldMaster)
    }

    /// If not, WAIT answers zero without asking.
    pub fn can_vouch(self) -> bool {
        !matches!(self, Self::OnOldMaster | Self::WaitedOnOldMaster)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_write_does_not_hide_one_on_an_old_master() {
        let mut writes = EarlierWrites::Written;
        writes.note_new_master();
        writes.note_write();
        assert!(!writes.can_vouch());
        writes.note_wait();
        assert!(!writes.can_vouch(), "asking again must not help");
        writes.note_write();
        assert!(writes.can_vouch());
    }
}
