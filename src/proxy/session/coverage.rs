//! What a client's WAIT may vouch for. It speaks of all the client's earlier writes, so a new
//! master, which may lack some, must not be asked.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Coverage {
    #[default]
    NoWrites,
    Written,
    /// A WAIT has answered for the writes so far.
    Waited,
    /// Some write went to an earlier master and no WAIT has answered for it.
    Orphaned,
    /// The latest writes went to an earlier master, and the client has had an answer for them.
    Disowned,
}

impl Coverage {
    #[inline]
    pub fn note_write(&mut self) {
        if *self != Self::Orphaned {
            *self = Self::Written;
        }
    }

    pub fn note_wait(&mut self) {
        *self = match *self {
            Self::Written => Self::Waited,
            Self::Orphaned => Self::Disowned,
            unchanged => unchanged,
        };
    }

    pub fn note_new_master(&mut self) {
        *self = match *self {
            Self::Written => Self::Orphaned,
            Self::Waited => Self::Disowned,
            unchanged => unchanged,
        };
    }

    /// If not, WAIT answers zero without asking.
    pub fn can_vouch(self) -> bool {
        !matches!(self, Self::Orphaned | Self::Disowned)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_write_does_not_hide_an_orphaned_one() {
        let mut coverage = Coverage::Written;
        coverage.note_new_master();
        coverage.note_write();
        assert!(!coverage.can_vouch());
        coverage.note_wait();
        assert!(!coverage.can_vouch(), "asking again must not help");
        coverage.note_write();
        assert!(coverage.can_vouch());
    }
}
