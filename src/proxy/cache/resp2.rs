//! Says in RESP2 what Redis has answered to a pure read in RESP3, as Redis itself would.

use bytes::Bytes;

use crate::proxy::command::PureRead;
use crate::resp::{Arguments, parse_integer, view};

/// `None` if the reply has a type that no pure read gives.
pub(super) fn translate(read: PureRead, request: &[u8], reply: &[u8]) -> Option<Bytes> {
    let is_sorted_set = read == PureRead::SortedSet;
    // Only ZRANK and ZREVRANK with WITHSCORE can be null with so many words.
    if is_sorted_set && reply == b"_\r\n" && Arguments::new(request).count() > 3 {
        return Some(Bytes::from_static(b"*-1\r\n"));
    }
    let has_pairs = is_sorted_set && view::elements(reply).next().is_some_and(|it| it[0] == b'*');
    let (mut rest, mut output) = (reply, Vec::with_capacity(reply.len()));
    while !rest.is_empty() {
        let line = rest.split_off(..memchr::memchr(b'\n', rest)? + 1)?;
        let (marker, content) = line.strip_suffix(b"\r\n")?.split_first()?;
        let size = || usize::try_from(parse_integer(content)?).ok();
        match marker {
            b'*' if has_pairs && !output.is_empty() => {}
            b'*' if has_pairs => write_header(&mut output, '*', 2 * size()?),
            b'%' => write_header(&mut output, '*', 2 * size()?),
            b'*' | b'~' => write_header(&mut output, '*', size()?),
            b'_' => output.extend_from_slice(b"$-1\r\n"),
            b'+' | b':' => output.extend_from_slice(line),
            b',' => {
                write_header(&mut output, '$', content.len());
                output.extend_from_slice(&line[1..]);
            }
            b'$' => {
                output.extend_from_slice(line);
                output.extend_from_slice(rest.split_off(..size()? + 2)?);
            }
            _ => return None,
        }
    }
    Some(output.into_boxed_slice().into())
}

fn write_header(output: &mut Vec<u8>, marker: char, size: usize) {
    output.extend_from_slice(format!("{marker}{size}\r\n").as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resp::codec;

    #[test]
    fn each_shape_becomes_what_redis_gives_in_resp2() {
        use PureRead::{Plain, SortedSet};
        for (read, line, resp3, resp2) in [
            (Plain, "GET k", "$2 \n_ ", "$2 \n_ "),
            (Plain, "MGET a b c", "*2 _ $0  ", "*2 $-1 $0  "),
            (
                Plain,
                "LCS a b IDX",
                "%1 +m *1 *2 :1 :2 ",
                "*2 +m *1 *2 :1 :2 ",
            ),
            (Plain, "SMEMBERS k", "~1 $1 a ", "*1 $1 a "),
            (
                SortedSet,
                "ZRANGE k 0 9 WITHSCORES",
                "*2 *2 $1 a ,1.5 *2 $1 b ,inf ",
                "*4 $1 a $3 1.5 $1 b $3 inf ",
            ),
            (SortedSet, "ZRANK k a WITHSCORE", "*2 :0 ,1 ", "*2 :0 $1 1 "),
            (SortedSet, "ZRANK k a WITHSCORE", "_ ", "*-1 "),
            (SortedSet, "ZRANK k a", "_ ", "$-1 "),
        ] {
            let request = codec::command(&Vec::from_iter(line.split(' ')));
            let translated = translate(read, &request, resp3.replace(' ', "\r\n").as_bytes());
            assert_eq!(translated.unwrap(), resp2.replace(' ', "\r\n"), "{line}");
        }
    }
}
