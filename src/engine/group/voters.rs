//! Who the other voters are. A hello only says where to look: a voter counts once it has answered
//! on its Sentinel port, under its own id, for the same nodes.

use std::time::Duration;

use super::applicants::Applicants;
use super::nodes::Nodes;
use crate::config::Address;
use crate::engine::command::{Input, Reply};
use crate::engine::context::{Context, FarEnd, LinkId};
use crate::engine::event::Event;
use crate::engine::hello::Hello;
use crate::engine::id::Id;
use crate::engine::limits::{HELLO_PERIOD, PEERS_MAX};
use crate::engine::link::Upkeep;
use crate::engine::peer::Peer;
use crate::engine::report::{ListLengths, Report};
use crate::engine::time::Time;
use crate::findings::Complaint;

/// Voters that hear a new voter's hello answer it at once.
const DISCOVERY_TIME: Duration = Duration::from_millis(250);

pub(super) struct Voters {
    peers: Vec<Peer>,
    applicants: Applicants,
    /// The most voters that a peer knows, which may be more than we have met.
    reported: usize,
    /// Counts from before this moment may include a voter that has been dropped.
    dropped_at: Time,
    /// Since when other voters could have found us, or we them.
    listening_since: Option<Time>,
}

impl Voters {
    pub fn new(now: Time, saved: Vec<(Id, Address)>) -> Self {
        let peer = |(id, address)| Peer::new(now, address, Some(id));
        Self {
            peers: saved.into_iter().map(peer).collect(),
            applicants: Applicants::default(),
            reported: 0,
            dropped_at: Time::ZERO,
            listening_since: None,
        }
    }

    pub fn saved(&self) -> Vec<(Id, Address)> {
        let met = |peer: &Peer| Some((peer.id()?.clone(), peer.address().clone()));
        self.iter().filter_map(met).collect()
    }

    /// The other voters.
    pub fn iter(&self) -> std::slice::Iter<'_, Peer> {
        self.peers.iter()
    }

    pub fn iter_mut(&mut self) -> std::slice::IterMut<'_, Peer> {
        self.peers.iter_mut()
    }

    /// Those that are not down.
    pub fn living(&self) -> impl Iterator<Item = &Peer> {
        self.iter().filter(|peer| !peer.health().is_down())
    }

    /// Those that have answered at some time. One that `peers` merely lists may never have run.
    pub fn met(&self) -> impl Iterator<Item = &Peer> {
        self.iter().filter(|peer| peer.id().is_some())
    }

    /// All known voters, this one and dead ones included.
    pub fn count(&self, context: &Context) -> usize {
        let known = self.reported.max(self.count_own(context));
        self.listed_by_peers().fold(known, usize::max)
    }

    /// The fewest voters that have a member in common with every other majority, also with one of
    /// voters that have yet to hear of new members.
    pub fn majority(&self, context: &Context) -> usize {
        let own = self.list_lengths(context);
        let relayed = self.living().filter_map(list_of).map(|it| it.shortest);
        let shortest = relayed.fold(own.shortest, usize::min);
        (own.listed - shortest / 2).max(self.count(context) / 2 + 1)
    }

    pub fn list_lengths(&self, context: &Context) -> ListLengths {
        let listed = self.count_own(context);
        let shortest = self.listed_by_peers().fold(listed, usize::min);
        ListLengths { listed, shortest }
    }

    /// How many members each peer lists. One that has fallen silent may still go by its list.
    fn listed_by_peers(&self) -> impl Iterator<Item = usize> {
        self.iter().filter_map(list_of).map(|it| it.listed)
    }

    fn count_own(&self, context: &Context) -> usize {
        self.peers.len() + usize::from(!context.membership.observer)
    }

    /// Like `count`, without those that `peers` lists and that have never answered.
    pub fn count_met(&self) -> usize {
        self.reported.max(self.met().count() + 1)
    }

    pub fn reports(&self) -> impl Iterator<Item = &Report> {
        self.reports_since(Time::ZERO)
    }

    /// Each with its run id, if the voter knows that.
    pub fn replicas_reported_since(
        &self,
        moment: Time,
    ) -> impl Iterator<Item = &(Address, Option<Id>)> {
        let states = self
            .reports_since(moment)
            .flat_map(|report| &report.voter_state);
        states.flat_map(|state| &state.replicas)
    }

    pub fn reports_since(&self, moment: Time) -> impl Iterator<Item = &Report> {
        self.iter()
            .filter_map(move |peer| peer.report_since(moment))
    }

    pub fn is_anyone_busy(&self) -> bool {
        self.iter().any(Peer::is_busy)
    }

    /// Whether each voter that answers keeps an in-sync set. A stock Sentinel leads without regard to any.
    pub fn all_record_in_sync(&self) -> bool {
        (self.living().filter_map(Peer::report)).all(|report| report.in_sync().is_some())
    }

    pub fn is_full(&self) -> bool {
        self.peers.len() >= PEERS_MAX
    }

    /// The address of a voter that has lately said hello and then turned us away, and its reason.
    pub fn recent_rejection(&self, now: Time) -> Option<(&Address, &Complaint)> {
        self.applicants.recent_rejection(now)
    }

    /// Since when every voter that listens on our nodes has had time to make itself known. While
    /// the master was away, there may have been no node to hear them on.
    pub fn found_everyone_at(&self, context: &mut Context, master_met_at: Time) -> Option<Time> {
        let since = self.listening_since?.max(master_met_at);
        // Nobody answers an observer, so it waits for the voters' next hellos. Listed voters that
        // are all silent get as long: after a power cut, they and the replicas are still starting.
        let wait = match context.membership.observer && self.met().next().is_none() {
            true => HELLO_PERIOD + DISCOVERY_TIME,
            false => DISCOVERY_TIME,
        };
        let at = self.applicants.empty_since()?.max(since + wait);
        context.reached(at).then_some(at)
    }

    pub fn on_link(&mut self, link: LinkId) -> Option<&mut Peer> {
        self.iter_mut().find(|peer| peer.link().is(link))
    }

    pub fn note_listening(&mut self, now: Time) {
        self.listening_since.get_or_insert(now);
    }

    /// Where `peers` is set, it alone says who the voters are.
    pub fn apply_list(&mut self, context: &mut Context) {
        let listed = context.membership.peers.clone();
        if listed.is_empty() {
            return self.remove(context, |peer| peer.id().is_none());
        }
        self.remove(context, |peer| !listed.contains(peer.address()));
        for address in listed {
            let is_own = context.membership.address(None).as_ref() == Some(&address);
            if !is_own && self.iter().all(|peer| *peer.address() != address) {
                self.peers.push(Peer::new(context.now, address, None));
            }
        }
    }

    pub fn remove(&mut self, context: &mut Context, is_unwanted: impl Fn(&Peer) -> bool) {
        for mut peer in self.peers.extract_if(.., |peer| is_unwanted(peer)) {
            peer.close(context);
            (self.reported, self.dropped_at) = (0, context.now);
        }
    }

    /// `remote` says how far a sender that is not yet known may be trusted.
    pub fn handle_hello(&mut self, context: &mut Context, hello: Hello, remote: FarEnd) {
        if hello.id == context.id {
            return;
        }
        let mut is_reachable = false;
        for peer in &mut self.peers {
            let same_id = peer.id() == Some(&hello.id);
            let same_address = *peer.address() == hello.address;
            if same_id || same_address || peer.id().is_none() {
                is_reachable |= same_address || same_id && peer.link().is_open();
                peer.handle_hello(context.now, &hello);
            }
        }
        let has_room = self.peers.len() + self.applicants.count() < PEERS_MAX;
        if !is_reachable && has_room && context.membership.peers.is_empty() {
            self.applicants.add(context, hello, remote);
        }
    }

    /// Returns a report from one of our voters, and when it was asked for. The caller learns from
    /// it, has the voter file it, and calls [`recount`](Self::recount).
    pub fn handle_input(
        &mut self,
        context: &mut Context,
        nodes: &Nodes,
        is_newcomer: bool,
        link: LinkId,
        input: Input,
    ) -> Option<(Box<Report>, Time)> {
        if let Some(peer) = self.iter_mut().find(|peer| peer.listens_on(link)) {
            peer.handle_listener_input(context, input);
            return None;
        }
        let is_colleague = |context: &Context, report: &Report| {
            watches_same_nodes(context, nodes, is_newcomer, report)
        };
        let (reply, asked_at) = match self.on_link(link) {
            Some(peer) => peer.handle_input(context, input)?,
            None => {
                let (mut peer, answer) =
                    (self.applicants).handle_input(context, link, input, is_colleague)?;
                // It is introduced like any other voter that turns up at a known address.
                peer.rename(None);
                peer.ask_soon();
                self.peers.push(peer);
                answer
            }
        };
        let Reply::Report(report) = reply else {
            return None;
        };
        let peer = self.identify(context, nodes, link, is_colleague(context, &report))?;
        if !context.is_plausible(report.config_epoch.max(report.vote_epoch())) {
            peer.complain("its epoch is too far ahead");
            return None;
        }
        Some((report, asked_at))
    }

    /// Takes the count of voters from the reports that were asked for since `fresh_since`.
    pub fn recount(&mut self, fresh_since: Time) {
        let fresh = self.reports_since(fresh_since.max(self.dropped_at));
        let most = fresh.map(|report| report.voters).max();
        self.reported = most.unwrap_or(self.reported);
    }

    /// Settles who has answered on `link`. Returns it, if it is a voter of ours.
    fn identify(
        &mut self,
        context: &mut Context,
        nodes: &Nodes,
        link: LinkId,
        is_colleague: bool,
    ) -> Option<&mut Peer> {
        let peer = self.on_link(link)?;
        let (speaker, address) = (peer.speaker()?.clone(), peer.address().clone());
        if peer.is_identified() {
            return self.on_link(link);
        }
        let is_twin = |peer: &Peer| peer.id() == Some(&speaker);
        let answers_elsewhere = self.iter().any(|it| is_twin(it) && it.is_identified());
        if speaker == context.id || answers_elsewhere {
            // One voter under two addresses must not count twice toward a majority.
            self.remove(context, |peer| *peer.address() == address);
            return None;
        }
        if !is_colleague {
            let peer = self.on_link(link)?;
            peer.complain("it is not a voter for these nodes");
            return None;
        }
        let has_moved = self.iter().any(is_twin);
        self.remove(context, is_twin);
        let peer = self.on_link(link)?;
        if peer.id().is_some() {
            context.emit(nodes.subject(), Event::VoterReplaced(peer.instance()));
        }
        peer.rename(Some(speaker.clone()));
        let event = match has_moved {
            true => Event::VoterMoved {
                id: speaker,
                to: address,
            },
            false => Event::VoterFound(peer.instance()),
        };
        context.emit(nodes.subject(), event);
        Some(peer)
    }

    /// Drops applicants that have not answered in time.
    pub fn review(&mut self, context: &mut Context) {
        self.applicants.review(context);
        // Nobody runs `forget` on a thousand observers, so they go by the voters' own count.
        let has_met_all = (1..=self.living().count()).contains(&self.reported);
        if context.membership.observer && context.membership.peers.is_empty() && has_met_all {
            self.remove(context, |peer| peer.health().is_down());
        }
    }

    pub fn probe_applicants(&mut self, context: &mut Context, upkeep: Upkeep) {
        self.applicants.probe(context, upkeep);
    }

    pub fn close(&mut self, context: &mut Context) {
        self.iter_mut().for_each(|peer| peer.close(context));
        self.applicants.close(context);
    }
}

fn list_of(peer: &Peer) -> Option<ListLengths> {
    peer.state()?.members
}

/// A voter of another deployment may use the same master's name, but not the same nodes.
fn watches_same_nodes(
    context: &Context,
    nodes: &Nodes,
    is_newcomer: bool,
    report: &Report,
) -> bool {
    let state = report.voter_state.as_ref();
    let is_listed = !context.membership.peers.is_empty();
    let names_our_node = nodes
        .meant_by(&report.address, report.run_id.as_ref())
        .is_some();
    // While there is no master, the one node that a newcomer knows may be a replica of none.
    let mut replicas = state.iter().flat_map(|state| &state.replicas);
    let lists_our_node = is_newcomer
        && replicas.any(|(address, run_id)| nodes.meant_by(address, run_id.as_ref()).is_some());
    !state.is_some_and(|state| state.observer) && (is_listed || names_our_node || lists_our_node)
}
