//! Tells the status board, the log and the metrics what the engine does.

use std::collections::HashMap;
use std::sync::Arc;

use crate::engine::Notice;
use crate::findings::{Finding, Kind};
use crate::metrics::control::{ControlMetrics, MasterMetrics};
use crate::status::{Event, Status, StatusBoard};

/// Sentinel logs these below the level of a warning, and runs no script for them.
const ROUTINE_EVENTS: [&str; 21] = [
    "+slave",
    "-slave",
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

    pub fn board(&self) -> &StatusBoard {
        &self.board
    }

    pub fn publish(&mut self, status: Status) {
        let before = self.board.status();
        self.masters.retain(|name, _| status.master(name).is_some());
        for master in &status.masters {
            let known = before.master(&master.name).map(|it| &it.findings[..]);
            let known = known.unwrap_or_default();
            for finding in &master.findings {
                if !known.iter().any(|earlier| is_repeated(finding, earlier)) {
                    tracing::warn!(master = %master.name, "{finding}");
                }
            }
            let watch = || Watched {
                metrics: self.metrics.master(&master.name),
                trouble_began: None,
            };
            (self.masters.entry(master.name.clone())).or_insert_with(watch);
        }
        self.board.publish(status);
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
        if let Some(name) = &event.master
            && let Some(watched) = self.masters.get_mut(name)
        {
            let status = self.board.status();
            let master = status.master(name);
            let is_down = master.is_some_and(|it| it.node.link.sdown_ms.is_some());
            watched.count(&event, is_down);
        }
        self.board.announce(event);
    }
}

impl Watched {
    fn count(&mut self, event: &Event, is_master_down: bool) {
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
                self.trouble_began.take_if(|_| !is_master_down);
            }
            _ => {}
        }
    }
}

/// Some messages have a figure in them that changes every second, which is no news.
fn is_repeated(finding: &Finding, earlier: &Finding) -> bool {
    use Kind::{CertificateInvalid, Paused, ReplicaLags, RequestsRefused, SettingsDiffer, Stalled};
    let kinds = [
        CertificateInvalid,
        Paused,
        ReplicaLags,
        RequestsRefused,
        SettingsDiffer,
        Stalled,
    ];
    let has_figure = kinds.into_iter().any(|kind| finding.is(kind));
    finding.is_same_as(earlier) && (has_figure || finding.message == earlier.message)
}
