//! What two processes say to each other in an upgrade, over the new one's standard input.
//!
//! | From | Message | By then |
//! |---|---|---|
//! | old | `Offer`, with the lifeline and the listeners | |
//! | new | `Answer` | It has read its configuration, and has its sockets |
//! | old | `Bequest`, and then the clients | It stands still, and its engine has stopped |
//! | new | `Answer` | Its engine runs, and it has every client in its tables |
//! | old | `()` | It will never touch a client again |
//! | new | `()` | It serves |
//!
//! Until the old process has sent its last message, it can kill the new one and go on.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::net::SocketOwner;
use crate::proxy::Lessons;
use crate::sentinel::Legacy;

/// A release takes over from the one before it, so each must read the other's messages. Raise this
/// for a change that a default cannot bridge.
pub(super) const FORMAT: u32 = 1;
/// Tells `standfast run` that its standard input leads to the process that it replaces.
pub(super) const TAKE_OVER_FLAG: &str = "--take-over";

#[derive(Serialize, Deserialize)]
pub(super) struct Offer {
    pub format: u32,
    pub masters: Vec<String>,
    pub listeners: Vec<SocketOwner>,
    /// About how many sockets will follow.
    pub sockets: usize,
}

/// The new process's version, or why it cannot take over.
pub(super) type Answer = Result<String, String>;

#[derive(Serialize, Deserialize)]
pub(super) struct Bequest {
    pub legacy: Legacy,
    pub lessons: HashMap<String, Lessons>,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From a real upgrade, with all but a few commands taken out of the lessons.
    #[test]
    fn the_messages_of_this_format_stay_readable() {
        let (offer, bequest): (Offer, Bequest) =
            rmp_serde::from_slice(include_bytes!("format-1.msgpack")).unwrap();
        assert_eq!(offer.format, FORMAT);
        assert_eq!(Vec::from_iter(bequest.lessons.into_keys()), offer.masters);
    }
}
