//! Rewrites a blocking command, so that it can continue on another connection.

use std::time::Duration;

use bytes::Bytes;

use crate::resp::{Arguments, codec, parse_integer};

#[derive(Clone, Copy, PartialEq, Eq)]
enum TimeUnit {
    Seconds,
    Milliseconds,
}

pub(crate) struct BlockingCall<'a> {
    words: Vec<&'a [u8]>,
    timeout_at: usize,
    unit: TimeUnit,
    /// For XREAD, where its keys start. As many ids follow them.
    keys_at: Option<usize>,
}

impl<'a> BlockingCall<'a> {
    /// `None` for a stream read without `BLOCK`.
    pub fn parse(request: &'a [u8]) -> Option<Self> {
        let words: Vec<_> = Arguments::new(request).collect();
        let name = words.first()?.to_ascii_lowercase();
        let (timeout_at, unit, keys_at) = match &name[..] {
            b"xread" | b"xreadgroup" => {
                let (timeout_at, keys_at) = stream_options(&words)?;
                (
                    timeout_at,
                    TimeUnit::Milliseconds,
                    (name == b"xread").then_some(keys_at),
                )
            }
            b"blmpop" | b"bzmpop" => (1, TimeUnit::Seconds, None),
            _ => (words.len() - 1, TimeUnit::Seconds, None),
        };
        Some(Self {
            words,
            timeout_at,
            unit,
            keys_at,
        })
    }

    /// `None` if it waits for ever, or if the timeout is one that Redis will refuse.
    pub fn timeout(&self) -> Option<Duration> {
        let word = self.words.get(self.timeout_at)?;
        let timeout = match self.unit {
            TimeUnit::Seconds => {
                Duration::try_from_secs_f64(str::from_utf8(word).ok()?.parse().ok()?).ok()?
            }
            TimeUnit::Milliseconds => Duration::from_millis(parse_integer(word)?.try_into().ok()?),
        };
        Some(timeout).filter(|timeout| !timeout.is_zero())
    }

    /// The same call with `elapsed` taken off its timeout, which never becomes "for ever".
    pub fn shortened_by(&self, elapsed: Duration) -> Option<Bytes> {
        // Older servers round a single millisecond down to zero.
        let rest = self
            .timeout()?
            .saturating_sub(elapsed)
            .max(Duration::from_millis(2));
        let rest = match self.unit {
            TimeUnit::Seconds => format!("{:.3}", rest.as_secs_f64()),
            TimeUnit::Milliseconds => rest.as_millis().to_string(),
        };
        Some(self.replacing(&[(self.timeout_at, rest)]))
    }

    /// The keys that XREAD follows from `$`, each with the position of that id. Issued again as
    /// it stands, the call would miss whatever was added in between.
    pub fn open_ended_streams(&self) -> impl Iterator<Item = (usize, &'a [u8])> {
        let first = self.keys_at.unwrap_or(self.words.len());
        let count = (self.words.len() - first) / 2;
        (first..first + count)
            .filter(move |key| self.words[key + count] == b"$")
            .map(move |key| (key + count, self.words[key]))
    }

    /// The same call with other words at some positions.
    pub fn replacing(&self, changes: &[(usize, impl AsRef<[u8]>)]) -> Bytes {
        let mut words: Vec<&[u8]> = self.words.clone();
        for (position, change) in changes {
            words
                .get_mut(*position)
                .into_iter()
                .for_each(|word| *word = change.as_ref());
        }
        codec::command(&words)
    }
}

/// Finds the value of `BLOCK` and the first key, passing over values that look like options.
fn stream_options(words: &[&[u8]]) -> Option<(usize, usize)> {
    let (mut position, mut timeout_at) = (1, None);
    while let Some(option) = words.get(position) {
        position += match &option.to_ascii_lowercase()[..] {
            b"streams" => return Some((timeout_at?, position + 1)),
            b"block" => {
                timeout_at = Some(position + 1);
                2
            }
            b"group" => 3,
            _ => 1,
        };
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(line: &str) -> Bytes {
        codec::command(&line.split(' ').collect::<Vec<_>>())
    }

    #[test]
    fn the_timeout_shrinks_wherever_it_stands() {
        for (before, after) in [
            ("BLPOP a b 5", Some("BLPOP a b 3.000")),
            ("BLMPOP 1.5 1 k LEFT", Some("BLMPOP 0.002 1 k LEFT")),
            (
                "XREADGROUP GROUP block 1 BLOCK 2500 STREAMS s >",
                Some("XREADGROUP GROUP block 1 BLOCK 500 STREAMS s >"),
            ),
            ("BLPOP a 0", None),
            ("BLPOP a -1", None),
            ("BLMPOP", None),
        ] {
            let request = command(before);
            let shortened = BlockingCall::parse(&request)
                .unwrap()
                .shortened_by(Duration::from_secs(2));
            assert_eq!(shortened, after.map(command), "{before}");
        }
    }

    #[test]
    fn open_ended_streams_are_found_by_their_ids() {
        let request = command("XREAD BLOCK 0 STREAMS $ b 5-0 $");
        let call = BlockingCall::parse(&request).unwrap();
        assert_eq!(
            call.open_ended_streams().collect::<Vec<_>>(),
            [(7, &b"b"[..])]
        );
    }
}
