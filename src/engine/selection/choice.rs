//! What a selection comes to.

/// Nodes are rows of the table, unless the caller has given them other names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::engine) struct Choice<Node = usize> {
    pub target: Node,
    /// A node that may not be promoted, and has data that the target must copy first.
    pub donor: Option<Node>,
}

/// Why no node may be named. Nodes are rows of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::engine) enum NoMaster {
    /// No node that answers may be promoted.
    NoCandidate,
    /// This node is loading data that the best of the others lacks, or may lack.
    Loading(usize),
    /// This node may have more than any that answers, and still has time to come back.
    Awaited(usize),
    /// This member of the in-sync set is away, and may hold the only copy of an acknowledged write.
    MemberAway(usize),
    /// An acknowledged write may be only on nodes that are away or have restarted.
    TooFewWitnesses {
        needed: usize,
        nodes: usize,
        found: usize,
    },
    /// Every node answers, and nothing shows that one of these two has all that the other has.
    Incomparable { best: usize, rival: usize },
    /// The last master cannot go on, and an operator has ruled a failover out for now.
    Paused,
}

impl Choice {
    pub(super) fn of(target: usize) -> Self {
        let donor = None;
        Self { target, donor }
    }

    /// The node whose data survives.
    pub fn source(self) -> usize {
        self.donor.unwrap_or(self.target)
    }
}
