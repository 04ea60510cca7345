//! The channel on which one worker publishes its marks.

use bytes::Bytes;

use super::receipt::{BatchNumber, Mark};
use crate::proxy::command::CHANNEL_PREFIX;
use crate::resp::codec;

/// Of each of a mark's two numbers, in hexadecimal. They last for decades at any rate of writes.
const DIGITS: usize = 12;
const MESSAGE: &[u8] = b"3\r\n$7\r\nmessage\r\n";

pub(crate) struct MarkChannel {
    name: String,
    next: BatchNumber,
    /// Rewritten for each mark, so that none needs an allocation.
    publish: Vec<u8>,
}

impl MarkChannel {
    pub fn new(worker: u64) -> Self {
        let name = format!("{CHANNEL_PREFIX}mark:{worker:016x}");
        Self {
            publish: codec::command(&["PUBLISH", &name, &"0".repeat(2 * DIGITS)]).into(),
            next: BatchNumber::MIN.saturating_add(1),
            name,
        }
    }

    /// No mark with this number or a higher one has been sent.
    #[inline]
    pub fn next_number(&self) -> u64 {
        self.next.get()
    }

    #[inline]
    pub fn new_batch(&mut self) -> BatchNumber {
        let batch = self.next;
        self.next = batch.saturating_add(2);
        batch
    }

    /// A closing mark for a connection of the proxy's own. `earlier` is its last one.
    pub fn new_mark(&mut self, earlier: Option<Mark>) -> Mark {
        let batch = self.new_batch().get();
        Mark {
            source: earlier.map_or(batch, |mark| mark.source),
            number: batch + 1,
        }
    }

    #[inline]
    pub fn publish_command(&mut self, mark: Mark) -> &[u8] {
        let end = self.publish.len() - 2;
        let (source, number) = self.publish[end - 2 * DIGITS..end].split_at_mut(DIGITS);
        write_digits(source, mark.source);
        write_digits(number, mark.number);
        &self.publish
    }

    /// Asks whether `user` may publish a mark.
    pub fn dry_run_command(&self, user: &[u8]) -> Bytes {
        let channel = self.name.as_bytes();
        codec::command(&[&b"ACL"[..], b"DRYRUN", user, b"PUBLISH", channel, b""])
    }

    pub fn subscribe_command(&self) -> Bytes {
        codec::command(&["SUBSCRIBE", &self.name])
    }

    /// The mark in a frame from a subscription to this channel, in either protocol.
    #[inline]
    pub fn mark_in(&self, frame: &[u8]) -> Option<Mark> {
        let rest = frame.get(1..)?.strip_prefix(MESSAGE)?;
        let digits = rest.strip_suffix(b"\r\n")?.last_chunk::<{ 2 * DIGITS }>()?;
        let mark = Mark {
            source: read_digits(&digits[..DIGITS])?,
            number: read_digits(&digits[DIGITS..])?,
        };
        (mark.number < self.next_number()).then_some(mark)
    }
}

#[inline]
fn write_digits(digits: &mut [u8], mut number: u64) {
    for digit in digits.iter_mut().rev() {
        *digit = b"0123456789abcdef"[(number % 16) as usize];
        number /= 16;
    }
}

#[inline]
fn read_digits(digits: &[u8]) -> Option<u64> {
    let add = |sum, digit: &u8| Some(sum * 16 + u64::from(char::from(*digit).to_digit(16)?));
    digits.iter().try_fold(0, add)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resp::Arguments;

    #[test]
    fn a_mark_is_read_back_unless_its_number_has_not_been_given_out() {
        let mut channel = MarkChannel::new(7);
        let first = channel.new_mark(None);
        let sent = (0..300).fold(first, |earlier, _| channel.new_mark(Some(earlier)));
        assert!(sent.source == first.source && sent.is_closing());
        let early = Mark {
            number: channel.next_number(),
            ..sent
        };
        for (mark, read) in [(sent, Some(sent)), (early, None)] {
            let command = channel.publish_command(mark).to_vec();
            let mut words: Vec<_> = Arguments::new(&command).collect();
            words[0] = b"message";
            assert_eq!(channel.mark_in(&codec::command(&words)), read);
        }
    }
}
