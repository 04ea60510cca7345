//! Reads the words of a request as Redis does.

use std::str::FromStr;

use super::reply::Error;

/// Redis's keywords are blind to case.
pub(super) fn is(word: &str, keyword: &str) -> bool {
    word.eq_ignore_ascii_case(keyword)
}

pub(super) fn integer<T: FromStr>(word: &str) -> Result<T, Error> {
    word.parse()
        .map_err(|_| Error::new("value is not an integer or out of range"))
}
