//! What a group shows to operators and to other voters.

mod durability_findings;
mod isolation;
mod node_findings;
mod outage;
mod voter_findings;

use super::choice::flaw_of;
use super::failover::Failover;
use super::quorum::Quorum;
use super::router::Router;
use super::view::View;
use crate::config::Durability;
use crate::engine::context::Context;
use crate::engine::health::Liveness;
use crate::engine::info::Info;
use crate::engine::limits::SETTLING_TIME;
use crate::engine::link::Link;
use crate::engine::node::Node;
use crate::engine::peer::Peer;
#[cfg(test)]
use crate::engine::report::Report;
use crate::engine::report::{NodeRecord, VOTER_STATE_FIELD, VOTER_STATE_VERSION, VoterState};
use crate::engine::time::{Time, milliseconds};
use crate::findings::{Finding, Kind};
use crate::status::{
    Fleet, LinkStatus, MasterStatus, NodeRole, NodeStatus, PeerStatus, SettingsStatus,
};

/// A group's parts, to be read.
pub(super) struct Overview<'a> {
    pub context: &'a Context,
    pub view: &'a View,
    pub failover: Option<&'a Failover>,
    pub router: &'a Router,
}

impl Overview<'_> {
    pub fn status(&self) -> MasterStatus {
        let (context, view) = (self.context, self.view);
        let (settings, quorum, now) = (view.settings(), Quorum::of(view), context.now);
        let state = serde_json::to_string(&self.voter_state()).expect("it has only plain fields");
        let (replicas, peers) = (view.replicas(), view.voters().iter());
        MasterStatus {
            name: view.nodes().name().to_string(),
            node: self.node_status(view.master()),
            config_epoch: view.epoch(),
            hold: self.router.hold().map(|hold| hold.to_string()),
            odown_ms: view.odown_since().map(|since| age(now, since)),
            failover: self.failover.map(|own| own.status(now, view.nodes())),
            vote: view.vote(),
            voters: view.voters().count(context),
            voters_usable: quorum.usable(),
            votes_needed: quorum.votes_needed(context),
            replicas: replicas.map(|node| self.node_status(node)).collect(),
            acks_needed: self.router.acks_needed(),
            peers: peers.filter_map(|peer| self.peer_status(peer)).collect(),
            fleet: Fleet::default(),
            settings: SettingsStatus {
                quorum: settings.quorum,
                down_after_ms: milliseconds(settings.down_after),
                crash_after_ms: milliseconds(settings.crash_after),
                failover_timeout_ms: milliseconds(settings.failover_timeout),
                parallel_syncs: settings.parallel_syncs,
                fence: settings.fence,
                durability: settings.durability,
                min_acks: settings.min_acks,
            },
            findings: self.findings(),
            paused_ms: view.maintenance().remaining(now).map(milliseconds),
            certificates: Vec::new(),
            outage: outage::describe(context, view, self.router.hold()),
            extra_fields: vec![(VOTER_STATE_FIELD, state)],
        }
    }

    fn findings(&self) -> Vec<Finding> {
        let (context, view) = (self.context, self.view);
        let mut findings = voter_findings::list(context, view);
        findings.extend(durability_findings::list(context, view, self.router));
        let is_settled = self.is_replication_settled();
        findings.extend(node_findings::list(context, view, is_settled));
        findings.extend(outage::finding(context, view));
        if let Some(cut_off) = isolation::finding(context, view) {
            // From here, everything that cannot be reached seems to have failed.
            let mut echoes = vec![Kind::NoQuorum, Kind::VoterDown, Kind::NoMaster];
            echoes.extend(isolation::reaches_no_node(view).then_some(Kind::NodeDown));
            findings.retain(|it| !echoes.iter().any(|kind| it.is(*kind)));
            findings.push(cut_off);
        }
        findings
    }

    /// Whether the replicas should follow the master now. Each failover unlinks them for a moment.
    fn is_replication_settled(&self) -> bool {
        let (view, config) = (self.view, self.view.config());
        let is_new = config.epoch > 0 && self.context.now < config.changed_at + SETTLING_TIME;
        let is_sound = (view.master().info_since(Time::ZERO)).is_some_and(Info::is_master);
        let is_moving = self.failover.is_some_and(|own| !own.has_named_master())
            || view.voters().is_anyone_busy();
        is_sound && config.settled && !self.view.is_sdown() && !is_new && !is_moving
    }

    /// What other voters will parse from our record, without the text in between.
    #[cfg(test)]
    pub fn report(&self) -> Report {
        use crate::engine::limits::PATIENCE;
        use crate::engine::report::Activity;

        let (view, master) = (self.view, self.view.master());
        let owed_since = master.health().owed_since();
        let is_prompt = owed_since.is_none_or(|since| self.context.now < since + PATIENCE);
        let is_linked = master.connection.link().is_open();
        Report {
            address: master.address().clone(),
            run_id: master.run_id().cloned(),
            config_epoch: view.epoch(),
            voters: 1 + view.voters().iter().filter_map(Peer::id).count(),
            tuning: crate::status::Tuning {
                quorum: view.settings().quorum,
                ..Default::default()
            },
            activity: self.failover.map_or(Activity::Idle, Failover::activity),
            reaches_master: !self.view.is_sdown() && is_linked && is_prompt,
            voter_state: Some(self.voter_state()),
        }
    }

    fn voter_state(&self) -> VoterState {
        let view = self.view;
        let listed = view.replicas().filter(|node| node.saved().listed);
        let replica = |node: &Node| (node.address().clone(), node.saved().member.clone());
        let record = |node: &Node| NodeRecord {
            address: node.address().clone(),
            was_master: node.saved().was_master,
            intact: node.saved().intact.clone(),
            sighting: node.saved().sighting.clone(),
            rewrite_error: node.orders.rewrite_error().map(str::to_owned),
        };
        VoterState {
            version: VOTER_STATE_VERSION,
            observer: self.context.membership.observer,
            voting: view.is_voting(),
            saved: view.is_saved(self.context),
            committed: view.config().committed && view.config().settled,
            vote_epoch: view.vote().epoch,
            min_acks: view.settings().min_acks,
            history: view.history().clone(),
            replicas: listed.map(replica).collect(),
            nodes: view.nodes().iter().map(record).collect(),
            maintenance: view.maintenance().record(self.context.now),
            unheard_writes: view.unheard_writes().clone(),
            rivals: view.own_rivals().to_vec(),
            in_sync: Some(view.reported_in_sync(self.context)),
            waits_for_replicas: view.settings().durability != Durability::Async,
            crash_after_ms: Some(milliseconds(view.settings().crash_after)),
            retired: view.nodes().retired().to_vec(),
            members: (view.settings().lists_all_nodes)
                .then(|| view.voters().list_lengths(self.context)),
        }
    }

    fn node_status(&self, node: &Node) -> NodeStatus {
        let (now, view, info) = (self.context.now, self.view, node.info());
        let is_master = view.nodes().is_master(node.id());
        let upstream = info.and_then(|info| info.upstream.as_ref());
        let down_since = match is_master {
            true => self.view.sdown_since(),
            false => node.health().down_since(),
        };
        NodeStatus {
            address: node.address().clone(),
            run_id: node.run_id().map(|id| id.to_string()).unwrap_or_default(),
            link: link_status(now, node.connection.link(), node.health(), down_since),
            info_refresh_ms: info.map(|_| age(now, node.observed.asked_at())),
            role_reported: match info.map_or(is_master, Info::is_master) {
                true => NodeRole::Master,
                false => NodeRole::Replica,
            },
            role_reported_ms: age(now, node.observed.role_since()),
            follows: info.and_then(Info::points_at).cloned(),
            master_link_up: info.is_some_and(Info::link_up),
            master_link_down_ms: upstream.and_then(|it| it.down_for).map_or(0, milliseconds),
            priority: node.saved().priority,
            offset: info.map_or(0, Info::offset),
            lag_bytes: view.nodes().lag_bytes(node),
            lag_ms: node.following.lag.length().map(milliseconds),
            round_trip_us: (node.connection.round_trip())
                .and_then(|it| it.as_micros().try_into().ok()),
            in_sync: self.router.counts(node),
            disk_fails: node.health().has_failing_disk(),
            announced: upstream.is_none_or(|upstream| upstream.announced),
            ineligible: (!is_master).then(|| flaw_of(now, view, node)).flatten(),
            failover_flag: (self.failover.and_then(|own| own.flag_of(node))).map(str::to_owned),
            keys: node.observed.keys(),
            sync_fault: (node.following.sync.fault())
                .map(|fault| format!("{}. {}", fault.cause(), fault.remedy())),
            holds_only_copy: view.holds_only_copy(node),
            info: node.observed.process().map(|process| process.text.clone()),
        }
    }

    fn peer_status(&self, peer: &Peer) -> Option<PeerStatus> {
        let now = self.context.now;
        let fresh = self.view.fresh_since(now);
        Some(PeerStatus {
            id: peer.id()?.to_string(),
            address: peer.address().clone(),
            link: link_status(now, peer.link(), peer.health(), peer.health().down_since()),
            last_hello_ms: age(now, peer.heard_at()),
            master_down: self.view.is_sdown() && peer.holds_master_down_since(fresh),
            confirms: peer.confirmed_at() >= Some(fresh),
            standfast: peer.report().map(|_| !peer.is_stock()),
            tuning: peer.report().map(|report| report.tuning),
            vote: peer.vote().clone(),
        })
    }
}

fn link_status(now: Time, link: &Link, health: &Liveness, down_since: Option<Time>) -> LinkStatus {
    LinkStatus {
        connected: link.is_open(),
        pending_commands: link.pending(),
        last_ping_sent_ms: age(now, health.owed_since().unwrap_or(now)),
        last_ok_ping_reply_ms: age(now, health.valid_at().unwrap_or_default()),
        last_ping_reply_ms: age(now, health.replied_at().unwrap_or_default()),
        sdown_ms: down_since.map(|since| age(now, since)),
    }
}

fn age(now: Time, since: Time) -> u64 {
    milliseconds(now.saturating_sub(since))
}
