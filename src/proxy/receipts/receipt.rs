//! How marks and batches are named.

use std::num::NonZeroU64;

/// The number of a batch's opening mark, which is even. That of its closing mark is the next.
pub(crate) type BatchNumber = NonZeroU64;

/// One worker numbers all its marks in one series.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mark {
    /// Names the connection that it is sent on, by the number of that connection's first batch.
    pub source: u64,
    pub number: u64,
}

impl Mark {
    #[inline]
    pub fn is_closing(self) -> bool {
        self.number % 2 == 1
    }
}

/// What is kept of a batch, to find out later where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Receipt {
    pub batch: BatchNumber,
    pub source: u64,
    /// The Redis process that it was sent to.
    pub process: u64,
    /// The id by which that process knows the connection.
    pub connection: Option<u64>,
}

impl Receipt {
    #[inline]
    pub fn opening(&self) -> Mark {
        Mark {
            source: self.source,
            number: self.batch.get(),
        }
    }

    #[inline]
    pub fn closing(&self) -> Mark {
        Mark {
            source: self.source,
            number: self.batch.get() + 1,
        }
    }
}

/// What the next request on a link would be a part of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Batch {
    #[default]
    None,
    /// It gets no marks, as when its user may not publish them.
    Unmarked,
    Marked(Receipt),
}

impl Batch {
    #[inline]
    pub fn is_open(&self) -> bool {
        !matches!(self, Self::None)
    }

    #[inline]
    pub fn receipt(&self) -> Option<Receipt> {
        match self {
            Self::Marked(receipt) => Some(*receipt),
            Self::None | Self::Unmarked => None,
        }
    }
}
