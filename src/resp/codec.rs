//! Encodes standfast's own commands and errors, and decodes the RESP2 replies on control links.

use bytes::{Bytes, BytesMut};
use redis_protocol::resp2::decode::decode_bytes;
use redis_protocol::resp2::encode::extend_encode_borrowed;
use redis_protocol::resp2::types::BorrowedFrame;
pub(crate) use redis_protocol::resp2::types::BytesFrame as Frame;

use super::reply::{MalformedReply, ReplyScanner};
use super::view;

const REPLY_BYTES_MAX: usize = 4 * 1024 * 1024;
const NESTING_MAX: usize = 8;

/// Encodes a command as an array of bulk strings.
pub(crate) fn command(words: &[impl AsRef<[u8]>]) -> Bytes {
    let bulks = words
        .iter()
        .map(|word| BorrowedFrame::BulkString(word.as_ref()));
    encode(&BorrowedFrame::Array(&bulks.collect::<Vec<_>>()))
}

/// Encodes an error reply. Line breaks become spaces, so no text can forge a second reply.
pub(crate) fn error(message: &str) -> Bytes {
    encode(&BorrowedFrame::Error(&message.replace(['\r', '\n'], " ")))
}

fn encode(frame: &BorrowedFrame<'_>) -> Bytes {
    let mut encoded = BytesMut::new();
    extend_encode_borrowed(&mut encoded, frame, false).expect("the buffer grows to fit");
    encoded.freeze()
}

/// The items of an array, and otherwise none.
pub(crate) fn items(frame: &Frame) -> &[Frame] {
    match frame {
        Frame::Array(items) => items,
        _ => &[],
    }
}

/// The content of a string.
pub(crate) fn bytes(frame: &Frame) -> Option<&[u8]> {
    match frame {
        Frame::BulkString(bytes) | Frame::SimpleString(bytes) => Some(bytes),
        _ => None,
    }
}

/// The text of a string, and otherwise nothing.
pub(crate) fn text(frame: &Frame) -> String {
    String::from_utf8_lossy(bytes(frame).unwrap_or_default()).into_owned()
}

/// The value of `name` in a flat array of names and values.
pub(crate) fn field(frame: &Frame, name: &str) -> Option<String> {
    let (pairs, _) = items(frame).as_chunks();
    let [_, value] = pairs.iter().find(|[key, _]| text(key) == name)?;
    Some(text(value))
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum DecodeError {
    #[error(transparent)]
    Malformed(#[from] MalformedReply),
    #[error("the reply is larger than {REPLY_BYTES_MAX} bytes")]
    TooLarge,
    #[error("the reply is nested more than {NESTING_MAX} deep")]
    TooDeep,
}

/// Decodes a reply only once it is whole and within bounds: `redis-protocol` starts over on
/// partial input and recurses on nesting.
#[derive(Debug, Default)]
pub(crate) struct Decoder {
    scanner: ReplyScanner,
}

impl Decoder {
    /// Takes the next whole reply from `input`. Pass the same buffer each time.
    pub fn next(&mut self, input: &mut BytesMut) -> Result<Option<Frame>, DecodeError> {
        let length = self.scanner.scan(input)?;
        if length.unwrap_or(input.len() + self.scanner.awaited()) > REPLY_BYTES_MAX {
            return Err(DecodeError::TooLarge);
        }
        let Some(length) = length else {
            return Ok(None);
        };
        let reply = input.split_to(length).freeze();
        if !is_nested_within(&reply, NESTING_MAX) {
            return Err(DecodeError::TooDeep);
        }
        match decode_bytes(&reply) {
            Ok(Some((frame, _))) => Ok(Some(frame)),
            Ok(None) | Err(_) => Err(MalformedReply.into()),
        }
    }
}

fn is_nested_within(frame: &[u8], depth: usize) -> bool {
    view::elements(frame).all(|element| depth > 0 && is_nested_within(element, depth - 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(stream: &str) -> Result<Option<Frame>, DecodeError> {
        Decoder::default().next(&mut BytesMut::from(stream))
    }

    #[test]
    fn replies_past_a_bound_are_refused_before_decoding() {
        assert_eq!(
            decode("*1\r\n:1\r\n"),
            Ok(Some(Frame::Array(vec![Frame::Integer(1)])))
        );
        assert_eq!(decode("$5000000\r\n"), Err(DecodeError::TooLarge));
        assert_eq!(
            decode(&("*1\r\n".repeat(100_000) + ":1\r\n")),
            Err(DecodeError::TooDeep)
        );
    }

    #[test]
    fn an_error_stays_one_line() {
        assert_eq!(error("ERR a\r\n+OK"), "-ERR a  +OK\r\n");
    }
}
