//! Keeps the writes of both sides when a failover was forced without a majority.
//!
//! Epochs order only the decisions of majorities. After such a fork each side may have a master that
//! takes writes, and the higher epoch says nothing about which. It still wins at first, so that the
//! voters agree. But each voter that gives up a master for it names that one a rival. A rival is
//! never overwritten unless it has taken no write, and one more election decides which is served.

use super::nodes::Nodes;
use super::voters::Voters;
use crate::engine::history::History;
use crate::engine::node::Node;
use crate::engine::peer::Peer;
use crate::engine::rival::{Rival, UnheardWrites};
use crate::engine::time::Time;

/// This voter's own knowledge. What others know is in their reports. It is copied only with their
/// master, or two voters would keep it alive in each other.
pub(super) struct Rivals {
    /// Of the present master, and of those before it on this side.
    writes: UnheardWrites,
    rivals: Vec<Rival>,
}

impl Rivals {
    pub fn new(writes: UnheardWrites, rivals: Vec<Rival>) -> Self {
        Self { writes, rivals }
    }

    pub fn writes(&self) -> &UnheardWrites {
        &self.writes
    }

    pub fn own(&self) -> &[Rival] {
        &self.rivals
    }

    /// Our master is about to give way, in `epoch`, to one with the history `theirs`.
    pub fn handle_displaced(
        &mut self,
        master: &Node,
        [ours, theirs]: [&History; 2],
        epoch: u64,
        was_served: bool,
    ) {
        let is_unheard_of = ours.head().is_some_and(|head| !theirs.includes(&head.id));
        let forked_in = |history: &History| history.fork().map(|fork| fork.epoch);
        self.rivals.retain(|rival| !master.is_at(&rival.address));
        self.rivals.push(Rival {
            address: master.address().clone(),
            writes: std::mem::take(&mut self.writes),
            displaced_in: epoch,
            prevails: was_served && is_unheard_of && forked_in(ours) > forked_in(theirs),
        });
    }

    /// The next master comes from the other side, with `writes`.
    pub fn inherit(&mut self, writes: UnheardWrites) {
        self.writes = writes;
    }

    /// `changed_at` is when the master last changed. `is_heard` is true if every voter has confirmed
    /// it of late, and no node is left from another side. `master` is `None` unless it answers.
    pub fn advance(
        &mut self,
        nodes: &Nodes,
        master: Option<&Node>,
        changed_at: Time,
        is_heard: bool,
    ) {
        if is_heard {
            self.writes = UnheardWrites::None;
        }
        if let Some(master) = master {
            self.writes = brought_up_to_date(&self.writes, master);
        }
        (self.rivals).retain_mut(|rival| review(rival, nodes, changed_at));
    }
}

/// Returns whether it is still a rival.
fn review(rival: &mut Rival, nodes: &Nodes, changed_at: Time) -> bool {
    let node = nodes.at(&rival.address);
    let Some(node) = node.filter(|node| !nodes.is_master(node.id())) else {
        return false;
    };
    // Apps will have gone on with the other master by the time that it is back.
    rival.prevails &= !node.is_down();
    let info = node.info_since(changed_at);
    let Some(info) = info.filter(|_| !node.observed.is_loading()) else {
        return true;
    };
    rival.writes = brought_up_to_date(&rival.writes, node);
    rival.writes == UnheardWrites::Some && info.points_at().is_none()
}

/// What `writes` comes to by the node's latest count.
pub(super) fn brought_up_to_date(writes: &UnheardWrites, node: &Node) -> UnheardWrites {
    let (Some(run_id), count) = (node.run_id(), node.observed.writes()) else {
        return writes.clone();
    };
    match writes {
        UnheardWrites::Some => UnheardWrites::Some,
        UnheardWrites::NoneAt(seen, at) if seen == run_id && *at != count => UnheardWrites::Some,
        _ => UnheardWrites::NoneAt(run_id.clone(), count),
    }
}

/// The voters that could have forced a failover. One that has never answered may never have run.
pub(super) fn met(voters: &Voters) -> impl Iterator<Item = &Peer> {
    voters.iter().filter(|peer| peer.id().is_some())
}
