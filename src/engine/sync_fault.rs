//! Notices a replica that has been told to follow the master and cannot.

use std::time::Duration;

use super::time::Time;

/// A replica retries once a second, so after this long it has failed more than once.
const HANDSHAKE_MAX: Duration = Duration::from_secs(3);
/// A master holds a full copy back for 5 s by default, and longer while it is saving.
const COPY_DELAY_MAX: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SyncFault {
    Handshake,
    CopyFails,
    CopyNeverBegins,
}

/// How far a replica whose link is down has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Attempt {
    /// The master does not list it.
    Unheard,
    /// The master lists it as waiting for a full copy.
    Queued,
    /// It has received this many bytes of a full copy.
    Copying(u64),
    Loading,
}

/// One probe of a replica whose link is down.
#[derive(Clone, Copy)]
pub(super) struct Unlinked {
    pub asked_at: Time,
    pub attempt: Attempt,
    /// A full copy has flushed it, or is about to.
    pub rewound: bool,
    /// How many full copies the master has begun, for all its replicas.
    pub full_copies: u64,
    /// How many other replicas have no link either.
    pub others_unlinked: u64,
}

/// Follows one replica from the loss of its link.
#[derive(Default)]
pub(super) struct SyncWatch {
    first: Option<Unlinked>,
    /// The first probe that showed the present attempt as it is.
    latest_change: Option<Unlinked>,
    was_heard: bool,
    fault: Option<SyncFault>,
}

impl SyncWatch {
    /// A fault stands through further attempts, or it would come and go with each.
    pub fn fault(&self) -> Option<SyncFault> {
        self.fault
    }

    pub fn restart(&mut self) {
        *self = Self::default();
    }

    pub fn observe(&mut self, probe: Unlinked) {
        let first = *self.first.get_or_insert(probe);
        let before = self.latest_change.map(|earlier| earlier.attempt);
        self.latest_change
            .take_if(|earlier| earlier.attempt != probe.attempt);
        let lasted = probe.asked_at - self.latest_change.get_or_insert(probe).asked_at;
        self.was_heard |= probe.attempt != Attempt::Unheard;
        // A small copy can begin and fail between two probes, and only the master counts them.
        let copies = probe.full_copies.saturating_sub(first.full_copies);
        let repeats = copies > first.others_unlinked.max(probe.others_unlinked) + 1
            && (self.was_heard || probe.others_unlinked == 0);
        let found = match (before, probe.attempt) {
            _ if probe.asked_at < first.asked_at + HANDSHAKE_MAX => None,
            (_, Attempt::Loading) => None,
            (Some(Attempt::Copying(then)), Attempt::Copying(now)) if now > then => None,
            _ if repeats => Some(SyncFault::CopyFails),
            (_, Attempt::Copying(_)) => None,
            _ if probe.rewound => Some(SyncFault::CopyFails),
            (_, Attempt::Unheard) => (lasted >= HANDSHAKE_MAX).then_some(SyncFault::Handshake),
            (_, Attempt::Queued) => {
                (lasted >= COPY_DELAY_MAX).then_some(SyncFault::CopyNeverBegins)
            }
        };
        self.fault = found.or(self.fault);
    }
}

impl SyncFault {
    pub fn cause(self) -> &'static str {
        match self {
            Self::Handshake => "the master does not accept it, or it cannot reach the master",
            Self::CopyFails => "its full copy fails",
            Self::CopyNeverBegins => "the master has not begun its full copy",
        }
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::Handshake => "Check its masterauth, masteruser and tls-replication, and its log.",
            Self::CopyFails => {
                "See its log: it may be unable to read the master's snapshot (an older version, a \
                 missing module) or to store it."
            }
            Self::CopyNeverBegins => "Check the master's log, and whether it can fork and save.",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Attempt::{Copying, Queued, Unheard};
    use super::*;

    /// One probe a second, each with the master's count of full copies.
    fn fault_after(probes: &[(Attempt, u64)]) -> Option<SyncFault> {
        let mut watch = SyncWatch::default();
        for (second, &(attempt, full_copies)) in (0..).zip(probes) {
            watch.observe(Unlinked {
                asked_at: Duration::from_secs(second),
                attempt,
                full_copies,
                others_unlinked: 0,
                rewound: false,
            });
        }
        watch.fault()
    }

    #[test]
    fn a_slow_copy_is_no_fault() {
        let copying = (0..500).map(|bytes| (Copying(bytes), 1));
        let probes = [vec![(Unheard, 0)], vec![(Queued, 1); 60], copying.collect()];
        assert_eq!(fault_after(&probes.concat()), None);
    }

    #[test]
    fn each_way_of_failing_has_its_own_cause() {
        assert_eq!(fault_after(&[(Unheard, 7); 3]), None);
        assert_eq!(fault_after(&[(Unheard, 7); 4]), Some(SyncFault::Handshake));
        let again = [
            (Queued, 0),
            (Queued, 0),
            (Queued, 9),
            (Queued, 9),
            (Copying(0), 9),
        ];
        assert_eq!(fault_after(&again), Some(SyncFault::CopyFails));
        let never = [(Queued, 0); 121];
        assert_eq!(fault_after(&never), Some(SyncFault::CopyNeverBegins));
    }
}
