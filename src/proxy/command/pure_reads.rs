//! The reads whose reply depends on nothing but their arguments and their keys' contents.

use serde::{Deserialize, Serialize};

/// What a pure read is of. A hash's fields can expire one by one, so it matters which it shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum PureRead {
    Plain,
    /// RESP3 nests each member with its score, and RESP2 does not.
    SortedSet,
    /// Its arguments after the key are fields.
    NamedFields,
    /// Its reply has each field of a hash, in every so many elements.
    AllFields {
        step: usize,
    },
    /// Its reply has the value of each field, and not the name.
    AllValues,
}

const PURE_READS: &[(PureRead, &str)] = &[
    (
        PureRead::Plain,
        "exists type get mget strlen getrange substr getbit bitcount bitpos bitfield_ro lcs hlen \
        lindex llen lrange lpos smembers sismember smismember scard sinter sintercard sunion sdiff",
    ),
    (
        PureRead::SortedSet,
        "zscore zmscore zcard zcount zlexcount zrank zrevrank zrange zrangebyscore zrangebylex \
        zrevrange zrevrangebyscore zrevrangebylex zunion zinter zintercard zdiff",
    ),
    (PureRead::NamedFields, "hget hmget hexists hstrlen"),
    (PureRead::AllFields { step: 1 }, "hkeys"),
    (PureRead::AllFields { step: 2 }, "hgetall"),
    (PureRead::AllValues, "hvals"),
];

impl PureRead {
    /// `name` is in lower case.
    pub(super) fn named(name: &[u8]) -> Option<Self> {
        let has_it = |names: &str| names.split_whitespace().any(|it| it.as_bytes() == name);
        PURE_READS
            .iter()
            .find(|(_, names)| has_it(names))
            .map(|(read, _)| *read)
    }
}
