//! The reads of modules that are known to change nothing.
//!
//! A module's `readonly` flag says only that no key is written. `FT.CURSOR READ` has it and moves
//! its cursor, so sending it again would skip a page.

/// Those of the modules that come with Redis 8 and of Valkey's.
const REPEATABLE: &str = "\
    json.get json.mget json.type json.strlen json.arrlen json.arrindex json.objlen json.objkeys \
    json.resp json.debug \
    ft.search ft.aggregate ft.hybrid ft.info ft._list ft.explain ft.explaincli ft.spellcheck \
    ft.tagvals ft.sugget ft.suglen ft.syndump ft.dictdump \
    ts.get ts.mget ts.range ts.revrange ts.mrange ts.mrevrange ts.info ts.queryindex \
    bf.exists bf.mexists bf.card bf.info bf.scandump \
    cf.exists cf.mexists cf.count cf.info cf.scandump \
    cms.query cms.info topk.query topk.count topk.list topk.info \
    tdigest.min tdigest.max tdigest.quantile tdigest.cdf tdigest.rank tdigest.revrank \
    tdigest.byrank tdigest.byrevrank tdigest.trimmed_mean tdigest.info \
    vsim vcard vdim vemb vgetattr vinfo vismember vlinks vrandmember vrange";

/// `name` is in lower case. A subcommand, as in `a|b`, goes by its command.
pub(super) fn is_repeatable(name: &[u8]) -> bool {
    let command = name.split(|byte| *byte == b'|').next();
    (REPEATABLE.split_whitespace()).any(|known| Some(known.as_bytes()) == command)
}
