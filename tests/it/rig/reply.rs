//! RESP2 and RESP3 replies, parsed independently of the code under test.

use std::collections::BTreeMap;
use std::io::{self, BufRead};

/// Compares equal to a `&str` if it is a status or string with that text, and to an `i64`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reply {
    Status(String),
    Error(String),
    Integer(i64),
    /// Bytes that are not UTF-8 are replaced: `Client::read_raw` has them exactly.
    Bulk(String),
    /// Any of `$-1`, `*-1` and `_`.
    Null,
    Array(Vec<Reply>),
    /// Keys and values in turn, as RESP2 would send them.
    Map(Vec<Reply>),
    Set(Vec<Reply>),
    Push(Vec<Reply>),
    Verbatim(String),
    /// A double, big number or boolean, with its type byte: `,1.5` or `#t`.
    Other(String),
}

impl Reply {
    /// Appends the bytes that it consumes to `raw`.
    pub(super) fn read(input: &mut impl BufRead, raw: &mut Vec<u8>) -> io::Result<Self> {
        let start = raw.len();
        input.read_until(b'\n', raw)?;
        let line = raw[start..].strip_suffix(b"\r\n");
        let line = String::from_utf8_lossy(line.ok_or(io::ErrorKind::UnexpectedEof)?).into_owned();
        let (kind, rest) = line.split_at(1);
        let number = || -> i64 {
            rest.parse()
                .unwrap_or_else(|_| panic!("not RESP: {line:?}"))
        };
        let length = || usize::try_from(number()).unwrap();
        Ok(match kind {
            "+" => Self::Status(rest.into()),
            "-" => Self::Error(rest.into()),
            ":" => Self::Integer(number()),
            "_" => Self::Null,
            "$" | "*" if rest == "-1" => Self::Null,
            "$" => Self::Bulk(read_blob(input, raw, length())?),
            "!" => Self::Error(read_blob(input, raw, length())?),
            "=" => Self::Verbatim(read_blob(input, raw, length())?.split_off("txt:".len())),
            "*" => Self::Array(read_items(input, raw, length())?),
            "~" => Self::Set(read_items(input, raw, length())?),
            ">" => Self::Push(read_items(input, raw, length())?),
            "%" => Self::Map(read_items(input, raw, 2 * length())?),
            "|" => {
                read_items(input, raw, 2 * length())?;
                Self::read(input, raw)?
            }
            "," | "(" | "#" => Self::Other(line),
            _ => panic!("not RESP: {line:?}"),
        })
    }

    #[track_caller]
    pub fn text(&self) -> &str {
        match self {
            Self::Status(text) | Self::Bulk(text) | Self::Verbatim(text) => text,
            other => panic!("expected text, got {other:?}"),
        }
    }

    #[track_caller]
    pub fn integer(&self) -> i64 {
        match self {
            Self::Integer(number) => *number,
            other => panic!("expected an integer, got {other:?}"),
        }
    }

    #[track_caller]
    pub fn items(&self) -> &[Self] {
        match self {
            Self::Array(items) | Self::Map(items) | Self::Set(items) | Self::Push(items) => items,
            other => panic!("expected an aggregate, got {other:?}"),
        }
    }

    /// The items of an aggregate of strings and integers, as text.
    #[track_caller]
    pub fn texts(&self) -> Vec<String> {
        let text = |item: &Self| match item {
            Self::Integer(number) => number.to_string(),
            other => other.text().to_owned(),
        };
        self.items().iter().map(text).collect()
    }

    /// A map, or a flat array of keys and values.
    #[track_caller]
    pub fn record(&self) -> BTreeMap<String, String> {
        let texts = self.texts();
        let pair = |pair: &[String]| (pair[0].clone(), pair[1].clone());
        texts.chunks(2).map(pair).collect()
    }

    /// Whether this is an error that begins with `prefix`.
    pub fn is_error(&self, prefix: &str) -> bool {
        matches!(self, Self::Error(text) if text.starts_with(prefix))
    }
}

fn read_blob(input: &mut impl BufRead, raw: &mut Vec<u8>, length: usize) -> io::Result<String> {
    let mut blob = vec![0; length + 2];
    input.read_exact(&mut blob)?;
    assert!(blob.ends_with(b"\r\n"), "a string overran its length");
    raw.extend_from_slice(&blob);
    Ok(String::from_utf8_lossy(&blob[..length]).into_owned())
}

fn read_items(input: &mut impl BufRead, raw: &mut Vec<u8>, count: usize) -> io::Result<Vec<Reply>> {
    (0..count).map(|_| Reply::read(input, raw)).collect()
}

impl PartialEq<&str> for Reply {
    fn eq(&self, expected: &&str) -> bool {
        matches!(self, Self::Status(text) | Self::Bulk(text) | Self::Verbatim(text) if text == expected)
    }
}

impl PartialEq<i64> for Reply {
    fn eq(&self, expected: &i64) -> bool {
        matches!(self, Self::Integer(number) if number == expected)
    }
}
