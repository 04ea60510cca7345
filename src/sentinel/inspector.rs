//! Adds to the status what the engine cannot know: whether the nodes would let a new connection
//! in, when certificates expire, and that a reload was refused.
//!
//! Redis asks an open connection for no new password or certificate. So the engine's links can be
//! well for weeks while every new one would fail.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use tokio::time::{Instant, timeout};

use super::clock::unix_ms;
use super::link::{Connection, Endpoint, classify};
use super::setup::{Inspection, Setup};
use crate::config::Address;
use crate::engine::Loss;
use crate::findings::{Complaint, Finding, Kind, Validity};
use crate::net::read_certificates;
use crate::status::{CertificateStatus, MasterStatus, Status};

const PERIOD: Duration = Duration::from_secs(3);
/// There may be thousands of observers. Their apps' connections tell them when to look.
const OBSERVER_PERIOD: Duration = Duration::from_secs(60);
const PAUSE_MIN: Duration = Duration::from_millis(500);

/// A master's name, and one of its nodes.
pub(super) type Visit = (String, Address);

#[derive(Default)]
pub(super) struct Inspector {
    nodes: HashMap<Visit, Door>,
    files: HashMap<PathBuf, Option<Validity>>,
    files_read_at: Option<Instant>,
    reload_refusal: Option<String>,
}

struct Door {
    tried_at: Option<Instant>,
    /// `None` during a visit.
    due_at: Option<Instant>,
    complaint: Option<Complaint>,
    validity: Option<Validity>,
}

pub(super) enum Reception {
    Admitted(Option<Validity>),
    TurnedAway(Complaint),
    /// The engine finds out why.
    NoAnswer,
}

pub(super) async fn visit(endpoint: Endpoint) -> Reception {
    match timeout(PERIOD, Connection::open(&endpoint, "standfast-audit")).await {
        Ok(Ok(connection)) => Reception::Admitted(connection.validity()),
        Ok(Err(error)) if let Loss::Denied(complaint) = classify(&error) => {
            Reception::TurnedAway(complaint)
        }
        _ => Reception::NoAnswer,
    }
}

impl Inspector {
    /// Completes `status`, and returns the visits that are due. Each ends in `handle_reception`.
    pub fn review(&mut self, status: &mut Status, setup: &Setup) -> Vec<Visit> {
        let now = Instant::now();
        if self.files_read_at.is_none_or(|at| now >= at + PERIOD) {
            self.files.clear();
            self.files_read_at = Some(now);
        }
        self.nodes.retain(|(name, address), _| {
            let mut nodes = status
                .master(name)
                .into_iter()
                .flat_map(MasterStatus::nodes);
            nodes.any(|node| node.address == *address && node.link.connected)
        });
        let mut visits = Vec::new();
        for master in &mut status.masters {
            if let Some(inspection) = setup.inspections.get(&master.name) {
                visits.extend(self.take_due(master, inspection, period(setup)));
                self.complete(master, inspection);
            }
        }
        visits
    }

    pub fn handle_reception(&mut self, visit: &Visit, reception: Reception, setup: &Setup) {
        let Some(door) = self.nodes.get_mut(visit) else {
            return;
        };
        (door.complaint, door.validity) = match reception {
            Reception::Admitted(validity) => (None, validity),
            Reception::TurnedAway(complaint) => (Some(complaint), door.validity),
            Reception::NoAnswer => (None, door.validity),
        };
        let pause = door.complaint.as_ref().map_or(period(setup), |_| PERIOD);
        door.due_at = Some(Instant::now() + pause);
    }

    /// There is reason to think that this master's nodes have changed their minds.
    pub fn hurry(&mut self, master: &str) {
        for (_, door) in self
            .nodes
            .iter_mut()
            .filter(|((name, _), _)| name == master)
        {
            let earliest = door.tried_at.map_or_else(Instant::now, |at| at + PAUSE_MIN);
            door.due_at = door.due_at.map(|at| at.min(earliest));
        }
    }

    /// `refusal` is `None` if the new configuration is in force.
    pub fn handle_reload(&mut self, refusal: Option<String>) {
        if refusal.is_none() {
            // What the nodes said of the old password no longer counts.
            self.nodes.clear();
            self.files_read_at = None;
        }
        self.reload_refusal = refusal;
    }

    fn take_due(
        &mut self,
        master: &MasterStatus,
        inspection: &Inspection,
        period: Duration,
    ) -> Vec<Visit> {
        let (now, mut due) = (Instant::now(), Vec::new());
        for node in master.nodes().filter(|node| node.link.connected) {
            let visit = (master.name.clone(), node.address.clone());
            let door = self.nodes.entry(visit.clone()).or_insert(Door {
                tried_at: None,
                // The engine's link is new, so only a certificate is left to be seen.
                due_at: Some(if inspection.has_tls {
                    now
                } else {
                    now + period
                }),
                complaint: None,
                validity: None,
            });
            if door.due_at.take_if(|at| *at <= now).is_some() {
                door.tried_at = Some(now);
                due.push(visit);
            }
        }
        due
    }

    fn complete(&mut self, master: &mut MasterStatus, inspection: &Inspection) {
        let (mut found, mut certificates) = (Vec::new(), Vec::new());
        for node in master.nodes() {
            if let Some(door) = self.nodes.get(&(master.name.clone(), node.address.clone())) {
                found.extend(door.complaint.iter().map(|it| it.about_node(&node.address)));
                certificates.extend(door.validity.map(|it| (node.address.to_string(), it)));
            }
        }
        for path in &inspection.certificate_files {
            let read = || Validity::of(&read_certificates(path).ok()?);
            let validity = *self.files.entry(path.clone()).or_insert_with(read);
            certificates.extend(validity.map(|it| (path.display().to_string(), it)));
        }
        let now = SystemTime::now();
        found.extend(
            certificates
                .iter()
                .filter_map(|(subject, it)| it.finding(subject, now)),
        );
        found.extend(self.reload_refusal.as_deref().map(refused_reload));

        let mut findings = std::mem::take(&mut master.findings);
        findings.retain(|finding| !finding.is_among(&inspection.intended));
        for finding in found {
            if !findings.iter().any(|known| known.is_same_as(&finding)) {
                findings.push(finding);
            }
        }
        master.findings = findings;
        let describe = |(subject, validity): (String, Validity)| CertificateStatus {
            subject,
            expires_unix_ms: unix_ms(validity.expires_at),
        };
        master.certificates = certificates.into_iter().map(describe).collect();
    }
}

fn period(setup: &Setup) -> Duration {
    match setup.membership.observer {
        true => OBSERVER_PERIOD,
        false => PERIOD,
    }
}

fn refused_reload(cause: &str) -> Finding {
    let message =
        format!("the last reload was refused, so the old configuration still runs: {cause}");
    Finding::new(
        Kind::ReloadRefused,
        message,
        "Correct that, and run `standfast reload`.",
    )
}
