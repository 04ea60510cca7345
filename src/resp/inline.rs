//! Inline commands: a line of words, quoted as `redis-cli` and Redis's config files quote them.

/// Splits a line into words. `None` means that its quotes are unbalanced.
pub(crate) fn split_inline(mut line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    while let Some(start) = line.iter().position(|byte| !is_space(*byte)) {
        let mut word = Vec::new();
        line = read_word(&line[start..], &mut word)?;
        words.push(word);
    }
    Some(words)
}

/// C's `isspace`, which unlike Rust's includes the vertical tab.
fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 0x0b
}

fn read_word<'a>(mut rest: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    let after_quote = loop {
        match rest {
            [] | [b' ' | b'\t' | b'\r' | b'\n', ..] => return Some(rest),
            [b'"', tail @ ..] => break read_double_quoted(tail, word)?,
            [b'\'', tail @ ..] => break read_single_quoted(tail, word)?,
            [byte, tail @ ..] => {
                word.push(*byte);
                rest = tail;
            }
        }
    };
    let ends_word = after_quote.first().is_none_or(|byte| is_space(*byte));
    ends_word.then_some(after_quote)
}

fn read_double_quoted<'a>(mut rest: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    loop {
        let (byte, width) = match *rest {
            [] => return None,
            [b'"', ..] => return Some(&rest[1..]),
            [b'\\', b'x', high, low, ..] => hex_byte(high, low).map_or((b'x', 2), |byte| (byte, 4)),
            [b'\\', escaped, ..] => (unescape(escaped), 2),
            [byte, ..] => (byte, 1),
        };
        word.push(byte);
        rest = &rest[width..];
    }
}

fn read_single_quoted<'a>(mut rest: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    loop {
        match rest {
            [] => return None,
            [b'\'', tail @ ..] => return Some(tail),
            [b'\\', byte @ b'\'', tail @ ..] | [byte, tail @ ..] => {
                word.push(*byte);
                rest = tail;
            }
        }
    }
}

fn hex_byte(high: u8, low: u8) -> Option<u8> {
    let value = char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?;
    u8::try_from(value).ok()
}

fn unescape(byte: u8) -> u8 {
    match byte {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 0x08,
        b'a' => 0x07,
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_escapes_follow_redis() {
        let words = split_inline(br#"  set a"b c" "\x41\n\xZZ" 'it\'s \n' "" "#).unwrap();
        assert_eq!(words, [&b"set"[..], b"ab c", b"A\nxZZ", br"it's \n", b""]);
    }

    #[test]
    fn unbalanced_quotes_are_refused() {
        for line in [r#"set "a"#, "set 'a", r#"set "a"b"#, r#"set "a\"#] {
            assert_eq!(split_inline(line.as_bytes()), None, "{line}");
        }
    }
}
