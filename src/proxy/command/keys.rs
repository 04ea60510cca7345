//! Where a command's keys stand among its arguments, by the server's own key specifications.

use serde::{Deserialize, Serialize};

use crate::resp::{Arguments, parse_integer, view};

/// Positions count from the command's name, which is 0.
#[derive(Clone, Debug, Serialize, Deserialize)]
enum Begin {
    At(usize),
    After { keyword: String, from: usize },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Extent {
    /// The last key is so many words after the first.
    Fixed(usize),
    /// The keys take the first of so many equal `parts` of the remaining words, but for `spare` words.
    Rest { spare: usize, parts: usize },
    /// A word says how many keys there are. Both offsets are from the beginning.
    Counted { count_at: usize, first_at: usize },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct KeySpec {
    begin: Begin,
    extent: Extent,
    step: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct KeySpecs {
    specs: Vec<KeySpec>,
    is_complete: bool,
}

impl KeySpecs {
    /// `description` is one element of the reply to `COMMAND`. `may_have_others` says that the
    /// command is flagged as one whose keys no fixed range describes.
    pub(super) fn of(description: &[u8], may_have_others: bool) -> Self {
        let fields = Vec::from_iter(view::elements(description).take(9));
        let Some(listed) = fields.get(8) else {
            // Redis 6.2 gives only the first key, the last, and the step.
            let specs = Vec::from_iter(KeySpec::of_range(&fields));
            let is_complete = !specs.is_empty() && !may_have_others;
            return Self { specs, is_complete };
        };
        let has_flag = |spec: &[u8], flag: &[u8]| {
            let flags = field(spec, "flags").unwrap_or_default();
            view::elements(flags).any(|it| view::text(it) == Some(flag))
        };
        let of_keys = || view::elements(listed).filter(|spec| !has_flag(spec, b"not_key"));
        let specs = Vec::from_iter(of_keys().filter_map(KeySpec::parse));
        let is_complete = !specs.is_empty()
            && specs.len() == of_keys().count()
            // A keyword may stand twice, and then the server goes by the last.
            && specs.iter().all(|spec| matches!(spec.begin, Begin::At(_)))
            && !of_keys().any(|spec| has_flag(spec, b"incomplete"));
        Self { specs, is_complete }
    }

    /// Whether the command has keys, and `find` finds them all.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    pub fn find<'a>(&self, request: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        self.specs
            .iter()
            .filter_map(|spec| spec.find(request))
            .flatten()
    }
}

impl KeySpec {
    fn parse(spec: &[u8]) -> Option<Self> {
        let terms = |part| field(field(spec, part)?, "spec");
        let (search, keys) = (terms("begin_search")?, terms("find_keys")?);
        let integer = |map, name| parse_integer(view::text(field(map, name)?)?);
        let count = |map, name| usize::try_from(integer(map, name)?).ok();
        let begin = match count(search, "index") {
            Some(index) => Begin::At(index),
            // A search from the end is left out. In MIGRATE it could take a password for a key.
            None => Begin::After {
                keyword: str::from_utf8(view::text(field(search, "keyword")?)?)
                    .ok()?
                    .to_owned(),
                from: count(search, "startfrom")?,
            },
        };
        let extent = match integer(keys, "lastkey") {
            Some(last) => Extent::up_to(last, count(keys, "limit")?),
            None => Extent::Counted {
                count_at: count(keys, "keynumidx")?,
                first_at: count(keys, "firstkey")?,
            },
        };
        let step = count(keys, "keystep")?.max(1);
        Some(Self {
            begin,
            extent,
            step,
        })
    }

    fn of_range(fields: &[&[u8]]) -> Option<Self> {
        let integer = |index: usize| parse_integer(view::text(fields.get(index)?)?);
        let (first, last) = (integer(3).filter(|it| *it > 0)?, integer(4)?);
        Some(Self {
            begin: Begin::At(first.try_into().ok()?),
            extent: Extent::up_to(if last < 0 { last } else { last - first }, 0),
            step: integer(5)?.max(1).try_into().ok()?,
        })
    }

    fn find<'a>(&self, request: &'a [u8]) -> Option<impl Iterator<Item = &'a [u8]> + use<'a>> {
        let mut words = Arguments::new(request);
        match &self.begin {
            Begin::At(index) => words.nth(index.checked_sub(1)?)?,
            Begin::After { keyword, from } => {
                (words.by_ref().skip(*from)).find(|word| view::is_keyword(word, keyword))?
            }
        };
        let (skipped, length) = match self.extent {
            Extent::Fixed(last) => (0, last + 1),
            Extent::Rest { spare, parts } => {
                (0, (words.clone().count() / parts).checked_sub(spare)?)
            }
            Extent::Counted { count_at, first_at } => {
                let count = usize::try_from(parse_integer(words.clone().nth(count_at)?)?).ok()?;
                (first_at, count.saturating_mul(self.step))
            }
        };
        Some(words.skip(skipped).take(length).step_by(self.step))
    }
}

impl Extent {
    /// A negative `last` counts from the end.
    fn up_to(last: i64, limit: usize) -> Self {
        match usize::try_from(last) {
            Ok(last) => Self::Fixed(last),
            Err(_) => Self::Rest {
                spare: last.unsigned_abs() as usize - 1,
                parts: limit.max(1),
            },
        }
    }
}

fn field<'a>(map: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let mut items = view::elements(map);
    while let (Some(key), Some(value)) = (items.next(), items.next()) {
        if view::text(key) == Some(name.as_bytes()) {
            return Some(value);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resp::codec;

    fn map(pairs: &str) -> String {
        let words = Vec::from_iter(pairs.split_whitespace().map(|it| format!("+{it}\r\n")));
        format!("*{}\r\n{}", words.len(), words.concat())
    }

    fn specs(search: &str, keys: &str) -> KeySpecs {
        let part = |name, terms| format!("+{name}\r\n*2\r\n+spec\r\n{}", map(terms));
        let spec = part("begin_search", search) + &part("find_keys", keys);
        let description = format!("*9\r\n{}*1\r\n*4\r\n{spec}", ":0\r\n".repeat(8));
        KeySpecs::of(description.as_bytes(), false)
    }

    fn found(specs: &KeySpecs, line: &str) -> String {
        let request = codec::command(&Vec::from_iter(line.split(' ')));
        Vec::from_iter(specs.find(&request).map(String::from_utf8_lossy)).join(" ")
    }

    #[test]
    fn keys_are_found_by_each_kind_of_specification() {
        let counted = "keynumidx 0 firstkey 1 keystep 1";
        for (search, keys, line, expected) in [
            ("index 1", "lastkey 0 keystep 1 limit 0", "SET a b", "a"),
            ("index 1", "lastkey 0 keystep 1 limit 0", "SET", ""),
            (
                "index 1",
                "lastkey -1 keystep 2 limit 0",
                "MSET a 1 b 2",
                "a b",
            ),
            (
                "index 1",
                "lastkey -2 keystep 1 limit 0",
                "BLPOP a b 0",
                "a b",
            ),
            (
                "keyword STREAMS startfrom 1",
                "lastkey -1 keystep 1 limit 2",
                "XREAD COUNT 1 streams a b 0 0",
                "a b",
            ),
            ("index 2", counted, "EVAL s 2 a b secret", "a b"),
            ("index 2", counted, "EVAL s 0 secret", ""),
            ("index 2", counted, "EVAL s -1 secret", ""),
        ] {
            let specs = specs(search, keys);
            assert_eq!(specs.is_complete(), search.starts_with("index"));
            assert_eq!(found(&specs, line), expected, "{line}");
        }
    }

    #[test]
    fn what_cannot_be_found_makes_them_incomplete() {
        for search in ["", "keyword KEYS startfrom -2"] {
            assert!(!specs(search, "lastkey -1 keystep 1 limit 0").is_complete());
        }
    }

    #[test]
    fn a_server_without_specifications_gives_a_range() {
        let mset = b"*6\r\n+mset\r\n:-3\r\n*0\r\n:1\r\n:-1\r\n:2\r\n";
        assert_eq!(found(&KeySpecs::of(mset, false), "MSET a 1 b 2"), "a b");
        assert!(!KeySpecs::of(mset, true).is_complete());
    }
}
