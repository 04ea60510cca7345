//! The writes that do not block, and whose reply may be the only copy of what they have taken.

use crate::resp::Arguments;

const POPS: [&str; 11] = [
    "lpop",
    "rpop",
    "lmpop",
    "lmove",
    "rpoplpush",
    "spop",
    "zpopmin",
    "zpopmax",
    "zmpop",
    "xreadgroup",
    "getdel",
];

pub(crate) fn is_pop(request: &[u8]) -> bool {
    let name = Arguments::new(request).next().unwrap_or_default();
    (POPS.iter()).any(|pop| name.eq_ignore_ascii_case(pop.as_bytes()))
}
