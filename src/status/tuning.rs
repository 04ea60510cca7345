//! The settings in which all the proxies of one master should agree.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::Durability;

/// A value is `None` where its proxy does not tell it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tuning {
    pub quorum: usize,
    pub down_after_ms: Option<u64>,
    pub crash_after_ms: Option<u64>,
    pub failover_timeout_ms: Option<u64>,
    pub durability: Option<Durability>,
    pub min_acks: Option<usize>,
}

/// One setting, by its key in `proxy.toml`.
#[derive(Debug, PartialEq)]
pub(crate) struct Difference {
    pub key: &'static str,
    pub own: String,
    pub theirs: String,
}

impl Tuning {
    pub fn differences(&self, theirs: &Self) -> Vec<Difference> {
        // Unless it is set, `crash_after` follows `down_after`, and differs only because that does.
        let is_derived = |it: &Self| it.crash_after_ms == it.down_after_ms;
        let is_news = |key| key != "crash_after" || !is_derived(self) || !is_derived(theirs);
        let differ = |((key, own), (_, theirs)): ((_, Option<_>), (_, Option<_>))| {
            let (own, theirs) = (own?, theirs?);
            (own != theirs && is_news(key)).then_some(Difference { key, own, theirs })
        };
        let pairs = self.values().into_iter().zip(theirs.values());
        pairs.filter_map(differ).collect()
    }

    fn values(&self) -> [(&'static str, Option<String>); 6] {
        let length = |ms| humantime::format_duration(Duration::from_millis(ms)).to_string();
        [
            ("quorum", Some(self.quorum.to_string())),
            ("down_after", self.down_after_ms.map(length)),
            ("crash_after", self.crash_after_ms.map(length)),
            ("failover_timeout", self.failover_timeout_ms.map(length)),
            ("durability", self.durability.map(|it| it.name().to_owned())),
            ("min_acks", self.min_acks.map(|it| it.to_string())),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_both_tell_and_somebody_has_set_differs() {
        let timed = |down_after, crash_after| Tuning {
            down_after_ms: Some(down_after),
            crash_after_ms: crash_after,
            ..Tuning::default()
        };
        let keys = |theirs| {
            let differences = timed(3000, Some(3000)).differences(&theirs);
            Vec::from_iter(differences.iter().map(|it| it.key))
        };
        assert_eq!(keys(timed(9000, Some(9000))), ["down_after"]);
        assert_eq!(keys(timed(3000, Some(100))), ["crash_after"]);
        assert_eq!(keys(timed(3000, None)), [""; 0]);
    }
}
