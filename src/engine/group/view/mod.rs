//! What this process believes about one master's deployment.
//!
//! Its parts can be read from anywhere. They change only through the operations in `changes`, which
//! keep them consistent with each other.

pub(super) mod changes;
pub(super) mod questions;

use std::ops::Index;

use super::configuration::Configuration;
use super::in_sync::set::InSyncSet;
use super::maintenance::Maintenance;
use super::nodes::Nodes;
use super::saving::{Fact, LastSaved};
use super::voters::Voters;
use crate::config::Address;
use crate::engine::context::Context;
use crate::engine::event::{Event, Instance};
use crate::engine::history::History;
use crate::engine::in_sync::{Alone, InSyncRecord, Standing};
use crate::engine::node::{Node, NodeId};
use crate::engine::overrides::Overridden;
use crate::engine::request::Setting;
use crate::engine::rival::{Rival, UnheardWrites};
use crate::engine::saved::{HardState, SavedMaster};
use crate::engine::settings::{Definition, Settings};
use crate::engine::time::Time;
use crate::status::Vote;

pub(super) struct View {
    settings: Overridden<Settings, Setting>,
    configured_nodes: Vec<Address>,
    is_monitored: bool,
    nodes: Nodes,
    voters: Voters,
    config: Configuration,
    suspicion: Suspicion,
    /// This voter's latest vote, which is also a promise to help no leader of an earlier epoch.
    /// `None` for an observer, and for a learner: a voter that started without state, and does not
    /// yet know of every vote that an earlier voter in its place may have cast.
    vote: Option<Vote>,
    maintenance: Maintenance,
    /// On the present master, and on those before it on this side of a fork.
    unheard_writes: UnheardWrites,
    /// The masters that this voter itself gave up. Another voter's are read from its report and
    /// never copied, or two voters would keep a rival alive in each other.
    rivals: Vec<Rival>,
    in_sync: InSyncSet,
    last_saved: LastSaved,
}

/// Whether the master counts as down, as `detector` last decided.
#[derive(Default)]
struct Suspicion {
    sdown_since: Option<Time>,
    odown_since: Option<Time>,
    /// The master went down without a word or a refusal, as in a power cut.
    fell_silent: bool,
    /// Until then, the master may be silent only because this voter was cut off.
    doubted_until: Time,
    /// When this voter last came back among enough others.
    rejoined_at: Option<Time>,
}

impl View {
    pub fn new(context: &Context, definition: Definition, saved: Option<SavedMaster>) -> Self {
        let last_saved = LastSaved::new(saved.as_ref());
        let saved = saved.unwrap_or_else(|| SavedMaster::new(definition.nodes[0].clone()));
        let nodes = Nodes::new(
            &definition.name,
            saved.master,
            saved.replicas,
            saved.retired,
        );
        Self {
            settings: Overridden::new(definition.settings, saved.overrides),
            configured_nodes: definition.nodes,
            is_monitored: definition.is_monitored,
            in_sync: InSyncSet::new(context.now, saved.in_sync, &nodes),
            nodes,
            voters: Voters::new(context.now, saved.peers),
            config: Configuration::new(context.now, &saved.hard_state),
            suspicion: Suspicion::default(),
            vote: saved.hard_state.voting.then_some(saved.hard_state.vote),
            maintenance: Maintenance::new(context, saved.maintenance),
            unheard_writes: saved.unheard_writes,
            rivals: saved.rivals,
            last_saved,
        }
    }

    pub fn saved(&self, context: &Context) -> SavedMaster {
        SavedMaster {
            hard_state: HardState {
                config_epoch: self.epoch(),
                committed: self.config.committed,
                settled: self.config.settled,
                voting: self.is_voting(),
                vote: self.vote(),
                history: self.history().clone(),
            },
            master: self.master().saved().clone(),
            replicas: self.replicas().map(|node| node.saved().clone()).collect(),
            peers: self.voters.saved(),
            monitored: self.is_monitored.then_some(self.settings.file().quorum),
            overrides: self.settings.overrides().to_vec(),
            maintenance: self.maintenance.saved(context),
            unheard_writes: self.unheard_writes.clone(),
            rivals: self.rivals.clone(),
            in_sync: Some(self.in_sync.record()),
            retired: self.nodes.retired().to_vec(),
        }
    }

    /// Whether the config epoch, the vote and the list of replicas would outlast a crash. Other
    /// voters rely on all three once we report this.
    pub fn is_saved(&self, context: &Context) -> bool {
        (self.last_saved).is_on_disk(context, &Fact::commitments(&self.saved(context)))
    }

    pub fn is_configured(&self, node: &Node) -> bool {
        self.configured_nodes
            .iter()
            .any(|address| node.is_at(address))
    }

    pub fn is_in_sync_saved(&self, context: &Context) -> bool {
        let fact = Fact::InSync(self.master().address().clone(), self.in_sync.record());
        self.last_saved.is_on_disk(context, &fact)
    }

    /// The in-sync record without the grants that a crash could still undo.
    pub fn reported_in_sync(&self, context: &Context) -> InSyncRecord {
        let (master, mut record) = (self.master().address(), self.in_sync.record());
        let is_saved = |to| (self.last_saved).is_on_disk(context, &Fact::Grant(master.clone(), to));
        for member in &mut record.members {
            if member.standing == Standing::Counted && !is_saved(Some(member.clone())) {
                member.standing = Standing::Uncounted;
            }
        }
        if record.alone == Alone::Granted && !is_saved(None) {
            record.alone = Alone::Withdrawn;
        }
        record
    }

    pub fn settings(&self) -> &Settings {
        self.settings.in_force()
    }

    pub fn is_monitored(&self) -> bool {
        self.is_monitored
    }

    pub fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    pub fn master(&self) -> &Node {
        self.nodes.master()
    }

    pub fn replicas(&self) -> std::slice::Iter<'_, Node> {
        self.nodes.replicas()
    }

    pub fn voters(&self) -> &Voters {
        &self.voters
    }

    pub fn config(&self) -> &Configuration {
        &self.config
    }

    /// The config epoch.
    pub fn epoch(&self) -> u64 {
        self.config.epoch
    }

    /// When the config epoch or the master's process last changed.
    pub fn changed_at(&self) -> Time {
        self.config.changed_at
    }

    pub fn history(&self) -> &History {
        &self.config.history
    }

    pub fn sdown_since(&self) -> Option<Time> {
        self.suspicion.sdown_since
    }

    pub fn is_sdown(&self) -> bool {
        self.sdown_since().is_some()
    }

    pub fn odown_since(&self) -> Option<Time> {
        self.suspicion.odown_since
    }

    pub fn is_voting(&self) -> bool {
        self.vote.is_some()
    }

    pub fn vote(&self) -> Vote {
        self.vote.clone().unwrap_or_default()
    }

    pub fn maintenance(&self) -> &Maintenance {
        &self.maintenance
    }

    pub fn unheard_writes(&self) -> &UnheardWrites {
        &self.unheard_writes
    }

    pub fn own_rivals(&self) -> &[Rival] {
        &self.rivals
    }

    pub fn in_sync(&self) -> &InSyncSet {
        &self.in_sync
    }

    pub fn emit(&self, context: &mut Context, event: Event) {
        context.emit(self.nodes.subject(), event);
    }

    pub fn emit_for(&self, context: &mut Context, node: NodeId, event: fn(Instance) -> Event) {
        self.emit(context, event(self.nodes.instance(node)));
    }
}

impl Index<NodeId> for View {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }
}
