//! Numbers and names, shortened for reading.

use crate::findings::units::bytes;
use crate::status::NodeStatus;

const ID_LENGTH: usize = 40;

pub(super) fn count(value: f64) -> String {
    match value {
        ..10_000.0 => format!("{value:.0}"),
        ..1_000_000.0 => format!("{:.1}k", value / 1e3),
        _ => format!("{:.2}M", value / 1e6),
    }
}

pub(super) fn counted(value: f64, noun: &str) -> String {
    match count(value) {
        number if number == "1" => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

pub(super) fn lag(replica: &NodeStatus) -> Option<String> {
    let size = bytes(replica.lag_bytes?);
    Some(match replica.lag_ms.filter(|_| replica.lags()) {
        Some(milliseconds) => format!("{} s, {size}", milliseconds / 1000),
        None => size,
    })
}

/// The first eight digits of a voter's id. Any other word is left alone.
pub(super) fn short_id(word: &str) -> &str {
    let is_id = word.len() == ID_LENGTH && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_id { &word[..8] } else { word }
}
