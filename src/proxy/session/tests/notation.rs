//! RESP on one line: `+OK`, `-ERR no`, `:1`, `nil`, a bare word for a string, and `[a :1]` for an
//! array. A semicolon separates frames.

use bytes::{Bytes, BytesMut};

use crate::proxy::buffer::Outbox;
use crate::resp::{Arguments, ReplyScanner, codec, view};

pub(super) fn requests(line: &str) -> BytesMut {
    let command = |it: &str| codec::command(&Vec::from_iter(it.split(' ')));
    line.split("; ").flat_map(command).collect()
}

pub(super) fn replies(line: &str) -> Bytes {
    line.split("; ").map(reply).collect::<String>().into()
}

fn reply(text: &str) -> String {
    match text.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        Some(inner) => {
            let elements: Vec<_> = inner.split_whitespace().map(reply).collect();
            format!("*{}\r\n{}", elements.len(), elements.concat())
        }
        None if text == "nil" => "*-1\r\n".to_owned(),
        None if text.starts_with(['+', '-', ':']) => format!("{text}\r\n"),
        None => format!("${}\r\n{text}\r\n", text.len()),
    }
}

pub(super) fn show_request(frame: &[u8]) -> String {
    Vec::from_iter(Arguments::new(frame).map(String::from_utf8_lossy)).join(" ")
}

pub(super) fn show_reply(frame: &[u8]) -> String {
    match frame {
        b"*-1\r\n" | b"$-1\r\n" => "nil".to_owned(),
        [b'*', ..] => format!(
            "[{}]",
            Vec::from_iter(view::elements(frame).map(show_reply)).join(" ")
        ),
        [b'$', ..] => String::from_utf8_lossy(view::text(frame).unwrap()).into_owned(),
        _ => String::from_utf8_lossy(frame).trim_end().to_owned(),
    }
}

/// Writes all of the outbox, and returns its frames.
pub(super) fn drain(outbox: &mut Outbox, show: fn(&[u8]) -> String) -> Option<String> {
    let bytes = Vec::from_iter(outbox.pieces()).concat();
    outbox.consume(bytes.len());
    let (mut rest, mut frames) = (&bytes[..], Vec::new());
    while let Some(length) = ReplyScanner::default().scan(rest).unwrap() {
        frames.push(show(&rest[..length]));
        rest = &rest[length..];
    }
    (!frames.is_empty()).then(|| frames.join("; "))
}
