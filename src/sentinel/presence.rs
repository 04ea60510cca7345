//! What this proxy tells the voters of itself.

use std::collections::HashMap;

use bytes::Bytes;

use crate::config::Address;
use crate::findings::Kind;
use crate::resp::codec;
use crate::status::{Condition, MasterStatus, Presence, Status};

pub(super) struct Presences {
    host: String,
    /// By master, with the voters that can be told. A stock Sentinel cannot.
    latest: HashMap<String, (Presence, Vec<Address>)>,
}

impl Presences {
    pub fn new() -> Self {
        Self {
            host: (rustix::system::uname().nodename().to_string_lossy()).into_owned(),
            latest: HashMap::new(),
        }
    }

    /// Returns this proxy's presence for each master.
    pub fn review(&mut self, status: &Status, clients: impl Fn(&str) -> u64) -> Vec<Presence> {
        self.latest.clear();
        let describe = |master: &MasterStatus| {
            let refusal = master
                .findings
                .iter()
                .find(|it| it.is(Kind::RequestsRefused));
            let presence = Presence {
                id: status.id.clone(),
                host: self.host.clone(),
                observer: status.observer,
                clients: clients(&master.name),
                tuning: master.settings.tuning(),
                condition: Condition {
                    version: env!("CARGO_PKG_VERSION").to_owned(),
                    serves: master.node.address.clone(),
                    hold: master.hold.clone(),
                    refusal: refusal.map(|it| it.subject.clone()),
                    is_silent: false,
                },
            };
            let voters = master.peers.iter().filter(|it| it.standfast == Some(true));
            let voters = voters.map(|it| it.address.clone()).collect();
            self.latest
                .insert(master.name.clone(), (presence.clone(), voters));
            presence
        };
        status.masters.iter().map(describe).collect()
    }

    /// The command for a voter that has been `told` something else, or nothing.
    pub fn update(
        &self,
        master: &str,
        voter: &Address,
        told: &mut Option<Presence>,
    ) -> Option<Bytes> {
        let (presence, voters) = self.latest.get(master)?;
        if !voters.contains(voter) || told.as_ref() == Some(presence) {
            return None;
        }
        let text =
            serde_json::to_string(told.insert(presence.clone())).expect("it has only plain fields");
        Some(codec::command(&["STANDFAST", "PRESENT", master, &text]))
    }
}
