//! Reads the values of directives.

use crate::config::socket_mode::SocketMode;

pub(super) fn port(word: &str) -> Result<u16, String> {
    word.parse()
        .map_err(|_| format!("expected a port, not {word:?}"))
}

/// Redis writes 0 for a mode that is not set.
pub(super) fn socket_mode(word: &str) -> Result<Option<SocketMode>, String> {
    let is_set = word.bytes().any(|digit| digit != b'0');
    is_set.then(|| word.parse()).transpose()
}

pub(super) fn epoch(word: &str) -> Result<u64, String> {
    let epoch = word.parse::<i64>().ok().and_then(|it| it.try_into().ok());
    epoch.ok_or_else(|| format!("expected an epoch, not {word:?}"))
}

/// Sentinel takes any 40 bytes, but hellos are split at commas and events at spaces.
pub(super) fn id(word: &str) -> Result<String, String> {
    let is_plain = |byte: u8| byte.is_ascii_graphic() && byte != b',';
    (word.len() == 40 && word.bytes().all(is_plain))
        .then(|| word.to_owned())
        .ok_or_else(|| "an id is 40 ASCII characters, without spaces or commas".into())
}

pub(super) fn yes_or_no(word: &str) -> Result<bool, String> {
    match word.to_ascii_lowercase().as_str() {
        "yes" => Ok(true),
        "no" => Ok(false),
        _ => Err(format!("expected yes or no, not {word:?}")),
    }
}
