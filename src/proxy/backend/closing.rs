//! Where a shared link's closing marks stand in its stream, and which requests each speaks for.

use std::collections::VecDeque;
use std::ops::Range;

#[derive(Default)]
pub(super) struct ClosingMarks {
    /// Where the requests begin that have gathered since the link was last written.
    gathered_from: u64,
    has_write: bool,
    /// Each unanswered mark's number, and the part of the stream before it that it covers.
    unanswered: VecDeque<(u64, Range<u64>)>,
}

impl ClosingMarks {
    #[inline]
    pub fn note_write(&mut self) {
        self.has_write = true;
    }

    /// What has gathered up to `end` is about to be written. Returns that range, if it needs a mark.
    #[inline]
    pub fn end_batch(&mut self, end: u64) -> Option<Range<u64>> {
        let start = std::mem::replace(&mut self.gathered_from, end);
        std::mem::take(&mut self.has_write).then_some(start..end)
    }

    pub fn add(&mut self, mark: u64, batch: Range<u64>) {
        self.unanswered.push_back((mark, batch));
    }

    pub fn are_answered(&self) -> bool {
        self.unanswered.is_empty()
    }

    /// The mark that follows the oldest unanswered requests, which begin at `position`.
    #[inline]
    pub fn covering(&self, position: u64) -> Option<u64> {
        let (mark, batch) = self.unanswered.front()?;
        batch.contains(&position).then_some(*mark)
    }

    /// Whether the oldest unanswered request, which begins at `position`, is a mark.
    #[inline]
    pub fn is_at(&self, position: u64) -> bool {
        (self.unanswered.front()).is_some_and(|(_, batch)| batch.end == position)
    }

    #[inline]
    pub fn note_answered(&mut self, position: u64) {
        (self.unanswered).pop_front_if(|(_, batch)| batch.end == position);
    }
}
