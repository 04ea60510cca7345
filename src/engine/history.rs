//! The master's line of descent, against which every node's data is measured.

use serde::{Deserialize, Serialize};

use super::context::Id;
use super::info::Info;

/// Redis remembers two replication ids. Keeping more lets a replica that missed several failovers
/// still be placed.
const SEGMENTS_MAX: usize = 8;
const BRANCHES_MAX: usize = 8;

/// A replication stream up to an offset. Offsets run on when one stream branches from another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub id: Id,
    pub end: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct History {
    /// The process that is the master. Another at the same address has yet to earn the title.
    pub run_id: Option<Id>,
    /// How many restarts were accepted in this config epoch, to tell the newer of two accounts.
    pub restarts: u32,
    /// Newest first. The first ends where it was last seen, and may have grown since.
    segments: Vec<Segment>,
    /// Streams that left this history and never became it, each with where it left. A node that was
    /// promoted in vain forgets that when it restarts or is promoted again.
    branches: Vec<(Id, Segment)>,
}

impl History {
    pub fn is_unknown(&self) -> bool {
        self.segments.is_empty()
    }

    /// The same line of descent, to be continued by a master that has yet to be seen.
    pub fn unpinned(&self) -> Self {
        Self {
            run_id: None,
            restarts: 0,
            ..self.clone()
        }
    }

    pub fn offset(&self) -> u64 {
        self.segments.first().map_or(0, |newest| newest.end)
    }

    pub fn is_on_stream(&self, id: &Id) -> bool {
        (self.segments.first()).is_some_and(|newest| newest.id == *id)
    }

    /// Takes the master's latest account. Returns whether it is on another stream than before.
    pub fn extend(&mut self, info: &Info) -> bool {
        if self.is_on_stream(&info.current.id) {
            self.segments[0].end = info.offset();
            return false;
        }
        let mut segments: Vec<_> = info.segments().cloned().collect();
        let mut oldest = info.previous.as_ref().unwrap_or(&info.current);
        // It may have come here by way of branches, which now become history.
        for (branch, parent) in self.branches.iter().rev() {
            if *branch == oldest.id {
                segments.push(parent.clone());
                oldest = parent;
            }
        }
        let older = self
            .segments
            .iter()
            .skip_while(|known| known.id != oldest.id);
        segments.extend(older.skip(1).cloned());
        segments.truncate(SEGMENTS_MAX);
        self.segments = segments;
        true
    }

    /// Whether a stream has been the master's, as opposed to a branch or a stranger's.
    pub fn includes(&self, id: &Id) -> bool {
        self.segments.iter().any(|known| known.id == *id)
    }

    /// The offset up to which a node holds this history, or `None` if its data is unrelated.
    pub fn reach(&self, info: &Info) -> Option<u64> {
        info.segments()
            .filter_map(|held| self.shared(&held.id, held.end, &self.branches))
            .max()
    }

    fn shared(&self, id: &Id, end: u64, branches: &[(Id, Segment)]) -> Option<u64> {
        match self.segments.iter().position(|known| known.id == *id) {
            Some(0) => Some(end),
            Some(age) => Some(end.min(self.segments[age].end)),
            None => {
                // A branch's parent is listed before it, which ends the recursion.
                let index = branches.iter().position(|(branch, _)| branch == id)?;
                let parent = &branches[index].1;
                self.shared(&parent.id, end.min(parent.end), &branches[..index])
            }
        }
    }

    /// Remembers where a node's stream left this history. Returns whether that was news.
    pub fn note_branch(&mut self, info: &Info) -> bool {
        let parent = info.previous.as_ref();
        parent.is_some_and(|parent| self.add_branch(&info.current.id, parent))
    }

    pub fn learn_branches(&mut self, other: &Self) {
        for (branch, parent) in &other.branches {
            self.add_branch(branch, parent);
        }
    }

    fn add_branch(&mut self, branch: &Id, parent: &Segment) -> bool {
        let is_placed = |id: &Id| self.shared(id, 0, &self.branches).is_some();
        if is_placed(branch) || !is_placed(&parent.id) {
            return false;
        }
        if self.branches.len() >= BRANCHES_MAX {
            self.branches.remove(0);
        }
        self.branches.push((branch.clone(), parent.clone()));
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on(current: (&str, u64), previous: Option<(&str, u64)>) -> Info {
        let segment = |(id, end): (&str, u64)| Segment { id: id.into(), end };
        Info {
            process: None,
            upstream: None,
            current: segment(current),
            previous: previous.map(segment),
            replicas: Vec::new(),
        }
    }

    #[test]
    fn a_node_counts_only_up_to_where_it_left_the_history() {
        let mut history = History::default();
        history.extend(&on(("a", 100), None));
        history.extend(&on(("b", 200), Some(("a", 110))));
        history.extend(&on(("c", 300), Some(("b", 210))));
        let reach = |current, previous| history.reach(&on(current, previous));
        assert_eq!(reach(("c", 350), Some(("b", 210))), Some(350));
        assert_eq!(reach(("branch", 900), Some(("c", 320))), Some(320));
        assert_eq!(reach(("a", 900), None), Some(110));
        assert_eq!(reach(("stranger", 900), None), None);
    }

    #[test]
    fn a_branch_that_was_once_seen_can_be_placed_without_its_parent() {
        let mut history = History::default();
        history.extend(&on(("a", 100), None));
        assert!(history.note_branch(&on(("b", 130), Some(("a", 120)))));
        assert!(history.note_branch(&on(("c", 150), Some(("b", 140)))));
        assert_eq!(history.reach(&on(("c", 150), None)), Some(120));
        history.extend(&on(("d", 200), Some(("a", 110))));
        assert_eq!(history.reach(&on(("c", 150), None)), Some(110));
        history.extend(&on(("e", 160), Some(("c", 150))));
        assert_eq!(history.reach(&on(("a", 900), None)), Some(120));
    }
}
