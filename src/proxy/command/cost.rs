//! The requests that cannot keep a server busy for long.

use crate::resp::{Arguments, parse_integer, view};

/// The server does not flag these `fast`, but their work is bounded by the size of the request or
/// of one string.
const BOUNDED: &str = "set setex psetex mset msetnx setrange getrange setbit bitfield pfadd geoadd \
    ping info time role config publish spublish multi exec scan hscan sscan zscan";

/// These work for as long as their count asks, though the server flags the pops `fast`.
const POPS: &str = "lpop rpop spop zpopmin zpopmax";
const SCANS: &str = "scan hscan sscan zscan";
const COUNT_MAX: i64 = 10_000;

/// `is_fast` says that the server flags the command `fast`.
pub(super) fn is_quick(request: &[u8], is_fast: bool) -> bool {
    let words: Vec<_> = Arguments::new(request).collect();
    let is_among = |names: &str| {
        let is_named = |name| words.first().is_some_and(|it| view::is_keyword(it, name));
        names.split_whitespace().any(is_named)
    };
    let is_large = |word: &[u8]| parse_integer(word).is_some_and(|count| count > COUNT_MAX);
    let is_large_option = |pair: &[&[u8]]| view::is_keyword(pair[0], "count") && is_large(pair[1]);
    let asks_for_many = is_among(POPS) && words.get(2).is_some_and(|count| is_large(count))
        || is_among(SCANS) && words.windows(2).any(is_large_option);
    (is_fast || is_among(BOUNDED)) && !asks_for_many
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resp::codec;

    #[test]
    fn a_request_is_quick_only_if_something_bounds_its_work() {
        for (line, is_fast, expected) in [
            ("GET k", true, true),
            ("SET k v", false, true),
            ("HGETALL k", false, false),
            ("EVALSHA 0 0", false, false),
            ("SPOP k 10", true, true),
            ("SPOP k 50000000", true, false),
            ("SCAN 50000000 COUNT 100", false, true),
            ("hscan k 0 count 50000000", false, false),
        ] {
            let request = codec::command(&line.split(' ').collect::<Vec<_>>());
            assert_eq!(is_quick(&request, is_fast), expected, "{line}");
        }
    }
}
