//! The master's line of descent, against which every node's data is measured.

use serde::{Deserialize, Serialize};

use super::id::Id;
use super::info::{Info, Segment};

/// Redis remembers two replication ids. Keeping more lets a replica that missed several failovers
/// still be placed.
const SEGMENTS_MAX: usize = 8;
const BRANCHES_MAX: usize = 8;
const LINEAGES_MAX: usize = 8;

/// How far into one history a node's data goes. The greater holds more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    /// Offsets start again when a node without a replication id becomes the master.
    lineage: usize,
    offset: u64,
}

impl Position {
    pub fn offset(self) -> u64 {
        self.offset
    }

    pub fn next(self) -> Self {
        let offset = self.offset.saturating_add(1);
        Self { offset, ..self }
    }

    #[cfg(test)]
    pub fn at(offset: u64) -> Self {
        Self { lineage: 0, offset }
    }
}

/// A master was named that may lack writes which other voters have served: by an operator in a
/// minority, or as a result of that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fork {
    pub epoch: u64,
    /// Where that master stood. It also tells apart two minorities that used one epoch.
    at: Option<Segment>,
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
    /// What `segments` held each time that the offsets started again, oldest first. This places a
    /// replica that has yet to copy a master which came back from its AOF.
    #[serde(default)]
    earlier: Vec<Vec<Segment>>,
    /// How often the offsets have started again since an empty node was named, because none with
    /// data answered. `None` if that has not happened, or the older data has been gone back to.
    #[serde(default)]
    lineages_since_empty: Option<usize>,
    /// The latest fork. Two voters that differ on it have been on different sides of a split.
    #[serde(default)]
    fork: Option<Fork>,
    /// A stream that the master began by a promotion which no config epoch accounts for. An operator
    /// may have forced it on a voter that we do not hear.
    #[serde(default)]
    unannounced: Option<Id>,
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

    /// Drops all but the master's process and the id of its stream.
    pub fn keep_only_present_stream(&mut self) {
        let head = self.segments.drain(..).take(1);
        *self = Self {
            segments: head.map(|head| Segment { end: 0, ..head }).collect(),
            run_id: self.run_id.take(),
            ..Self::default()
        };
    }

    pub fn offset(&self) -> u64 {
        self.segments.first().map_or(0, |newest| newest.end)
    }

    /// Where the master was last seen.
    pub fn head(&self) -> Option<&Segment> {
        self.segments.first()
    }

    pub fn is_on_stream(&self, id: &Id) -> bool {
        (self.segments.first()).is_some_and(|newest| newest.id == *id)
    }

    /// Like `extend`, for the process that was the master already.
    pub fn follow(&mut self, info: &Info) {
        if self.extend(info) && info.previous.is_some() {
            self.unannounced = Some(info.current.id.clone());
        }
    }

    /// Like `extend`, for a node that a leader is about to name.
    pub fn announce(&mut self, info: &Info) {
        self.extend(info);
        self.unannounced.take_if(|id| *id == info.current.id);
    }

    /// Whether a stream has been the master's with the knowledge of the voters.
    pub fn has_announced(&self, id: &Id) -> bool {
        self.includes(id) && self.unannounced.as_ref() != Some(id)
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
        let older = self.segments.iter().position(|known| known.id == oldest.id);
        segments.extend_from_slice(older.map_or(&[], |age| &self.segments[age + 1..]));
        segments.truncate(SEGMENTS_MAX);
        let before = std::mem::replace(&mut self.segments, segments);
        if older.is_none() {
            self.close_lineage(before);
        }
        true
    }

    fn close_lineage(&mut self, segments: Vec<Segment>) {
        if !segments.is_empty() {
            self.earlier.push(segments);
            self.earlier
                .drain(..self.earlier.len().saturating_sub(LINEAGES_MAX));
            self.lineages_since_empty =
                (self.lineages_since_empty).map(|count| count.saturating_add(1));
        }
    }

    /// Takes another voter's history. A voter that has lost its state knows no earlier lineages, so
    /// ours are kept if its history goes on from ours.
    pub fn continued_by(&self, theirs: &Self) -> Self {
        let goes_on = self.segments.iter().any(|ours| theirs.includes(&ours.id));
        let mut continued = theirs.clone();
        if goes_on && theirs.earlier.is_empty() && theirs.lineages_since_empty.is_none() {
            continued.earlier.clone_from(&self.earlier);
            continued.lineages_since_empty = self.lineages_since_empty;
        }
        continued
    }

    pub fn fork(&self) -> Option<&Fork> {
        self.fork.as_ref()
    }

    /// Notes that the present master was named in `epoch` without regard to another side's.
    pub fn mark_fork(&mut self, epoch: u64) {
        let at = self.head().cloned();
        self.fork = Some(Fork { epoch, at });
    }

    /// Whether there is a fork, and a node with these streams has nothing from after it.
    pub fn predates_fork<'a>(&self, held: impl IntoIterator<Item = &'a Segment>) -> bool {
        let fork = self.fork().and_then(|fork| self.place(fork.at.as_ref()?));
        fork.is_some() && held.into_iter().all(|held| self.place(held) <= fork)
    }

    /// Notes that the present stream began on an empty node, for want of a better one.
    pub fn mark_empty_start(&mut self) {
        self.lineages_since_empty = Some(0);
    }

    pub fn forget_empty_start(&mut self) {
        self.lineages_since_empty = None;
    }

    /// Whether an empty node has been named, and a node with these streams has nothing from it.
    pub fn predates_empty_start<'a>(&self, held: impl IntoIterator<Item = &'a Segment>) -> bool {
        self.lineages_since_empty.is_some_and(|count| {
            let mut places = held.into_iter().filter_map(|held| self.place(held));
            places.all(|at| at.lineage.saturating_add(count) < self.earlier.len())
        })
    }

    /// Whether a stream has been the master's, as opposed to a branch or a stranger's.
    pub fn includes(&self, id: &Id) -> bool {
        let mut known = self.segments.iter().chain(self.earlier.iter().flatten());
        known.any(|known| known.id == *id)
    }

    /// The offset up to which a stream is the present master's history.
    pub fn reach(&self, held: &Segment) -> Option<u64> {
        self.shared(&held.id, held.end, &self.branches)
    }

    /// How much of this history a stream holds, or `None` if it is unrelated.
    pub(super) fn place(&self, held: &Segment) -> Option<Position> {
        let at = |lineage, offset| Position { lineage, offset };
        let present = self
            .reach(held)
            .map(|offset| at(self.earlier.len(), offset));
        present.or_else(|| {
            let mut lineages = self.earlier.iter().enumerate().rev();
            lineages.find_map(|(lineage, segments)| {
                let known = segments.iter().find(|known| known.id == held.id)?;
                Some(at(lineage, held.end.min(known.end)))
            })
        })
    }

    /// How much of this history a node holds, by its own account.
    pub(super) fn position(&self, info: &Info) -> Option<Position> {
        info.segments().filter_map(|held| self.place(held)).max()
    }

    pub(super) fn head_position(&self) -> Option<Position> {
        self.place(self.head()?)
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
            backlog_from: 0,
            contents: None,
        }
    }

    fn reach(history: &History, info: Info) -> Option<u64> {
        history.position(&info).map(Position::offset)
    }

    #[test]
    fn nodes_keep_their_order_when_the_offsets_start_again() {
        let mut history = History::default();
        history.extend(&on(("a", 900), None));
        history.extend(&on(("from aof", 5), None));
        let places = [("a", 100), ("a", 900), ("from aof", 0)];
        let places = places.map(|held| history.position(&on(held, None)).unwrap());
        assert!(places.is_sorted_by(|less, more| less < more), "{places:?}");
    }

    #[test]
    fn an_account_without_earlier_lineages_does_not_erase_ours() {
        let mut ours = History::default();
        ours.extend(&on(("a", 900), None));
        ours.extend(&on(("from aof", 5), None));
        let mut theirs = History::default();
        theirs.extend(&on(("from aof", 50), None));
        let merged = ours.continued_by(&theirs);
        let places = [("a", 100), ("a", 900), ("from aof", 5), ("from aof", 50)];
        let places = places.map(|held| merged.position(&on(held, None)).unwrap());
        assert!(places.is_sorted_by(|less, more| less < more), "{places:?}");
    }

    #[test]
    fn a_node_counts_only_up_to_where_it_left_the_history() {
        let mut history = History::default();
        history.extend(&on(("a", 100), None));
        history.extend(&on(("b", 200), Some(("a", 110))));
        history.extend(&on(("c", 300), Some(("b", 210))));
        let reach = |current, previous| reach(&history, on(current, previous));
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
        assert_eq!(reach(&history, on(("c", 150), None)), Some(120));
        history.extend(&on(("d", 200), Some(("a", 110))));
        assert_eq!(reach(&history, on(("c", 150), None)), Some(110));
        history.extend(&on(("e", 160), Some(("c", 150))));
        assert_eq!(reach(&history, on(("a", 900), None)), Some(120));
    }

    #[test]
    fn a_promotion_of_the_master_is_unannounced_until_a_leader_names_it() {
        let (mut history, promoted) = (History::default(), on(("b", 9), Some(("a", 5))));
        history.follow(&on(("a", 5), None));
        history.follow(&promoted);
        assert!(history.has_announced(&"a".into()));
        assert!(history.includes(&"b".into()) && !history.has_announced(&"b".into()));
        history.announce(&promoted);
        assert!(history.has_announced(&"b".into()));
    }
}
