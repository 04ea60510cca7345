//! The marks that have been heard in one place.

use rustc_hash::FxHashMap;

use super::receipt::Mark;
use crate::proxy::limits::HEARD_SOURCES_MAX;

/// A connection's marks run in order, so only the newest of each is kept.
pub(crate) struct HeardMarks {
    newest: FxHashMap<u64, u64>,
    /// No mark with this number or a higher one was missed or forgotten.
    complete_from: u64,
}

impl HeardMarks {
    pub fn complete_from(number: u64) -> Self {
        Self {
            newest: FxHashMap::default(),
            complete_from: number,
        }
    }

    /// For a place where a mark could be missed without a sign.
    pub fn incomplete() -> Self {
        Self::complete_from(u64::MAX)
    }

    #[inline]
    pub fn note(&mut self, mark: Mark) {
        let newest = self.newest.entry(mark.source).or_default();
        *newest = mark.number.max(*newest);
        if self.newest.len() > HEARD_SOURCES_MAX {
            self.forget_older_half();
        }
    }

    /// Whether this mark was heard, or a later one of its connection.
    #[inline]
    pub fn has(&self, mark: Mark) -> bool {
        (self.newest.get(&mark.source)).is_some_and(|newest| *newest >= mark.number)
    }

    /// Whether it is certain that neither this mark nor a later one of its connection was heard.
    pub fn lacks(&self, mark: Mark) -> bool {
        mark.number >= self.complete_from && !self.has(mark)
    }

    #[cold]
    fn forget_older_half(&mut self) {
        let mut numbers: Vec<_> = self.newest.values().copied().collect();
        let middle = *numbers.select_nth_unstable(HEARD_SOURCES_MAX / 2).1;
        self.newest.retain(|_, newest| *newest > middle);
        self.complete_from = self.complete_from.max(middle + 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mark(source: u64, number: u64) -> Mark {
        Mark { source, number }
    }

    #[test]
    fn a_mark_is_lacking_only_if_it_could_not_have_been_missed() {
        let mut heard = HeardMarks::complete_from(10);
        heard.note(mark(2, 13));
        let judge = |mark| (heard.has(mark), heard.lacks(mark));
        assert_eq!(judge(mark(2, 12)), (true, false));
        assert_eq!(judge(mark(2, 14)), (false, true));
        assert_eq!(judge(mark(4, 10)), (false, true));
        assert_eq!(judge(mark(4, 8)), (false, false));
        assert!(!HeardMarks::incomplete().lacks(mark(4, 10)));
    }

    #[test]
    fn a_mark_that_is_forgotten_is_not_lacking() {
        let (mut heard, end) = (HeardMarks::complete_from(0), 3 * HEARD_SOURCES_MAX as u64);
        (0..end).for_each(|number| heard.note(mark(number, number)));
        assert!(heard.newest.len() <= HEARD_SOURCES_MAX);
        assert!((0..end).all(|number| !heard.lacks(mark(number, number))));
        assert!(heard.has(mark(end - 1, end - 1)) && heard.lacks(mark(0, end)));
    }
}
