//! The proxies of one master, by what each says of itself to the voters.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::tuning::Tuning;
use crate::config::Address;

/// A list of so many can still be read.
const LISTED_MAX: usize = 20;
const GROUPS_MAX: usize = 10;

/// What a proxy tells each voter whenever it changes. It is shown, and decides nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Presence {
    pub id: String,
    /// The name of its host or pod.
    pub host: String,
    pub observer: bool,
    pub clients: u64,
    pub tuning: Tuning,
    #[serde(flatten)]
    pub condition: Condition,
}

/// Proxies that agree in this are shown as one group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Condition {
    pub version: String,
    /// The node that it takes for the master.
    pub serves: Address,
    /// Why its apps' requests are waiting, if they are.
    pub hold: Option<String>,
    /// The error with which Redis refuses its apps' requests, such as `OOM`.
    pub refusal: Option<String>,
    /// It has stopped asking this voter, and its connection has yet to end.
    #[serde(default)]
    pub is_silent: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ProxyStatus {
    /// Where its connection comes from. `None` for the proxy whose status this is.
    pub ip: Option<IpAddr>,
    #[serde(flatten)]
    pub presence: Presence,
}

/// Observers that are alike, in a fleet that is too large to list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Group {
    pub count: usize,
    pub clients: u64,
    #[serde(flatten)]
    pub condition: Condition,
}

/// Its size does not grow with the fleet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fleet {
    /// The voters, and then the observers that are not in `groups`.
    pub proxies: Vec<ProxyStatus>,
    pub groups: Vec<Group>,
    /// How many observers are in neither.
    pub omitted: usize,
}

impl Fleet {
    /// Lists the observers of the smallest groups one by one, since those stand out.
    pub fn summarize(all: &[ProxyStatus]) -> Self {
        let (observers, voters): (Vec<_>, Vec<_>) = all.iter().partition(|it| it.presence.observer);
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for proxy in observers {
            (alike.entry(&proxy.presence.condition).or_default()).push(proxy);
        }
        let mut alike = Vec::from_iter(alike);
        alike.sort_by_key(|(_, members)| members.len());
        let (mut listed, mut groups) = (Vec::new(), Vec::new());
        for (condition, members) in alike {
            match listed.len() + members.len() <= LISTED_MAX {
                true => listed.extend(members),
                false => groups.push(Group::of(condition, &members)),
            }
        }
        groups.sort_by_key(|group| Reverse(group.count));
        let omitted = groups.split_off(groups.len().min(GROUPS_MAX));
        let voters = voters.into_iter().take(LISTED_MAX);
        Self {
            proxies: voters.chain(listed).cloned().collect(),
            groups,
            omitted: omitted.iter().map(|group| group.count).sum(),
        }
    }

    pub fn count(&self) -> usize {
        let grouped: usize = self.groups.iter().map(|group| group.count).sum();
        self.proxies.len() + grouped + self.omitted
    }
}

impl Group {
    fn of(condition: &Condition, members: &[&ProxyStatus]) -> Self {
        let clients = members.iter().map(|it| it.presence.clients);
        Self {
            count: members.len(),
            clients: clients.fold(0, u64::saturating_add),
            condition: condition.clone(),
        }
    }
}

impl Condition {
    /// What keeps its apps from being served.
    pub fn trouble(&self) -> Option<String> {
        match (&self.hold, &self.refusal) {
            _ if self.is_silent => Some("has fallen silent".to_owned()),
            (Some(reason), _) => Some(format!("holds: {reason}")),
            (None, Some(error)) => Some(format!("its apps get {error}")),
            (None, None) => None,
        }
    }
}

impl ProxyStatus {
    /// As an operator would find it.
    pub fn name(&self) -> String {
        let host = &self.presence.host;
        (self.ip).map_or_else(
            || format!("this proxy ({host})"),
            |ip| format!("{ip} ({host})"),
        )
    }

    pub fn role(&self) -> &'static str {
        match self.presence.observer {
            true => "observer",
            false => "voter",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn observer(number: usize, version: String) -> ProxyStatus {
        let condition = Condition {
            version,
            serves: Address::new("10.0.0.1", 6379),
            hold: None,
            refusal: None,
            is_silent: false,
        };
        let presence = Presence {
            id: number.to_string(),
            host: String::new(),
            observer: true,
            clients: 2,
            tuning: Tuning::default(),
            condition,
        };
        let ip = None;
        ProxyStatus { ip, presence }
    }

    fn summary(count: usize, version: impl Fn(usize) -> usize) -> Fleet {
        let all = (0..count).map(|number| observer(number, version(number).to_string()));
        Fleet::summarize(&Vec::from_iter(all))
    }

    #[test]
    fn a_large_fleet_is_folded_around_those_that_stand_out() {
        assert_eq!(summary(20, |_| 0).proxies.len(), 20);
        let fleet = summary(1000, |number| usize::from(number == 77));
        assert_eq!(fleet.proxies, [observer(77, "1".into())]);
        assert_eq!(
            (fleet.groups[0].count, fleet.groups[0].clients),
            (999, 1998)
        );
    }

    #[test]
    fn it_stays_short_though_no_two_proxies_are_alike() {
        let fleet = summary(1000, |number| number);
        assert_eq!((fleet.proxies.len(), fleet.groups.len()), (20, 10));
        assert_eq!(fleet.count(), 1000);
    }
}
