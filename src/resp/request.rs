//! Cuts a client's byte stream into requests.
//!
//! Clients share backend connections, so Redis must never see a boundary where this scanner saw
//! none. It therefore passes only canonical arrays of bulk strings, which every server version
//! frames alike: inline commands are re-encoded, and what Redis merely tolerates is refused.

use bytes::{Buf, Bytes, BytesMut};
use serde::{Deserialize, Serialize};

use super::codec;
use super::inline::split_inline;
use super::number::Header;

const INLINE_BYTES_MAX: usize = 64 * 1024;

/// Displays as Redis words it, without the `ERR` prefix. The connection cannot continue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub(crate) enum ProtocolError {
    #[error("Protocol error: invalid multibulk length")]
    ArgumentCount,
    #[error("Protocol error: invalid bulk length")]
    ArgumentLength,
    #[error("Protocol error: expected '$', got '{}'", .0.escape_ascii())]
    NotBulk(u8),
    #[error("Protocol error: invalid CRLF in request")]
    Terminator,
    #[error("Protocol error: too big inline request")]
    InlineLength,
    #[error("Protocol error: unbalanced quotes in request")]
    InlineQuotes,
    #[error("Protocol error: NUL byte in inline request")]
    InlineNul,
    #[error("Protocol error: unauthenticated multibulk length")]
    UnauthenticatedCount,
    #[error("Protocol error: unauthenticated bulk length")]
    UnauthenticatedLength,
}

/// Redis's own limits on a request, checked as soon as a length is announced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RequestLimits {
    /// 10 arguments of 16 KiB.
    Unauthenticated,
    /// Arguments of 512 MiB.
    Authenticated,
}

impl RequestLimits {
    fn check_count(self, count: i64) -> Result<usize, ProtocolError> {
        match count {
            ..=0 => Ok(0),
            0x8000_0000.. => Err(ProtocolError::ArgumentCount),
            11.. if self == Self::Unauthenticated => Err(ProtocolError::UnauthenticatedCount),
            _ => Ok(count as usize),
        }
    }

    fn check_length(self, length: i64) -> Result<usize, ProtocolError> {
        match length {
            ..0 | 0x2000_0001.. => Err(ProtocolError::ArgumentLength),
            0x4001.. if self == Self::Unauthenticated => Err(ProtocolError::UnauthenticatedLength),
            _ => Ok(length as usize),
        }
    }
}

/// Resumes where it stopped, so a request costs the same however it is split across reads.
///
/// Pass the same buffer each time, and only append to it. After an error nothing has been taken
/// from the buffer, and a call with wider limits may succeed.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct RequestScanner {
    /// Bytes at the front of the buffer that belong to the unfinished request.
    scanned: usize,
    arguments_left: usize,
    /// Inside an argument, its bytes that have yet to arrive.
    payload_left: Option<usize>,
}

impl RequestScanner {
    /// Takes the next whole request from `input`, as an array of at least one bulk string.
    #[inline]
    pub fn next(
        &mut self,
        input: &mut BytesMut,
        limits: RequestLimits,
    ) -> Result<Option<Bytes>, ProtocolError> {
        while self.arguments_left == 0 {
            match input.first() {
                None => return Ok(None),
                Some(b'*') => match Header::parse(input) {
                    Header::Complete { value, width } => {
                        self.arguments_left = limits.check_count(value)?;
                        self.scanned = width;
                    }
                    Header::Incomplete => return Ok(None),
                    Header::Invalid => return Err(ProtocolError::ArgumentCount),
                },
                Some(_) => match self.scan_inline(input)? {
                    None => return Ok(None),
                    Some(words) if words.is_empty() => {}
                    Some(words) => {
                        input.advance(std::mem::take(&mut self.scanned));
                        return Ok(Some(codec::command(&words)));
                    }
                },
            }
            // Redis skips an empty request without a reply.
            if self.arguments_left == 0 {
                input.advance(std::mem::take(&mut self.scanned));
            }
        }
        let complete = self.scan_arguments(input, limits)?;
        Ok(complete.then(|| self.take_scanned(input)))
    }

    /// How many bytes of an unfinished array `take_scanned` would return.
    pub fn scanned(&self) -> usize {
        if self.arguments_left > 0 {
            self.scanned
        } else {
            0
        }
    }

    /// How many more bytes the unfinished request has announced so far.
    pub fn awaited(&self) -> usize {
        self.payload_left.map_or(0, |left| left + 2)
    }

    /// Takes what has arrived of an unfinished array; `next` will then return only the rest.
    #[inline]
    pub fn take_scanned(&mut self, input: &mut BytesMut) -> Bytes {
        input.split_to(std::mem::take(&mut self.scanned)).freeze()
    }

    #[inline]
    fn scan_arguments(
        &mut self,
        input: &[u8],
        limits: RequestLimits,
    ) -> Result<bool, ProtocolError> {
        while self.arguments_left > 0 {
            let mut rest = &input[self.scanned..];
            let length = match (self.payload_left, rest.first()) {
                (Some(left), _) => left,
                (None, None) => return Ok(false),
                (None, Some(b'$')) => match Header::parse(rest) {
                    Header::Complete { value, width } => {
                        let length = limits.check_length(value)?;
                        self.scanned += width;
                        rest = &rest[width..];
                        length
                    }
                    Header::Incomplete => return Ok(false),
                    Header::Invalid => return Err(ProtocolError::ArgumentLength),
                },
                (None, Some(other)) => return Err(ProtocolError::NotBulk(*other)),
            };
            let terminator = rest.get(length..length + 2);
            if terminator != Some(b"\r\n") {
                let arrived = length.min(rest.len());
                self.scanned += arrived;
                self.payload_left = Some(length - arrived);
                return terminator.map_or(Ok(false), |_| Err(ProtocolError::Terminator));
            }
            self.scanned += length + 2;
            self.payload_left = None;
            self.arguments_left -= 1;
        }
        Ok(true)
    }

    #[cold]
    fn scan_inline(&mut self, input: &[u8]) -> Result<Option<Vec<Vec<u8>>>, ProtocolError> {
        let window = &input[..input.len().min(INLINE_BYTES_MAX + 1)];
        let Some(found) = memchr::memchr2(b'\n', 0, &window[self.scanned..]) else {
            if window.len() > INLINE_BYTES_MAX {
                return Err(ProtocolError::InlineLength);
            }
            self.scanned = window.len();
            return Ok(None);
        };
        let end = self.scanned + found;
        if window[end] == 0 {
            return Err(ProtocolError::InlineNul);
        }
        let words = split_inline(&window[..end]).ok_or(ProtocolError::InlineQuotes)?;
        self.scanned = end + 1;
        Ok(Some(words))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scan(
        stream: &[u8],
        step: usize,
        limits: RequestLimits,
    ) -> Result<Vec<Bytes>, ProtocolError> {
        let (mut scanner, mut input) = (RequestScanner::default(), BytesMut::new());
        let mut requests = Vec::new();
        for chunk in stream.chunks(step) {
            input.extend_from_slice(chunk);
            while let Some(request) = scanner.next(&mut input, limits)? {
                requests.push(request);
            }
        }
        Ok(requests)
    }

    #[test]
    fn any_split_gives_the_same_requests() {
        let set = codec::command(&[&b"SET"[..], b"", &[b'\n'; 120]]);
        let stream = [
            b"*0\r\n*-1\r\n\r\nget 'a b'\n",
            &set[..],
            b"PING\r\n*2\r\n$1",
        ]
        .concat();
        let expected = [
            codec::command(&["get", "a b"]),
            set,
            codec::command(&["PING"]),
        ];
        for step in 1..=stream.len() {
            assert_eq!(
                scan(&stream, step, RequestLimits::Authenticated).unwrap(),
                expected
            );
        }
    }

    #[test]
    fn malformed_requests_name_their_fault() {
        let endless_line = [b'a'; INLINE_BYTES_MAX + 1];
        let cases: [(&[u8], _); 9] = [
            (b"*3000000000\r\n", ProtocolError::ArgumentCount),
            (b"*01\r\n", ProtocolError::ArgumentCount),
            (b"*1\r\n$-1\r\n", ProtocolError::ArgumentLength),
            (b"*1\r\n$536870913\r\n", ProtocolError::ArgumentLength),
            (b"*1\r\nfoo\r\n", ProtocolError::NotBulk(b'f')),
            (b"*1\r\n$1\r\nabc", ProtocolError::Terminator),
            (b"get \"a\r\n", ProtocolError::InlineQuotes),
            (b"get \0\r\n", ProtocolError::InlineNul),
            (&endless_line, ProtocolError::InlineLength),
        ];
        for (stream, error) in cases {
            for step in [1, stream.len()] {
                assert_eq!(scan(stream, step, RequestLimits::Authenticated), Err(error));
            }
        }
    }

    #[test]
    fn a_request_too_large_before_authentication_passes_after_it() {
        let request = codec::command(&[&b"SET"[..], b"k", &[0; 16385]]);
        let (mut scanner, mut input) = (RequestScanner::default(), BytesMut::from(&request[..]));
        let refused = scanner.next(&mut input, RequestLimits::Unauthenticated);
        assert_eq!(refused, Err(ProtocolError::UnauthenticatedLength));
        assert_eq!(
            scanner.next(&mut input, RequestLimits::Authenticated),
            Ok(Some(request))
        );
    }
}
