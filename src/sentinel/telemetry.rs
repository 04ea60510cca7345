//! Tells the status board, the log and the metrics what the engine does.

use std::collections::HashMap;
use std::sync::Arc;

use crate::engine::Notice;
use crate::findings::{Finding, Kind};
use crate::metrics::control::{ControlMetrics, MasterMetrics};
use crate::route::{Hold, Route, Target};
use crate::status::{CertificateStatus, Event, MasterStatus, NodeRole, Status, StatusBoard};

/// Sentinel logs these below the level of a warning, and runs no script for them.
const ROUTINE_EVENTS: [&str; 20] = [
    "+slave",
    "+sentinel",
    "-sentinel",
    "+sentinel-address-switch",
    "+sentinel-invalid-addr",
    "+reboot",
    "+role-change",
    "-role-change",
    "+convert-to-slave",
    "+fix-slave-config",
    "+failover-state-send-slaveof-noone",
    "+failover-state-wait-promotion",
    "+slave-reconf-sent",
    "+slave-reconf-sent-be",
    "+slave-reconf-inprog",
    "+slave-reconf-done",
    "+config-reaffirmed",
    "+hold",
    "-hold",
    "+serving",
];

pub(super) struct Telemetry {
    board: Arc<StatusBoard>,
    metrics: ControlMetrics,
    masters: HashMap<String, Watched>,
    events: u64,
}

struct Watched {
    metrics: MasterMetrics,
    /// When the master went down or an operator asked for a failover, in Unix milliseconds.
    trouble_began: Option<u64>,
}

impl Telemetry {
    pub fn new(board: Arc<StatusBoard>, metrics: ControlMetrics) -> Self {
        Self {
            board,
            metrics,
            masters: HashMap::new(),
            events: 0,
        }
    }

    pub fn publish(&mut self, status: Status) {
        let before = self.board.status();
        self.metrics.current_epoch.set(gauge(status.current_epoch));
        self.masters.retain(|name, _| status.master(name).is_some());
        for master in &status.masters {
            let known = || {
                before
                    .master(&master.name)
                    .into_iter()
                    .flat_map(|it| &it.findings)
            };
            for finding in &master.findings {
                if !known().any(|earlier| is_repeated(finding, earlier)) {
                    tracing::warn!(master = %master.name, "{finding}");
                }
            }
            let watched = self
                .masters
                .entry(master.name.clone())
                .or_insert_with(|| Watched {
                    metrics: self.metrics.master(&master.name),
                    trouble_began: None,
                });
            measure(&mut watched.metrics, master, status.unix_ms);
        }
        self.board.publish(status);
    }

    pub fn note_route(&self, master: &str, route: &Route) {
        let Some(Watched { metrics, .. }) = self.masters.get(master) else {
            return;
        };
        let holds = |reason| i64::from(route.target == Target::Hold(reason));
        metrics
            .hold_unconfirmed
            .set(holds(Hold::Unconfirmed) + holds(Hold::Refused));
        metrics.hold_unreachable.set(holds(Hold::Unreachable));
        metrics.hold_fenced.set(holds(Hold::Fenced));
        metrics.hold_restarted.set(holds(Hold::Restarted));
        (metrics.replicas_in_sync).set(gauge(route.acknowledgers.len()));
        metrics.acks_needed.set(gauge(route.acks_needed));
    }

    pub fn note_write_error(&self) {
        self.metrics.state_write_errors.inc();
    }

    pub fn announce(&mut self, notice: Notice, unix_ms: u64) {
        self.events += 1;
        let event = Event {
            sequence: self.events,
            unix_ms,
            name: notice.name.to_owned(),
            payload: notice.payload,
            detail: notice.detail,
            master: notice.master.map(|name| name.to_string()),
            warning: !ROUTINE_EVENTS.contains(&notice.name),
        };
        let (name, payload, detail) = (&event.name, &event.payload, event.detail.as_deref());
        if event.warning {
            tracing::warn!(detail, "{name} {payload}");
        } else {
            tracing::info!(detail, "{name} {payload}");
        }
        if name == "+tilt" {
            self.metrics.stalls.inc();
        }
        if let Some(watched) = event
            .master
            .as_ref()
            .and_then(|name| self.masters.get_mut(name))
        {
            watched.count(&event);
        }
        self.board.announce(event);
    }
}

impl Watched {
    fn count(&mut self, event: &Event) {
        let metrics = &self.metrics;
        let of_master = event.payload.starts_with("master ");
        match event.name.as_str() {
            "+sdown" if of_master => {
                metrics.sdowns.inc();
                self.trouble_began = Some(event.unix_ms);
            }
            "-sdown" if of_master => self.trouble_began = None,
            "+try-failover" => drop(self.trouble_began.get_or_insert(event.unix_ms)),
            "+reboot" if of_master => metrics.restarts.inc(),
            "+odown" => metrics.odowns.inc(),
            "+elected-leader" => metrics.elections_won.inc(),
            "+promoted-slave" => metrics.failovers_promoted.inc(),
            "+convert-to-slave" | "+fix-slave-config" => metrics.repairs.inc(),
            "+switch-master" => {
                metrics.switches.inc();
                if let Some(began) = self.trouble_began.take() {
                    let took_ms = event.unix_ms.saturating_sub(began);
                    metrics.failover_duration.observe(took_ms as f64 / 1000.0);
                }
            }
            name if name.starts_with("-failover-abort-") => {
                match name {
                    "-failover-abort-not-elected" => metrics.elections_lost.inc(),
                    _ => metrics.failovers_aborted.inc(),
                }
                self.trouble_began.take_if(|_| metrics.sdown.get() == 0);
            }
            _ => {}
        }
    }
}

/// Some messages have a time in them that changes every second, which is no news.
fn is_repeated(finding: &Finding, earlier: &Finding) -> bool {
    let has_figure = finding.is(Kind::ReplicaLags)
        || finding.is(Kind::Paused)
        || finding.is(Kind::CertificateInvalid);
    finding.is_same_as(earlier) && (has_figure || finding.message == earlier.message)
}

fn measure(metrics: &mut MasterMetrics, master: &MasterStatus, unix_ms: u64) {
    let promotable = master
        .replicas
        .iter()
        .filter(|replica| replica.ineligible.is_none());
    metrics.config_epoch.set(gauge(master.config_epoch));
    metrics
        .sdown
        .set(master.node.link.sdown_ms.is_some().into());
    metrics.odown.set(master.odown_ms.is_some().into());
    metrics.voters.set(gauge(master.voters));
    metrics.voters_usable.set(gauge(master.voters_usable));
    metrics.votes_needed.set(gauge(master.votes_needed));
    metrics
        .majority_reachable
        .set((master.voters_usable >= master.votes_needed).into());
    metrics
        .failover_in_progress
        .set(master.failover.is_some().into());
    metrics.replicas.set(gauge(master.replicas.len()));
    metrics.replicas_promotable.set(gauge(promotable.count()));
    metrics.problems.set(gauge(master.problems().count()));
    metrics
        .paused_seconds
        .set(gauge(master.paused_ms.unwrap_or(0).div_ceil(1000)));
    for (kind, series) in &metrics.findings {
        series.set(gauge(
            master.findings.iter().filter(|it| it.is(*kind)).count(),
        ));
    }
    let time_left = |it: &CertificateStatus| (gauge(it.expires_unix_ms) - gauge(unix_ms)) / 1000;
    let certificates = master.certificates.iter();
    let expiries: Vec<_> = certificates
        .map(|it| (it.subject.as_str(), time_left(it)))
        .collect();
    metrics.set_expiries(&expiries);

    let addresses: Vec<_> = master
        .nodes()
        .map(|node| node.address.to_string())
        .collect();
    metrics.keep_nodes(&addresses);
    for (node, address) in master.nodes().zip(&addresses) {
        let series = metrics.node(address);
        let up = node.link.sdown_ms.is_none() && node.link.connected;
        series.up.set(up.into());
        series
            .is_master
            .set((up && node.role_reported == NodeRole::Master).into());
        series.lag_bytes.set(gauge(node.lag_bytes.unwrap_or(0)));
        series
            .lag_seconds
            .set(gauge(node.lag_ms.unwrap_or(0) / 1000));
        series.sync_failing.set(node.sync_fault.is_some().into());
    }
}

fn gauge(value: impl TryInto<i64>) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}
