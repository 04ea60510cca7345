//! Finds where each RESP2 or RESP3 reply ends.

use serde::{Deserialize, Serialize};

use super::number::Header;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the reply is not valid RESP")]
pub(crate) struct MalformedReply;

/// Resumes where it stopped, and counts open elements instead of recursing, so neither the size
/// nor the nesting of a reply costs it anything.
///
/// Each call's input must start where the current reply does, less what `release` gave away.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ReplyScanner {
    scanned: usize,
    /// Zero between replies.
    elements_left: u64,
    /// Bytes to pass over before the next element.
    payload_left: usize,
    /// Inside a line whose end has not arrived.
    in_line: bool,
}

impl ReplyScanner {
    /// Returns the length of the reply at the start of `input` once all of it is there.
    #[inline]
    pub fn scan(&mut self, input: &[u8]) -> Result<Option<usize>, MalformedReply> {
        loop {
            let Some(&marker) = input.get(self.scanned) else {
                return Ok(None);
            };
            let rest = &input[self.scanned..];
            if self.payload_left > 0 {
                let arrived = self.payload_left.min(rest.len());
                self.scanned += arrived;
                self.payload_left -= arrived;
            } else if self.in_line {
                let end = memchr::memchr(b'\n', rest);
                self.scanned += end.map_or(rest.len(), |end| end + 1);
                self.in_line = end.is_none();
            } else if !self.open_element(marker, rest)? {
                return Ok(None);
            }
            if self.elements_left == 0 && self.payload_left == 0 && !self.in_line {
                return Ok(Some(self.release()));
            }
        }
    }

    /// Hands over the bytes scanned so far: the next input starts after them.
    pub fn release(&mut self) -> usize {
        std::mem::take(&mut self.scanned)
    }

    /// How many more bytes the unfinished reply has announced so far.
    pub fn awaited(&self) -> usize {
        self.payload_left
    }

    /// Returns false if the element's header is incomplete.
    #[inline]
    fn open_element(&mut self, marker: u8, rest: &[u8]) -> Result<bool, MalformedReply> {
        let nested = self.elements_left > 0;
        let siblings = self.elements_left.saturating_sub(1);
        if matches!(marker, b'+' | b'-' | b':' | b'_' | b',' | b'#' | b'(') {
            self.in_line = true;
            self.elements_left = siblings;
            return Ok(true);
        }
        let (size, width) = match Header::parse(rest) {
            Header::Complete { value, width } => (u32::try_from(value).map_err(|_| value), width),
            Header::Incomplete => return Ok(false),
            Header::Invalid => return Err(MalformedReply),
        };
        let children = match (marker, size) {
            (b'$' | b'*', Err(-1)) => 0,
            (b'$' | b'=' | b'!', Ok(length)) => {
                self.payload_left = length as usize + 2;
                0
            }
            (b'*' | b'~', Ok(count)) => u64::from(count),
            (b'%', Ok(pairs)) => 2 * u64::from(pairs),
            // An attribute precedes the element that it describes.
            (b'|', Ok(pairs)) => 2 * u64::from(pairs) + 1,
            // Older servers drop a push into the middle of an EXEC reply, where it takes no slot.
            (b'>', Ok(count)) => u64::from(count) + u64::from(nested),
            _ => return Err(MalformedReply),
        };
        self.scanned += width;
        self.elements_left = siblings.checked_add(children).ok_or(MalformedReply)?;
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use bytes::BytesMut;
    use redis_protocol::resp2::encode::extend_encode;
    use redis_protocol::resp2::types::BytesFrame;

    use super::*;

    /// Feeds `reply` and the start of another in steps, releasing at each step if `streaming`.
    fn measure(reply: &[u8], step: usize, streaming: bool) -> usize {
        let stream = [reply, b"*2\r\n"].concat();
        let (mut scanner, mut released) = (ReplyScanner::default(), 0);
        for end in (step..stream.len() + step).step_by(step) {
            match scanner
                .scan(&stream[released..end.min(stream.len())])
                .unwrap()
            {
                Some(length) => return released + length,
                None if streaming => released += scanner.release(),
                None => {}
            }
        }
        panic!("no end found in {}", reply.escape_ascii());
    }

    fn random_frame(rng: &mut fastrand::Rng, depth: u32) -> BytesFrame {
        match rng.u32(0..if depth < 4 { 6 } else { 5 }) {
            0 => BytesFrame::Null,
            1 => BytesFrame::Integer(rng.i64(..)),
            2 => BytesFrame::SimpleString("OK".into()),
            3 => BytesFrame::Error("ERR *2 $5".into()),
            4 => {
                let bytes = (0..rng.usize(0..150)).map(|_| b"\r\n*$1"[rng.usize(0..5)]);
                BytesFrame::BulkString(bytes.collect())
            }
            _ => BytesFrame::Array(
                (0..rng.u32(0..6))
                    .map(|_| random_frame(rng, depth + 1))
                    .collect(),
            ),
        }
    }

    #[test]
    fn agrees_with_an_encoder_on_random_replies() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut reply = BytesMut::new();
            extend_encode(&mut reply, &random_frame(&mut rng, 0), false).unwrap();
            assert_eq!(measure(&reply, rng.usize(1..40), rng.bool()), reply.len());
        }
    }

    #[test]
    fn knows_every_resp3_type() {
        for reply in [
            "%2\r\n+a\r\n,1.5\r\n#t\r\n~1\r\n(123\r\n",
            "|1\r\n+ttl\r\n:5\r\n=7\r\ntxt:abc\r\n",
            "*2\r\n>2\r\n+a\r\n+b\r\n_\r\n!3\r\nERR\r\n",
            ">0\r\n",
            "*-1\r\n",
        ] {
            for step in 1..=reply.len() {
                assert_eq!(measure(reply.as_bytes(), step, step % 2 == 0), reply.len());
            }
        }
    }

    #[test]
    fn nesting_needs_no_stack() {
        let reply = "*1\r\n".repeat(1_000_000) + ":1\r\n";
        assert_eq!(measure(reply.as_bytes(), 16 * 1024, false), reply.len());
    }

    #[test]
    fn garbage_is_refused() {
        for reply in ["HTTP/1.1 400\r\n", "$-2\r\n", "?1\r\n"] {
            assert_eq!(
                ReplyScanner::default().scan(reply.as_bytes()),
                Err(MalformedReply)
            );
        }
    }
}
