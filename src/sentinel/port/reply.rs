//! A reply, built once and encoded in the protocol that its client speaks.

use std::fmt::Display;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Protocol {
    #[default]
    Resp2 = 2,
    Resp3 = 3,
}

/// The text of an error reply, its code first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Error(pub String);

pub(super) type Response = Result<Reply, Error>;

impl Error {
    /// An error with the generic code.
    pub fn new(message: impl Display) -> Self {
        Self(format!("ERR {message}"))
    }

    pub fn syntax() -> Self {
        Self::new("syntax error")
    }

    pub fn arity(command: &str) -> Self {
        Self::new(format!("wrong number of arguments for '{command}' command"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Reply {
    Status(String),
    Error(Error),
    Integer(i64),
    Bulk(Vec<u8>),
    /// Meant to be shown as it is: a verbatim string in RESP3.
    Text(String),
    Null,
    NullArray,
    Array(Vec<Reply>),
    Map(Vec<(&'static str, Reply)>),
    Push(Vec<Reply>),
    /// Several replies to one command, as from `SUBSCRIBE a b`.
    Several(Vec<Reply>),
}

impl Reply {
    pub fn ok() -> Self {
        Self::Status("OK".to_owned())
    }

    pub fn bulk(value: impl Display) -> Self {
        Self::Bulk(value.to_string().into_bytes())
    }

    pub fn bulks(values: impl IntoIterator<Item = impl Display>) -> Self {
        Self::Array(values.into_iter().map(Self::bulk).collect())
    }

    pub fn count(count: impl TryInto<i64>) -> Self {
        Self::Integer(count.try_into().unwrap_or(i64::MAX))
    }

    pub fn help(lines: &[&str]) -> Self {
        let lines = lines.iter().map(|line| Self::Status((*line).to_owned()));
        Self::Array(lines.collect())
    }

    pub fn encode(&self, protocol: Protocol, output: &mut Vec<u8>) {
        use Protocol::{Resp2, Resp3};
        match (self, protocol) {
            (Self::Status(text), _) => line('+', one_line(text), output),
            (Self::Error(Error(text)), _) => line('-', one_line(text), output),
            (Self::Integer(value), _) => line(':', value, output),
            (Self::Bulk(bytes), _) => string('$', bytes, output),
            (Self::Text(text), Resp2) => string('$', text.as_bytes(), output),
            (Self::Text(text), Resp3) => string('=', format!("txt:{text}").as_bytes(), output),
            (Self::Null, Resp2) => line('$', -1, output),
            (Self::NullArray, Resp2) => line('*', -1, output),
            (Self::Null | Self::NullArray, Resp3) => line('_', "", output),
            (Self::Array(items), _) | (Self::Push(items), Resp2) => line('*', items.len(), output),
            (Self::Push(items), Resp3) => line('>', items.len(), output),
            (Self::Map(fields), Resp2) => line('*', 2 * fields.len(), output),
            (Self::Map(fields), Resp3) => line('%', fields.len(), output),
            (Self::Several(_), _) => {}
        }
        if let Self::Array(items) | Self::Push(items) | Self::Several(items) = self {
            items.iter().for_each(|item| item.encode(protocol, output));
        } else if let Self::Map(fields) = self {
            for (name, value) in fields {
                string('$', name.as_bytes(), output);
                value.encode(protocol, output);
            }
        }
    }
}

fn line(kind: char, content: impl Display, output: &mut Vec<u8>) {
    output.extend(format!("{kind}{content}\r\n").bytes());
}

fn string(kind: char, content: &[u8], output: &mut Vec<u8>) {
    line(kind, content.len(), output);
    output.extend_from_slice(content);
    output.extend_from_slice(b"\r\n");
}

/// Errors quote the client's words, which must not be able to forge a second reply.
fn one_line(text: &str) -> String {
    text.replace(['\r', '\n'], " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(reply: &Reply) -> [String; 2] {
        [Protocol::Resp2, Protocol::Resp3].map(|protocol| {
            let mut output = Vec::new();
            reply.encode(protocol, &mut output);
            String::from_utf8(output).unwrap()
        })
    }

    #[test]
    fn each_protocol_has_its_own_maps_and_nulls() {
        let reply = Reply::Map(vec![("a", Reply::NullArray)]);
        let expected = ["*2\r\n$1\r\na\r\n*-1\r\n", "%1\r\n$1\r\na\r\n_\r\n"];
        assert_eq!(encoded(&reply), expected);
    }

    #[test]
    fn an_error_stays_one_line() {
        let reply = Reply::Error(Error::new("a\r\n+OK"));
        assert_eq!(encoded(&reply)[0], "-ERR a  +OK\r\n");
    }
}
