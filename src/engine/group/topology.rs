//! Which nodes there are, and where each stands towards the master.

use super::{Group, MASTER};
use crate::config::Address;
use crate::engine::context::{Context, Id, Time};
use crate::engine::info::{Info, ListedReplica};
use crate::engine::limits::NODES_MAX;
use crate::engine::node::Node;
use crate::engine::saved::SavedNode;

impl Group {
    pub(super) fn find_node(&self, address: &Address, run_id: Option<&Id>) -> Option<usize> {
        let exact = self.nodes.iter().position(|node| node.is_at(address));
        exact.or_else(|| {
            self.nodes
                .iter()
                .position(|node| node.is_meant_by(address, run_id))
        })
    }

    pub fn is_master_at(&self, address: &Address) -> bool {
        self.master().is_at(address)
    }

    /// Returns its index, unless there is no room for it.
    pub(super) fn add_node(
        &mut self,
        context: &mut Context,
        address: &Address,
        listed: bool,
    ) -> Option<usize> {
        let index = match self.find_node(address, None) {
            Some(index) => index,
            None if self.make_room(context) => {
                self.nodes
                    .push(Node::new(SavedNode::new(address.clone(), false)));
                self.nodes.len() - 1
            }
            None => return None,
        };
        if listed && !self.nodes[index].saved.listed {
            self.nodes[index].saved.listed = true;
            self.promise(context);
            if index != MASTER {
                self.emit_node(context, "+slave", index);
            }
        }
        Some(index)
    }

    /// Where addresses change with every restart, dead ones would fill the list in time. With
    /// replicated durability a dead node may hold a write, and only an operator may give that up.
    fn make_room(&mut self, context: &mut Context) -> bool {
        if self.nodes.len() >= NODES_MAX && self.settings.min_acks == 0 {
            let dead = self
                .replica_indices()
                .filter(|&index| self.nodes[index].is_down());
            if let Some(index) = dead.min_by_key(|&index| self.nodes[index].health.down_since) {
                self.nodes.remove(index).close(context);
            }
        }
        self.nodes.len() < NODES_MAX
    }

    pub(super) fn add_configured_nodes(&mut self, context: &mut Context) {
        for address in self.definition.nodes.clone() {
            self.add_node(context, &address, false);
        }
    }

    pub(super) fn add_nodes_known_to_peers(&mut self, context: &mut Context, since: Time) {
        let pledges = self
            .peers
            .iter()
            .filter_map(|peer| peer.report_since(since)?.pledge.as_ref());
        let unlisted =
            pledges
                .flat_map(|pledge| &pledge.replicas)
                .filter_map(|(address, run_id)| {
                    match self
                        .find_node(address, run_id.as_ref())
                        .map(|index| &self.nodes[index].saved)
                    {
                        Some(known) => (!known.listed).then(|| known.address.clone()),
                        None => Some(address.clone()),
                    }
                });
        let is_wanted = |address: &Address| {
            let mut dismissed = self.dismissed.iter();
            dismissed.all(|(gone, until)| gone != address || *until <= context.now)
        };
        for address in unlisted.filter(is_wanted).collect::<Vec<_>>() {
            self.add_node(context, &address, true);
        }
    }

    pub(super) fn handle_info(
        &mut self,
        context: &mut Context,
        index: usize,
        asked_at: Time,
        info: Info,
    ) {
        let node = &mut self.nodes[index];
        let (is_master, identifies) = (info.is_master(), info.process.is_some());
        let was_master = node.info.as_ref().map(Info::is_master);
        context.news |= node.info.as_ref().map(Info::link_up) != Some(info.link_up());
        if node.handle_info(context.now, asked_at, info) {
            self.emit_node(context, "+reboot", index);
            self.add_configured_nodes(context);
            self.candidacy.reconsider();
        }
        if was_master == Some(!is_master) {
            let name = if is_master == (index == MASTER) {
                "+role-change"
            } else {
                "-role-change"
            };
            let role = if is_master { "master" } else { "slave" };
            self.emit(
                context,
                name,
                format!("{} new reported role is {role}", self.describe(index)),
                None,
            );
        }
        if identifies && self.merge_twins(context, index) {
            return;
        }
        let node = &mut self.nodes[index];
        let has_branched = node
            .info
            .as_ref()
            .is_some_and(|info| self.standing.history.note_branch(info));
        let has_led = is_master
            && node.saved.member == node.run_id
            && !std::mem::replace(&mut node.saved.was_master, true);
        if has_branched || has_led {
            context.record();
        }
        if index == MASTER {
            self.review_master_info(context);
        } else {
            self.review_replica_info(context, index);
        }
    }

    /// One process may be met under a name and under an IP address. Returns whether it was.
    fn merge_twins(&mut self, context: &mut Context, index: usize) -> bool {
        let node = &self.nodes[index];
        let is_twin = |other: usize| other != index && self.nodes[other].run_id == node.run_id;
        let Some(twin) = (0..self.nodes.len()).find(|&other| is_twin(other)) else {
            return false;
        };
        // A name outlives an IP address.
        let merit = |index: usize| {
            let node = &self.nodes[index];
            (
                index == MASTER,
                node.link.is_open(),
                node.address().ip().is_none(),
                node.saved.listed,
            )
        };
        let (kept, dropped) = if merit(index) > merit(twin) {
            (index, twin)
        } else {
            (twin, index)
        };
        let mut gone = self.nodes.remove(dropped);
        gone.close(context);
        let kept = &mut self.nodes[kept - usize::from(dropped < kept)];
        kept.saved.listed |= gone.saved.listed;
        kept.saved.was_master |= gone.saved.was_master;
        kept.aliases.push(gone.saved.address);
        kept.poll.ask_since(context.now);
        self.promise(context);
        true
    }

    fn review_master_info(&mut self, context: &mut Context) {
        let Some(info) = &self.master().info else {
            return;
        };
        let is_listed = |address| {
            self.nodes
                .iter()
                .any(|node| node.saved.listed && node.is_at(address))
        };
        let replicas = info.replicas.iter().map(|replica| &replica.address);
        let unlisted: Vec<_> = replicas
            .filter(|address| !is_listed(address))
            .cloned()
            .collect();
        let upstream = info.points_at().cloned();
        // Whatever has taken the master's address must not bring its own replicas along.
        if !self.is_restarted() {
            for address in unlisted {
                self.add_node(context, &address, true);
            }
        }
        if let Some(address) = upstream {
            self.add_node(context, &address, false);
        }
        for index in self.replica_indices() {
            if self.listing(index).is_some_and(ListedReplica::is_active) {
                self.nodes[index].listed_at = Some(self.master().info_asked_at);
            }
        }
    }

    /// What the master last said of this replica.
    pub(super) fn listing(&self, index: usize) -> Option<&ListedReplica> {
        let mut listed = self.master().info.as_ref()?.replicas.iter();
        listed.find(|listed| self.nodes[index].is_at(&listed.address))
    }

    pub(super) fn is_copying_master(&self, index: usize) -> bool {
        self.listing(index).is_some_and(|listed| !listed.online)
    }

    fn review_replica_info(&mut self, context: &mut Context, index: usize) {
        let node = &self.nodes[index];
        let Some(info) = &node.info else { return };
        let is_member = node.saved.member == node.run_id;
        let foreign = !is_member && self.standing.settled && self.looks_foreign(index, info);
        let aims_at_master = self.aims_at_master(info);
        let follows = aims_at_master && info.link_up();
        let copies = aims_at_master && self.is_copying_master(index);
        let belongs = follows || self.standing.history.reach(info).is_some();
        let upstream = info.points_at().filter(|_| !self.standing.settled).cloned();

        let node = &mut self.nodes[index];
        context.news |= node.foreign != foreign;
        node.foreign = foreign;
        if follows || copies {
            node.followed_at = Some(node.info_asked_at);
        }
        let strays = !aims_at_master && !foreign;
        node.stray_since = strays.then(|| node.stray_since.unwrap_or(context.now));
        if belongs && !is_member {
            node.saved.member = node.run_id.clone();
            context.record();
        }
        if let Some(address) = upstream {
            self.add_node(context, &address, false);
        }
    }

    /// Whether a replica has been told to follow the master. It may have been given a name that
    /// we do not know, and then its stream tells.
    pub(super) fn aims_at_master(&self, info: &Info) -> bool {
        info.points_at()
            .is_some_and(|address| match self.find_node(address, None) {
                Some(index) => index == MASTER,
                None => info.link_up() && self.standing.history.is_on_stream(&info.current.id),
            })
    }

    pub(super) fn follows_master(&self, info: &Info) -> bool {
        info.link_up() && self.aims_at_master(info)
    }

    /// Marks replicas that have caught up since they started. See `SavedNode::intact`.
    pub(super) fn review_intact(&mut self, context: &mut Context) {
        for index in self.replica_indices() {
            let node = &self.nodes[index];
            let Some(info) = node
                .info
                .as_ref()
                .filter(|_| node.saved.intact != node.run_id)
            else {
                continue;
            };
            if !self.follows_master(info) {
                continue;
            }
            let (met_at, reach) = (node.met_at, self.standing.history.reach(info));
            // A deposed master would vouch for a node that lacks its successor's writes.
            let vouched =
                self.is_confirmed_since(context, met_at) && self.is_master_sound_since(met_at);
            let node = &mut self.nodes[index];
            if vouched
                && reach
                    >= Some(
                        *node
                            .catch_up_to
                            .get_or_insert(self.standing.history.offset()),
                    )
            {
                node.saved.intact = node.run_id.clone();
                context.record();
            }
        }
    }
}
