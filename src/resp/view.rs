//! Looks inside a scanned frame without copying it.

use super::number::Header;
use super::reply::ReplyScanner;

/// Splits a frame into the number in its header and what follows.
#[inline]
fn open(frame: &[u8]) -> Option<(usize, &[u8])> {
    match Header::parse(frame) {
        Header::Complete { value, width } => Some((value.try_into().ok()?, &frame[width..])),
        Header::Incomplete | Header::Invalid => None,
    }
}

/// The words of a request, the command's name first. Stops early if the request is cut short.
#[derive(Clone, Debug)]
pub(crate) struct Arguments<'a>(&'a [u8]);

impl<'a> Arguments<'a> {
    #[inline]
    pub fn new(request: &'a [u8]) -> Self {
        Self(open(request).map_or(&[], |(_, arguments)| arguments))
    }
}

impl<'a> Iterator for Arguments<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let (length, payload) = open(self.0)?;
        self.0 = payload.get(length + 2..)?;
        Some(&payload[..length])
    }
}

/// Compares as Redis compares a command's options: in any case, and only up to a NUL.
pub(crate) fn is_keyword(word: &[u8], keyword: &str) -> bool {
    let end = memchr::memchr(0, word).unwrap_or(word.len());
    word[..end].eq_ignore_ascii_case(keyword.as_bytes())
}

/// The frames inside an aggregate, with a map's keys and values in turn. Other frames have none.
pub(crate) fn elements(frame: &[u8]) -> impl Iterator<Item = &[u8]> {
    let aggregate = matches!(frame.first(), Some(b'*' | b'%' | b'~' | b'>'));
    let mut rest = open(frame)
        .filter(|_| aggregate)
        .map_or(&[][..], |(_, rest)| rest);
    std::iter::from_fn(move || {
        let length = ReplyScanner::default().scan(rest).ok()??;
        rest.split_off(..length)
    })
}

/// The content of a string or of a one-line frame, an error included.
pub(crate) fn text(frame: &[u8]) -> Option<&[u8]> {
    match frame.first()? {
        b'$' | b'=' | b'!' => open(frame).and_then(|(length, payload)| payload.get(..length)),
        b'+' | b'-' | b':' => frame[1..].strip_suffix(b"\r\n"),
        _ => None,
    }
}

/// An error reply as one line of text.
pub(crate) fn quote(error: &[u8]) -> String {
    String::from_utf8_lossy(text(error).unwrap_or_default()).replace(char::is_control, " ")
}

pub(crate) fn is_error(frame: &[u8]) -> bool {
    matches!(frame.first(), Some(b'-' | b'!'))
}

/// Whether an error speaks of the server's present condition, and not of the request or its sender.
/// The same request may succeed later.
pub(crate) fn is_temporary_error(frame: &[u8]) -> bool {
    const CODES: [&[u8]; 6] = [
        b"-OOM ",
        b"-BUSY ",
        b"-LOADING ",
        b"-MASTERDOWN ",
        b"-MISCONF ",
        b"-NOREPLICAS ",
    ];
    CODES.iter().any(|code| frame.starts_with(code))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_cut_short_yields_its_whole_words() {
        let words: Vec<_> = Arguments::new(b"*3\r\n$3\r\nSET\r\n$0\r\n\r\n$9\r\nab").collect();
        assert_eq!(words, [&b"SET"[..], b""]);
    }

    #[test]
    fn elements_are_whole_frames() {
        let found: Vec<_> = elements(b"%1\r\n$1\r\nk\r\n*1\r\n:-7\r\n").collect();
        assert_eq!(text(found[0]), Some(&b"k"[..]));
        assert_eq!(elements(found[1]).collect::<Vec<_>>(), [b":-7\r\n"]);
        assert_eq!(elements(b"$4\r\n:1\r\n\r\n").count(), 0);
    }
}
