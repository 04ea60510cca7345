//! Redis's glob patterns: `*`, `?`, `[a-z]`, `[^a]` and `\` to escape.

/// Takes at most `pattern.len() * text.len()` steps, however many stars there are.
pub(crate) fn matches(pattern: &str, text: impl AsRef<[u8]>) -> bool {
    let (mut pattern, mut text) = (pattern.as_bytes(), text.as_ref());
    // Only the latest star ever needs to swallow more.
    let mut after_star = None;
    while let [byte, text_rest @ ..] = text {
        if pattern == b"*" {
            return true;
        } else if let [b'*', pattern_rest @ ..] = pattern {
            pattern = pattern_rest;
            after_star = Some((pattern, text_rest));
        } else if let Some(pattern_rest) = match_byte(pattern, *byte) {
            (pattern, text) = (pattern_rest, text_rest);
        } else if let Some(resumed) = after_star {
            (pattern, text) = resumed;
            after_star = Some((pattern, text.get(1..).unwrap_or_default()));
        } else {
            return false;
        }
    }
    pattern.iter().all(|byte| *byte == b'*')
}

/// The rest of the pattern, if its first item accepts `byte`.
fn match_byte(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (accepted, rest) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (found, rest) = search_class(class, byte);
            (!found, rest)
        }
        [b'[', class @ ..] => search_class(class, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    };
    accepted.then_some(rest)
}

fn search_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut found = false;
    loop {
        let (from, to, rest) = match class {
            [] => return (found, class),
            [b']', rest @ ..] => return (found, rest),
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [from, b'-', to, rest @ ..] => (from, to, rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        found |= (from.min(to)..=from.max(to)).contains(&&byte);
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_follow_redis() {
        for pattern in ["*", "+s*n", "?sdown", "[+-]]sdown*", "[^a]*o*", r"\+sdown"] {
            assert!(matches(pattern, "+sdown"), "{pattern}");
        }
        for pattern in ["", "+s", "*x*", "[^+]*", "+sdown?", "+SDOWN", "["] {
            assert!(!matches(pattern, "+sdown"), "{pattern}");
        }
    }

    #[test]
    fn many_stars_do_not_explode() {
        assert!(!matches(&("a*".repeat(200) + "b"), "a".repeat(400)));
    }
}
