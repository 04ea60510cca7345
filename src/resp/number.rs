//! Numbers and length headers, read as strictly as Redis reads them.

/// A sign and nineteen digits.
const INTEGER_BYTES_MAX: usize = 20;

/// Parses a canonical decimal integer: no `+`, no leading zero, no `-0`.
pub(crate) fn parse_integer(text: &[u8]) -> Option<i64> {
    match text {
        [b'0'] | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] => {
            str::from_utf8(text).ok()?.parse().ok()
        }
        _ => None,
    }
}

/// The line that opens a bulk string or an aggregate, such as `$5\r\n`.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Header {
    Complete { value: i64, width: usize },
    Incomplete,
    Invalid,
}

impl Header {
    /// Reads the header at the start of `input`, whatever its type byte.
    #[inline(always)]
    pub fn parse(input: &[u8]) -> Self {
        let digit = |byte: u8| i64::from(byte - b'0');
        // Nearly all lengths have one or two digits.
        match *input {
            [_, ones @ b'0'..=b'9', b'\r', b'\n', ..] => Self::Complete {
                value: digit(ones),
                width: 4,
            },
            [_, tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n', ..] => Self::Complete {
                value: digit(tens) * 10 + digit(ones),
                width: 5,
            },
            _ => Self::parse_any(input),
        }
    }

    fn parse_any(input: &[u8]) -> Self {
        let line = input.get(1..).unwrap_or_default();
        let is_numeric = |byte: &&u8| byte.is_ascii_digit() || **byte == b'-';
        let length = line
            .iter()
            .take(INTEGER_BYTES_MAX)
            .take_while(is_numeric)
            .count();
        match line.split_at(length) {
            (_, [] | [b'\r']) => Self::Incomplete,
            (number, [b'\r', b'\n', ..]) => match parse_integer(number) {
                Some(value) => Self::Complete {
                    value,
                    width: length + 3,
                },
                None => Self::Invalid,
            },
            _ => Self::Invalid,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_canonical_integers_parse() {
        assert_eq!(parse_integer(b"0"), Some(0));
        assert_eq!(parse_integer(b"-9223372036854775808"), Some(i64::MIN));
        for text in ["", "-", "-0", "01", "+1", " 1", "1 ", "9223372036854775808"] {
            assert_eq!(parse_integer(text.as_bytes()), None, "{text:?}");
        }
    }

    #[test]
    fn an_endless_header_is_invalid_without_its_end() {
        assert_eq!(Header::parse(b"$123"), Header::Incomplete);
        assert_eq!(Header::parse(&[b'1'; 30]), Header::Invalid);
    }
}
