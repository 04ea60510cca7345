//! Decides when a process is down in this voter's eyes (SDOWN), and when a quorum agrees that the
//! master is (ODOWN).

use super::clean_stop::Stop;
use super::quorum::Quorum;
use super::view::View;
use crate::engine::context::Context;
use crate::engine::event::{Event, Instance, MasterFault};
use crate::engine::info::Info;
use crate::engine::limits::{LEASE, PATIENCE};
use crate::engine::node::{Node, NodeId};
use crate::engine::time::Time;

#[derive(Default)]
pub(super) struct Detector {
    sdown_since: Option<Time>,
    odown_since: Option<Time>,
    /// Until then, the master's silence may be the remains of our own isolation.
    doubted_until: Time,
    /// When this voter last came back among enough others.
    rejoined_at: Option<Time>,
    /// The master went down without a word or a refusal, as in a power cut.
    fell_silent: bool,
}

impl Detector {
    pub fn sdown_since(&self) -> Option<Time> {
        self.sdown_since
    }

    pub fn odown_since(&self) -> Option<Time> {
        self.odown_since
    }

    pub fn is_sdown(&self) -> bool {
        self.sdown_since.is_some()
    }

    /// Whether this voter saw the master's process end while its host stayed up.
    pub fn saw_master_exit(&self, view: &View) -> bool {
        !self.fell_silent && view.config.master_seen_at().is_some()
    }

    /// Whether a silent node may only seem down, because this voter was cut off until a moment ago.
    pub fn has_just_rejoined(&self, now: Time) -> bool {
        self.rejoined_at.is_some_and(|at| now < at + PATIENCE)
    }

    pub fn is_doubting(&self, now: Time) -> bool {
        now < self.doubted_until
    }

    /// Whether we count, and tell others, that the master is down. During maintenance we do not,
    /// which also keeps a quorum from a voter that knows of no maintenance.
    pub fn holds_master_down(&self, context: &mut Context, view: &View) -> bool {
        self.is_sdown()
            && !view.is_failover_paused()
            && context.tilt_until.is_none()
            && context.reached(self.doubted_until)
    }

    /// Whether the master is down, or too slow to be worth waiting for.
    pub fn is_master_unreachable(&self, context: &mut Context, view: &View) -> bool {
        self.is_sdown() || !view.master().health().is_responsive(context)
    }

    /// Asks the master, unless it has been asked since `moment`. Returns whether it has answered
    /// since then, as a master and as the process that we know.
    pub fn verify_master(&self, view: &mut View, moment: Time) -> bool {
        view.nodes.master_mut().connection.ask_since(moment);
        let master = view.master();
        master.info_since(moment).is_some_and(Info::is_master)
            && !self.is_sdown()
            && master.run_id() == view.config.run_id()
    }

    /// Its leader has just heard from it, so if it is down in our eyes, that may be old news.
    pub fn handle_new_master(&mut self, context: &mut Context, view: &mut View) {
        (self.sdown_since, self.odown_since, self.fell_silent) = (None, None, false);
        self.doubt_silence(context, view);
    }

    pub fn advance(&mut self, context: &mut Context, view: &mut View) {
        if Stop::of_master(view).is_some_and(|stop| stop.is_covered(context, view)) {
            view.nodes.master_mut().connection.give_up();
        }
        for id in view.nodes.ids() {
            detect_node(context, view, id);
        }
        self.detect_voters(context, view);
        self.detect_sdown(context, view);
        self.detect_odown(context, view);
    }

    fn detect_voters(&mut self, context: &mut Context, view: &mut View) {
        let down_after = view.settings().down_after;
        for turn in 0..view.voters.iter().len() {
            let peer = view.voters.iter_mut().nth(turn).expect("none is dropped");
            let Some(is_down) = peer.detect(context, down_after) else {
                continue;
            };
            let event = down_event(peer.instance(), is_down);
            view.emit(context, event);
            let quorum = Quorum::of(view);
            if !is_down && quorum.usable() <= quorum.votes_needed(context) {
                self.rejoined_at = Some(context.now);
                self.doubt_silence(context, view);
            }
        }
    }

    /// When a partition heals, voters that were cut off may find each other before they find the
    /// master, and would agree that it is down. So it first gets a new connection to answer on.
    fn doubt_silence(&mut self, context: &mut Context, view: &mut View) {
        let master = view.nodes.master_mut();
        if master.is_down() && !master.health().is_refusing() {
            master.close(context);
            master.connection.retry_soon();
            self.doubted_until = context.now + view.settings().down_after.min(PATIENCE);
        }
    }

    fn detect_sdown(&mut self, context: &mut Context, view: &mut View) {
        let fault = master_fault(context, view);
        if fault.is_some() == self.is_sdown() {
            return;
        }
        self.sdown_since = fault.map(|_| context.now);
        let health = view.master().health();
        self.fell_silent = health.is_down() && !health.is_refusing() && !health.is_given_up();
        let event = match fault {
            Some(_) => Event::Sdown(Instance::Master, fault),
            None => Event::SdownCleared(Instance::Master),
        };
        view.emit(context, event);
        view.ask_everyone_since(context.now);
    }

    fn detect_odown(&mut self, context: &mut Context, view: &View) {
        let counts =
            |_: &Time| !context.membership.observer && self.holds_master_down(context, view);
        let agreeing = self.sdown_since.filter(counts).map_or(0, |since| {
            let since = since.max(view.fresh_since(context.now));
            let living = view.voters.iter().filter(|peer| !peer.health().is_down());
            1 + living
                .filter(|peer| peer.holds_master_down_since(since))
                .count()
        });
        let quorum = view.settings().quorum;
        let is_odown = agreeing >= quorum;
        if is_odown != self.odown_since.is_some() {
            self.odown_since = is_odown.then_some(context.now);
            let event = match is_odown {
                true => Event::Odown { agreeing, quorum },
                false => Event::OdownCleared,
            };
            view.emit(context, event);
        }
    }
}

fn detect_node(context: &mut Context, view: &mut View, id: NodeId) {
    let (down_after, crash_after) = (view.settings().down_after, view.settings().crash_after);
    if is_full(view, &view.nodes[id]) {
        let cause = "it closes new connections during the TLS handshake, as at maxclients";
        view.nodes[id].connection.explain_drops(context.now, cause);
    }
    let connection = &mut view.nodes[id].connection;
    // The master has more ways to be down, so its event comes from `detect_sdown`.
    if let Some(is_down) = connection.detect(context, down_after, crash_after)
        && !view.nodes.is_master(id)
    {
        view.emit(context, down_event(view.nodes.instance(id), is_down));
    }
}

/// A node that drops new connections is full, not dead, if its replication link is still up.
/// Where there is no such link to ask about, nothing is gained by calling it dead.
fn is_full(view: &View, node: &Node) -> bool {
    let Some(since) = node.health().dropped_at() else {
        return false;
    };
    if !view.nodes.is_master(node.id()) {
        return node.following.listed_at() >= Some(since);
    }
    let replicas = || view.nodes.replicas().filter(|node| node.is_counted());
    let mut infos = replicas().filter_map(|node| node.info_since(since));
    replicas().all(Node::is_down) || infos.any(|info| view.follows_master(info))
}

fn master_fault(context: &mut Context, view: &View) -> Option<MasterFault> {
    let (master, down_after) = (view.master(), view.settings().down_after);
    // A switchover demotes the master for a moment, and so may an operator's own.
    let demoted_at = master.observed.role_since().max(view.config.changed_at());
    if master.health().is_given_up() {
        Some(MasterFault::Stopped)
    } else if master.is_down() && master.health().has_failing_disk() {
        Some(MasterFault::DiskFails)
    } else if master.is_down() {
        Some(MasterFault::Silent)
    } else if view.is_restarted() && master.is_foreign() {
        Some(MasterFault::Stranger)
    } else if view.is_restarted() {
        Some(MasterFault::Restarted)
    } else if view.is_demoted() && context.reached(demoted_at + down_after.min(LEASE)) {
        Some(MasterFault::Demoted)
    } else if context.lasted(master.observed.loading_since(), down_after) {
        Some(MasterFault::Loading)
    } else {
        None
    }
}

fn down_event(instance: Instance, is_down: bool) -> Event {
    match is_down {
        true => Event::Sdown(instance, None),
        false => Event::SdownCleared(instance),
    }
}
